"""`reelstore.torch.Loader`: tensors, devices and ranks."""

import contextlib
import itertools
import json
import pickle
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from loading import (
    column,
    damage,
    eventually,
    loader_threads,
    pairs,
    run_python,
    same_batches,
    write,
)

import reelstore as rs
from reelstore.torch import Loader, _transfer

SAMPLES = pairs([(3 + n % 3, 40, 40) for n in range(23)])
OPTIONS = {"shuffle": True, "clip": rs.Clip(2), "crop": rs.RandomCrop(30), "hflip": 0.5, "axes": "CTHW"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write(tmp_path_factory.mktemp("torch") / "videos.reel", SAMPLES)


def test_importing_reelstore_does_not_import_torch():
    assert run_python("-c", "import sys, reelstore; print('torch' in sys.modules)") == "False\n"


def test_batches_are_the_numpy_loaders_as_tensors(store):
    batches = list(Loader(store, 4, dtype={"frames": torch.float16, "mask": torch.long}, **OPTIONS))
    assert all(type(value) is (list if name == "key" else torch.Tensor) for name, value in batches[0].items())
    same_batches(batches, rs.Loader(store, 4, dtype={"frames": "float16", "mask": "int64"}, **OPTIONS))


def test_bfloat16_is_float32_rounded_as_torch_rounds_it(store):
    narrow, wide = (Loader(store, 23, dtype=dtype, **OPTIONS) for dtype in (torch.bfloat16, "float32"))
    for one, other in zip(pickle.loads(pickle.dumps(narrow)), wide, strict=True):
        torch.testing.assert_close(one["frames"], other["frames"].bfloat16(), rtol=0, atol=0)


def test_the_transform_gets_each_batch_on_the_device(store):
    loader = Loader(
        store, 12, device="meta", transform=lambda batch: (batch["mask"].device.type, batch["key"][0])
    )
    assert list(loader) == [("meta", "0"), ("meta", "12")]


@pytest.mark.parametrize(
    "options",
    [{"device": "cuda:99"}, {"transform": 3}, {"world_size": 2}, {"rank": 1}, {"num_workers": 2}],
    ids=str,
)
def test_bad_arguments_fail_when_the_loader_is_made(store, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Loader(store, **options)


@pytest.fixture
def cuda_calls(monkeypatch):
    """Stands in for two GPUs, leaving tensors where they are. Lists a transfer's calls by thread."""
    calls = {"training": [], "other": []}

    def logged(name, result=lambda first: None):
        def call(first=None, *args, **options):
            calls["training" if threading.current_thread() is threading.main_thread() else "other"].append(
                name
            )
            return result(first)

        return call

    @contextlib.contextmanager
    def on_stream(stream):
        logged("enter")()
        yield
        logged("leave")()

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", logged("device"))
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(wait_event=logged("wait")))
    monkeypatch.setattr(_transfer, "_copy_stream", lambda _: SimpleNamespace(record_event=logged("event")))
    monkeypatch.setattr(torch.Tensor, "pin_memory", logged("pin", torch.clone))
    monkeypatch.setattr(torch.Tensor, "to", logged("copy", torch.clone))
    monkeypatch.setattr(torch.Tensor, "record_stream", logged("hold"))
    return calls


def all_threads_end():
    eventually(lambda: not loader_threads() and not any("reelstore" in t.name for t in threading.enumerate()))


def test_batches_for_a_gpu_are_pinned_and_copied_off_the_training_thread(store, cuda_calls):
    same_batches(
        Loader(store, 4, device="cuda", fields=["number", "key"]),
        rs.Loader(store, 4, fields=["number", "key"]),
    )
    assert cuda_calls["other"] == ["device", "enter", "pin", "copy", "pin", "copy", "event", "leave"] * 6
    assert cuda_calls["training"] == ["wait", "hold", "hold"] * 6
    all_threads_end()


def test_the_state_counts_only_batches_that_the_loop_has_got(store, cuda_calls):
    loader, twin = Loader(store, 4, device="cuda", **OPTIONS), rs.Loader(store, 4, **OPTIONS)
    for done, pair in enumerate(zip(loader, twin, strict=True), 1):
        same_batches(pair[:1], pair[1:])
        eventually(lambda done=done: cuda_calls["other"].count("event") == min(done + _transfer.AHEAD, 6))
        assert loader.state_dict() == twin.state_dict()
        assert loader.stats()["items"] == twin.stats()["items"]
    for _ in range(5):
        same_batches(itertools.islice(loader, 2), itertools.islice(twin, 2))
        assert loader.state_dict() == twin.state_dict()
    all_threads_end()


def test_an_error_on_the_way_to_a_gpu_is_raised_at_its_batch(stored, cuda_calls):
    store = stored(SAMPLES)
    damage(store.paths[0], SAMPLES[13]["frames"])
    loader = Loader(store, 4, device="cuda")
    with pytest.raises(rs.CorruptError):
        list(loader)
    assert loader.state_dict()["position"] == 12
    all_threads_end()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_batches_on_a_busy_gpu_equal_the_cpus(store):
    options = {"repeat": 100, "dtype": "float16", **OPTIONS}
    load, copies = torch.rand(4096, 4096, device="cuda"), []
    for batch in Loader(store, 32, device="cuda", **options):
        assert batch["frames"].is_cuda
        # The batch is read only after a long kernel, and dropped before that has run.
        load = (load @ load).tanh()
        copies.append(_transfer.map_tensors(batch, torch.clone))
    same_batches(
        (_transfer.map_tensors(copy, torch.Tensor.cpu) for copy in copies), rs.Loader(store, 32, **options)
    )


def act_as_a_rank(path, folder):
    store, group = rs.open(path), torch.distributed
    loaders = {
        "train": Loader(store, 4, True),
        "val": Loader(store[:17], 4),
        "own": Loader(store, 4, world_size=1),
    }
    assert len(loaders["train"]) == 6
    group.init_process_group("gloo")
    report = {}
    for name, loader in loaders.items():
        batches = []
        for batch in loader:
            group.all_reduce(torch.ones(1))
            batches.append(batch)
        assert len(batches) == len(loader)
        report[name] = {"items": column(batches), "state": loader.state_dict()}
    Path(folder, f"{group.get_rank()}.json").write_text(json.dumps(report))
    group.barrier()
    group.destroy_process_group()


def test_ranks_under_torchrun_share_loaders_made_before_the_group(store, torchrun, tmp_path):
    run_python(*torchrun(2), __file__, store.paths[0], tmp_path, GLOO_SOCKET_IFNAME="lo")
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert sorted(first["train"]["items"] + second["train"]["items"]) == list(range(23))
    assert sorted(first["val"]["items"] + second["val"]["items"]) == list(range(17))
    assert first["own"]["items"] == second["own"]["items"] == list(range(23))
    assert all(first[name]["state"] == second[name]["state"] for name in first)


if __name__ == "__main__":
    act_as_a_rank(*sys.argv[1:])
