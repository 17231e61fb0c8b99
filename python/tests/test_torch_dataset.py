"""`reelstore.torch.Dataset`, alone and in a `DataLoader`."""

import pickle

import numpy as np
import pytest
import torch
from loading import check_cuts, column, damage, pairs, pixels, same_batches, write
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import reelstore as rs
from reelstore.torch import Dataset, _dataset

SAMPLES = [{**sample, "text": "words", "size": np.float32(2)} for sample in pairs([(6, 30, 40)] * 8)]
DRAWS = {"clip": rs.Clip(2), "crop": rs.RandomCrop(9), "hflip": 0.5}

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork.*:DeprecationWarning", "ignore:This DataLoader will create"
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write(tmp_path_factory.mktemp("dataset") / "videos.reel", SAMPLES)


def channels_last(batches):
    arrays = [{name: np.asarray(value) for name, value in batch.items()} for batch in batches]
    return [{**batch, "frames": np.moveaxis(batch["frames"], 2, -1)} for batch in arrays]


def test_items_have_channels_first_and_torchvisions_classes(store, stored):
    item = Dataset(store)[-1]
    assert (type(item["frames"]), type(item["mask"])) == (tv_tensors.Video, tv_tensors.Mask)
    np.testing.assert_array_equal(item["frames"], SAMPLES[7]["frames"].transpose(0, 3, 1, 2), strict=True)
    assert (item["number"], item["text"], item["key"], item["size"]) == (7, "words", "7", 2)
    still = Dataset(stored(pairs([(5, 6)], channels=1)), dtype=torch.bfloat16)[0]["image"]
    assert (type(still), still.shape, still.dtype) == (tv_tensors.Image, (1, 5, 6), torch.bfloat16)
    other = Dataset(store, axes="CTHW")[0]["frames"]
    assert (type(other), other.shape) == (torch.Tensor, (3, 6, 30, 40))
    assert list(Dataset(store, fields=["number"])[0]) == ["number", "_index"]
    assert len(list(Dataset(store))) == 8
    with pytest.raises(IndexError):
        Dataset(store)[-9]


def test_without_torchvision_items_are_plain_tensors(store, monkeypatch):
    monkeypatch.setattr(_dataset, "find_spec", lambda name: None)
    assert type(Dataset(store)[0]["frames"]) is torch.Tensor


def test_torchvision_transforms_treat_image_and_mask_alike(stored):
    mask = pixels((20, 30), top=3)
    store = stored([{"image": np.dstack([mask] * 3), "mask": mask, "label": "cat"}])
    dataset = Dataset(store, transform=v2.Compose([v2.RandomCrop(8), v2.RandomHorizontalFlip()]), hflip=0.5)
    for item in (dataset[0] for _ in range(10)):
        assert item["mask"].shape == (8, 8) and torch.equal(item["image"][1], item["mask"])


@pytest.mark.parametrize("cuts", [{}, {"clip": rs.Clip(4, mode="all"), "crop": rs.GridCrop(25), "repeat": 2}])
def test_a_dataloader_collates_the_loaders_batches(store, cuts):
    options = {"dtype": "float16", "normalize": (0.5, 0.25), **cuts}
    same_batches(DataLoader(Dataset(store, **options), 3), rs.Loader(store, 3, axes="TCHW", **options))


def test_items_that_are_read_together_are_not_padded_to_each_other(stored):
    dataset = Dataset(stored(pairs([(3, 4, 5), (6, 2, 7)])))
    same_batches(dataset.__getitems__([1, 0]), [dataset[1], dataset[0]])
    assert dataset[0]["frames"].shape == (3, 3, 4, 5)


def test_a_dataloader_respects_a_subclasss_getitem(store):
    class Numbers(Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["number"] * 2

    assert next(iter(DataLoader(Numbers(store), 3))).tolist() == [0, 2, 4]


def test_only_the_clip_is_read(stored):
    frames = pixels((9, 80, 80, 3))
    store = stored([{"frames": frames}])
    damage(store.paths[0], frames[1])
    assert Dataset(store, clip=rs.Clip(3, mode="center"))[0]["_frames"].tolist() == [3, 4, 5]
    with pytest.raises(rs.CorruptError):
        next(iter(DataLoader(Dataset(store), num_workers=1, multiprocessing_context="fork")))


def test_a_pickle_is_a_few_hundred_bytes_plus_the_selection(store):
    for subset, most in [(store, 800), (store.select([3, 1] * 500), 2000)]:
        pickled = pickle.dumps(Dataset(subset, **DRAWS))
        assert len(pickled) < most
        assert pickle.loads(pickled)[1]["number"] == 1


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_draws_are_fresh_in_each_worker_and_epoch_and_follow_the_seed(store, workers, persistent):
    def two_epochs(seed):
        torch.manual_seed(seed)
        options = {"persistent_workers": persistent, "multiprocessing_context": "fork" if workers else None}
        loader = DataLoader(Dataset(store.select([0] * 8), **DRAWS), 2, num_workers=workers, **options)
        return [str(draw) for _ in range(2) for batch in loader for draw in batch["_box"].tolist()]

    first = two_epochs(1)
    assert first == two_epochs(1) != two_epochs(2)
    assert len(set(first)) >= 15


def test_workers_give_the_same_items_under_fork_spawn_and_forkserver(store):
    epochs = []
    for method in ("fork", "spawn", "forkserver"):
        torch.manual_seed(0)
        epochs.append(
            channels_last(
                DataLoader(Dataset(store, **DRAWS), 3, num_workers=1, multiprocessing_context=method)
            )
        )
        same_batches(epochs[-1], epochs[0])
    check_cuts(epochs[0], SAMPLES)
    assert len({frames[0] for frames in column(epochs[0], "_frames")}) > 1
