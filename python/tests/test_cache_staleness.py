"""A cache is rebuilt when its inputs change, and only then; and a random recipe is refused."""

import argparse
import functools
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision.transforms import v2

import reelstore as rs

SCRIPT = """
import argparse, dataclasses, enum, functools, os, re, sys, threading
import numpy as np
import reelstore as rs
import mine
sys.path.append("env/site-packages/")
import installed

args = argparse.Namespace(gain=2, rank=os.getpid())
OFFSET = 1
Mode = enum.Enum("Mode", "A B")

class Data:
    classes = {"cat", "dog", "emu", "yak"}
    def __init__(self, labels, table):
        self.labels, self.table = labels, table
        self.lock, self.unused, self.pattern = threading.Lock(), np.random.default_rng(), re.compile("a+")
    def __len__(self):
        return len(self.labels)
    def __getitem__(self, index):
        return self.table[index] + self.bonus(index), self.labels[index]
    @staticmethod
    def bonus(index):
        return 5 * (index == 17)

@dataclasses.dataclass
class Settings:
    power: int = 1
    mode: Mode = Mode.A
    tags: list = dataclasses.field(default_factory=list)

@functools.lru_cache
def helper(n):
    return n + 3

def make(scale, settings):
    def step(x, label, shift=0, *, extra=0):
        '''Only sample 17 shows a change, so that recomputing the ends cannot.'''
        import lazy
        if label != 17 or "emu" not in {"cat", "dog", "emu"}:
            return x, label
        more = sum(OFFSET for _ in range(2)) + helper(1) + mine.twice(1) + lazy.SIZE + installed.one()
        return x**settings.power * scale * args.gain + shift + extra + more, label
    return step

inner = make(10, Settings())
step = functools.partial(inner, extra=4)
step.__wrapped__ = inner
data = Data(list(range(40)), np.zeros(40))
cached = rs.cache(data, "c.reel", pre_transform=step, workers=0, version=1)
assert list(cached) == [step(*data[index]) for index in range(len(data))]
"""
FILES = {
    "train.py": SCRIPT,
    "mine.py": "def twice(n): return 2 * n\nOTHER = 1\n",
    "lazy.py": "SIZE = 7\n",
    "env/site-packages/installed.py": "def one(): return 1.0\n",
}


def run_script(folder, old="", new="", name="train.py"):
    assert any(old in text for text in FILES.values())
    (folder / "env/site-packages").mkdir(parents=True)
    for file, text in FILES.items():
        (folder / file.replace("train.py", name)).write_text(text.replace(old, new) if old else text)
    environment = os.environ | {"PYTHONHASHSEED": str(random.randrange(1, 1000))}
    done = subprocess.run(
        [sys.executable, "-B", name], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    assert "40/40" in run_script(folder)
    return (folder / "c.reel").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("", "", None),
        ("def make(", "# A remark.\n\n\nunrelated = 3\ndef make(", None),
        ("Only sample 17", "Sample 17 alone", None),
        ("OTHER = 1", "OTHER = 2", None),
        ("version=1", "version=2", "version="),
        ("range(40)", "range(39)", "length changed from 40 to 39"),
        ("list(range(40))", "[*range(20), 0, *range(21, 40)]", "labels"),
        ("np.zeros(40)", "np.eye(40)[20]", "labels"),
        ("5 * (index", "6 * (index", "the dataset's code"),
        ("+ shift", "- shift", "pre_transform's code"),
        ("n + 3", "n + 4", "pre_transform's code"),
        ("2 * n", "3 * n", "pre_transform's code"),
        ("SIZE = 7", "SIZE = 8", "pre_transform's"),
        ("return 1.0", "return 2.0", "pre_transform's"),
        ("make(10", "make(11", "closure"),
        ("extra=4", "extra=5", "arguments"),
        ("shift=0", "shift=1", "arguments"),
        ("Settings()", "Settings(2)", "closure"),
        ("OFFSET = 1", "OFFSET = 2", "globals"),
        ("gain=2", "gain=3", "globals"),
        ("workers=0", "workers=0, dtype='float32'", "dtype="),
    ],
)
def test_a_new_process_rebuilds_for_a_change_and_for_nothing_else(tmp_path, first_run, old, new, reason):
    (tmp_path / "c.reel").write_bytes(first_run)
    said = run_script(tmp_path, old, new, name="renamed.py")
    assert ("rebuilding, because" in said and reason in said) if reason else said == ""


