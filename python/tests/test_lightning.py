"""Training with Lightning, which counts batches, names epochs, and saves the loader's state."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from loading import pairs, write

import reelstore as rs
from reelstore.torch import Loader

OPTIONS = {"batch_size": 4, "shuffle": True, "crop": rs.RandomCrop(3)}
EPOCHS = 3

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write(tmp_path_factory.mktemp("lightning") / "pairs.reel", pairs([(9, 9)] * 11))


def step(epoch, batch):
    return epoch, batch["_index"].tolist(), batch["_box"].tolist()


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.steps, self.validated = [], []

    def training_step(self, batch):
        self.steps.append(step(self.current_epoch, batch))
        return self.weight * batch["image"].float().mean()

    def validation_step(self, batch):
        self.validated += batch["number"].tolist()

    def predict_step(self, batch):
        return batch["key"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(store, validate, *callbacks, resume=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        **quiet,
        **options,
    )
    model = Recorder()
    trainer.fit(model, Loader(store, **OPTIONS), Loader(store, 3) if validate else None, ckpt_path=resume)
    return model, trainer


def plain_loop(store, limit=None):
    loader = rs.Loader(store, **OPTIONS)
    return [step(epoch, batch) for epoch in range(EPOCHS) for batch in list(loader)[:limit]]


@pytest.mark.parametrize(
    "options", [{}, {"reload_dataloaders_every_n_epochs": 1}, {"limit_train_batches": 2}], ids=str
)
def test_no_epoch_is_repeated_or_empty(store, options):
    model, trainer = fit(store, True, num_sanity_val_steps=1, **options)
    assert model.steps == plain_loop(store, options.get("limit_train_batches"))
    assert model.validated == [0, 1, 2, *list(range(11)) * EPOCHS]
    assert trainer.predict(model, Loader(store[:3], 2)) == [["0", "1"], ["2"]]


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize(
    "when",
    [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}, {}],
    ids=["step", "epoch", "default"],
)
def test_every_checkpoint_resumes_to_the_same_steps(store, tmp_path, when, validate):
    expected = plain_loop(store)
    assert (
        fit(store, validate, ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when))[0].steps == expected
    )
    for done in range(1, 8) if "every_n_train_steps" in when else (3, 6):
        assert fit(store, validate, resume=tmp_path / f"step={done}.ckpt")[0].steps == expected[done:], done


@pytest.mark.parametrize("done", [2, 3, 4])
def test_a_run_that_validates_in_mid_epoch_resumes_to_the_same_steps(store, tmp_path, done):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=False)
    fit(store, True, saver, val_check_interval=1)
    model, _ = fit(store, True, resume=tmp_path / f"step={done}.ckpt", val_check_interval=1)
    assert model.steps == plain_loop(store)[done:]