@pytest.fixture
def said(tmp_path, monkeypatch, capsys):
    """Caches in an empty folder, and returns what was printed."""
    monkeypatch.chdir(tmp_path)

    def run(dataset, pre_transform=None, workers=0):
        run.cached = rs.cache(dataset, "c.reel", pre_transform=pre_transform, workers=workers)
        return capsys.readouterr().err

    return run


def save(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), value).save(path)
    os.utime(path, ns=(value, value))


def test_image_folders_are_watched(said):
    for n in range(20):
        save(f"data/{n % 2}/{n}.png", n)
    said(datasets.ImageFolder("data"))
    save("data/unrelated.png", 1)
    assert said(datasets.ImageFolder("data")) == ""
    save("data/1/7.png", 99)
    assert "a file that the dataset names changed" in said(datasets.ImageFolder("data"))
    os.rename("data/1/7.png", "data/1/8.png")
    assert "paths" in said(datasets.ImageFolder("data"))


class Unwatched:
    """Looks at its files without Python's `open`, as OpenCV does."""

    def __init__(self, names, pattern):
        self.root, self.names, self.pattern = Path("."), names, pattern

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return (self.root / self.pattern.format(self.names[index])).stat().st_mtime_ns


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("d/x{}.png", "{}"), ("x{}.png", "d/{}"), ("x{}", "d/{}_mask.png"), ("{}", "d/00{}.png")],
)
@pytest.mark.parametrize("container", [list, np.array])
def test_files_are_found_from_a_folder_and_a_name(said, name, pattern, container):
    dataset = Unwatched(container([name.format(n) for n in range(30)]), pattern)
    for name in dataset.names:
        save(pattern.format(name), 1)
    said(dataset)
    save("plot.png", 1)
    Path("train.log").write_text("epoch 1")
    assert said(dataset) == ""
    save(pattern.format(dataset.names[11]), 2)
    assert "a file that the dataset names changed" in said(dataset)


def test_files_that_are_read_are_watched_and_logs_are_not(said):
    def load(n):
        with open("calls.txt", "a") as log:
            log.write(".")
        return Path(f"value-{n}.txt").read_text()

    for n in range(30):
        Path(f"value-{n}.txt").write_text("old")
    said(range(30), load, workers=2)
    assert 30 <= len(Path("calls.txt").read_text()) <= 36
    assert said(range(30), load, workers=2) == ""
    Path("value-11.txt").write_text("newer")
    assert "the file value-11.txt changed" in said(range(30), load, workers=2)
    assert said.cached[11] == "newer"


def test_a_models_weights_count(said):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU()).eval()
    said(torch.ones(5, 3), model)
    assert said(torch.ones(5, 3), model) == ""
    model[0].weight.data[0, 0] += 1e-6
    assert "pre_transform's arguments" in said(torch.ones(5, 3), model)


def test_notebook_cells_can_be_run_again(said):
    def run_cell(source, number):
        namespace = {"__name__": "__main__"}
        exec(compile(source, f"<cell {number}>", "exec"), namespace)
        return said(range(5), namespace["step"], workers=2)

    run_cell("k = 2\nstep = lambda n: n * k", 1)
    assert run_cell("\n\nk = 2\nstep = lambda n: n * k", 2) == ""
    assert "globals" in run_cell("k = 3\nstep = lambda n: n * k", 3)


def test_recomputing_finds_what_cannot_be_seen_but_allows_float_noise(said, monkeypatch):
    def step(n):
        return np.float32([n + 1, 0, 1e35]) + np.float32(os.environ["SHIFT"])

    for shift, rebuilt in [("0", False), ("1e-6", False), ("0.01", True)]:
        monkeypatch.setenv("SHIFT", shift)
        assert ("computed again, differs" in said(range(5), step)) == rebuilt
    assert said.cached[2][1] == np.float32(0.01)


def test_a_damaged_cache_is_rebuilt(said):
    samples = [np.full(9000, n) for n in range(3)]
    said(samples)
    with open("c.reel", "r+b") as file:
        file.seek(5000)
        file.write(b"rot")
    assert "sample 0 is damaged" in said(samples)


OWN = np.random.default_rng(0)
RANDOM = {
    "torch": v2.RandomHorizontalFlip(),
    "rare": v2.RandomHorizontalFlip(p=0.03),
    "python": lambda x: x.flip(-1) if random.random() < 0.05 else x,
    "numpy": lambda x: x + np.random.normal(),
    "own generator": lambda x: x.flip(-1) if OWN.random() < 0.05 else x,
    "fresh generator": lambda x: x.flip(-1) if np.random.default_rng().random() < 0.05 else x,
    "one class only": lambda x: x + torch.rand(1) if x[0, 0, 0] == 13 * 4 else x,
    "clock": lambda x: time.monotonic_ns(),
    "in place": lambda x: x.mul_(2).add_(1),
}


@pytest.mark.parametrize("step", RANDOM)
def test_a_random_recipe_is_refused(said, step):
    with pytest.raises(ValueError, match="freeze the augmentation"):
        said(torch.arange(80.0).reshape(20, 1, 2, 2), RANDOM[step], workers=2 if step == "torch" else 0)
    assert not Path("c.reel").exists()


def test_a_slow_recipe_that_draws_is_refused_unless_allowed(said):
    def step(n):
        time.sleep(0.1)
        return n + (random.random() < 1e-9)

    with pytest.raises(ValueError, match="draws random numbers"):
        said(range(2), step, workers=2)
    assert list(rs.cache(range(2), "c.reel", pre_transform=step, allow_draws=True)) == [0, 1]
    with pytest.raises(ValueError, match="freeze"):
        rs.cache(range(2), "c.reel", pre_transform=lambda n: random.random(), allow_draws=True)


def seeded(x):
    torch.manual_seed(int(x.sum()))
    return x + torch.rand(1)


@pytest.mark.parametrize("step", [seeded, v2.RandomHorizontalFlip(p=1.0)])
def test_seeded_and_unused_draws_are_not_random(said, step):
    samples = torch.arange(80.0).reshape(20, 1, 2, 2)
    said(samples, step)
    assert all(torch.equal(got, step(x)) for got, x in zip(said.cached, samples, strict=True))


def test_cycles_depth_and_unpicklable_things_have_a_fingerprint(said):
    chain = functools.reduce(lambda inner, _: [inner], range(5000), [])
    held = argparse.Namespace(chain=chain, out=sys.__stderr__, items=(n for n in ()), local=threading.local())
    held.itself = held
    for expected in ("caching", ""):
        assert expected in (text := said(range(3), lambda n: n if held else 0))
    assert text == ""


@pytest.mark.parametrize("largest_read", [0, 1000])
def test_a_mapped_array_counts_by_its_file_or_its_content(said, monkeypatch, largest_read):
    monkeypatch.setattr("reelstore._cache.fingerprint._LARGEST_READ_MAP", largest_read)
    np.save("rows.npy", np.zeros(60))
    said(np.load("rows.npy", mmap_mode="r")[:30])
    assert said(np.load("rows.npy", mmap_mode="r")[:30]) == ""
    np.save("rows.npy", np.eye(60)[11])
    os.utime("rows.npy", ns=(1, 1))
    assert "data or settings changed" in said(np.load("rows.npy", mmap_mode="r")[:30])
    assert "data or settings changed" in said(np.load("rows.npy", mmap_mode="r")[1:31])
