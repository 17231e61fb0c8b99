"""`rs.cache` gives back what the dataset gives."""

import collections
import dataclasses
import enum
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import reelstore as rs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache.reel"


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
        assert vars(got) == vars(wanted)
    elif isinstance(wanted, np.ndarray | np.generic):
        assert_array_equal(got, wanted, strict=True)
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(wanted):
        assert_same(vars(got), vars(wanted))
    else:
        assert got == wanted


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def test_mnist_with_a_qr_transform_equals_the_uncached_dataset(path, tmp_path):
    raw = tmp_path / "MNIST/raw"
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        images = struct.pack(">4i", 2051, 50, 28, 28) + noise(0, 50, 28, 28).tobytes()
        (raw / f"{part}-images-idx3-ubyte").write_bytes(images)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 50) + bytes(range(10)) * 5)
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), lambda x: torch.linalg.qr(x).R]
    mnist = datasets.MNIST(tmp_path, transform=v2.Compose(steps))
    cached = rs.cache(mnist, path, workers=2, names=("r", "label"))
    assert_same(list(cached), [mnist[index] for index in range(50)])
    assert_same(cached[-1], mnist[49])
    assert list(cached.store.fields) == ["r", "label"]
    before = path.stat().st_ino
    rs.cache(mnist, path, workers=2, names=("r", "label"))
    assert path.stat().st_ino == before


def test_pairs_equal_the_uncached_ones_and_serve_the_loader(path):
    def prepare(image, mask):
        return v2.functional.pil_to_tensor(image), v2.functional.pil_to_tensor(mask) // 128

    pairs = [
        (Image.fromarray(noise(n, 20 + n, 30, 3)), Image.fromarray(noise(n, 20 + n, 30))) for n in range(6)
    ]
    cached = rs.cache(pairs, path, pre_transform=prepare, names=("image", "mask"), roles=("image", "mask"))
    assert_same(list(cached), [prepare(*pair) for pair in pairs])
    batch = next(iter(rs.Loader(cached.store, batch_size=6, crop=rs.RandomCrop(16))))
    for (image, mask), got, got_mask, (y, x, h, w) in zip(
        pairs, batch["image"], batch["mask"], batch["_box"], strict=True
    ):
        assert_array_equal(got, np.asarray(image)[y : y + h, x : x + w])
        assert_array_equal(got_mask, np.asarray(mask)[y : y + h, x : x + w] // 128)


@pytest.mark.parametrize("workers", [0, 2])
def test_structures_and_types_come_back(path, workers):
    Point = collections.namedtuple("Point", "x y")
    Colour = enum.Enum("Colour", "RED GREEN")

    @dataclasses.dataclass(frozen=True)
    class Record:
        values: np.ndarray
        colour: Colour

    def sample(n):
        picture = Image.fromarray(noise(n, 5, 6 + n, 3))
        return {
            "plain": (n, n / 3, n > 1, f"é{n}", None if n % 2 else n, b"\0a", 2**70 + n, "\ud800"),
            "key": "the same",
            "split": "train" if n else "val",
            "label": "zebra" if n < 2 else "ant",
            "a.b": [[n, 2]] * n,
            "a": {"b": 2, 3: [n] * n, "words": ["a"] * n, "records": [{"id": i} for i in range(n)]},
            "numpy": [np.float32(n), np.array(n), noise(n, n, 2).T, np.bool_(True), np.arange(n) * 1j],
            "arrays": (np.array(["a", "b"]), np.array([n], np.uint64), np.array([np.nan, np.inf])),
            "torch": [torch.tensor(n), torch.rand(2, generator=torch.Generator().manual_seed(n)).bfloat16()],
            "boxes": tv_tensors.BoundingBoxes(torch.ones(n, 4), format="XYWH", canvas_size=(5, 6 + n)),
            "pictures": [picture, picture.quantize(4), *map(picture.convert, ("1", "L", "F", "CMYK"))],
            "deep": Image.fromarray(noise(n, 3, 3).astype(np.uint16) * 200),
            "classes": (Point(n, [0.5]), Record(noise(n, 2), Colour(n % 2 + 1)), Path("a"), {n, "x"}),
            "ordered": collections.OrderedDict(b=1, a=()),
        }

    cached = rs.cache(range(4), path, pre_transform=sample, workers=workers)
    assert_same(list(cached), [sample(n) for n in range(4)])
    assert len(cached.store.split("train")) == 3


@pytest.mark.parametrize("samples", [[], [None, None], [1, 2.5, "a", (1, 2), np.ones(2), np.ones((2, 2))]])
def test_samples_need_not_be_alike(path, samples):
    for _ in range(2):
        assert_same(list(rs.cache(samples, path, workers=0)), samples)


def test_a_buffer_that_the_dataset_reuses_is_copied(path):
    buffer = np.zeros(3)
    cached = rs.cache(range(200), path, pre_transform=lambda n: buffer.fill(n) or buffer, workers=1)
    assert [sample[0] for sample in cached] == list(range(200))


def test_transform_runs_at_each_read_on_a_fresh_copy(path):
    def jitter(values, label):
        values += torch.rand(3)
        return values, label

    cached = rs.cache([(torch.zeros(3), 1)], path, transform=jitter, workers=0)
    reads = torch.stack([cached[0][0] for _ in range(20)])
    assert len(reads.unique()) > 50
    assert reads.max() < 1
    with pytest.raises(IndexError):
        cached[1]


def test_a_cache_works_in_a_dataloader_and_pickles(path):
    cached = rs.cache([(np.full(2, n), n) for n in range(8)], path, workers=0)
    batches = list(torch.utils.data.DataLoader(pickle.loads(pickle.dumps(cached)), 4, num_workers=1))
    assert torch.cat([labels for _, labels in batches]).tolist() == list(range(8))


def test_float16_halves_the_arrays_and_keeps_the_types(path):
    samples = [(torch.linspace(0, n, 50_000), np.arange(3), 0.1) for n in range(4)]
    whole = rs.cache(samples, path.with_name("whole.reel"), workers=0)
    cached = rs.cache(samples, path, dtype="float16", workers=0)
    assert_same(list(cached), [(floats.half().float(), *rest) for floats, *rest in samples])
    assert cached.store.fields["0"].dtype == np.float16
    assert path.stat().st_size < 0.55 * os.path.getsize(whole.store.paths[0])


def test_float16_refuses_an_overflow(path):
    samples = [np.array([np.inf, 1e5 if n == 7 else 1.0]) for n in range(10)]
    with pytest.raises(ValueError, match=r"sample 7: .*100000 overflows float16"):
        rs.cache(samples, path, dtype="float16", workers=2)
    assert not path.exists()


@pytest.mark.parametrize(
    "options",
    [
        {"names": ["a"]},
        {"names": ["a", "a"]},
        {"roles": {"imgae": "image"}},
        {"dtype": "int8"},
        {"workers": -1},
    ],
)
def test_bad_options_are_refused_before_any_work(path, options):
    with pytest.raises(ValueError):
        rs.cache([(1, 2)], path, **{"workers": 0, **options})
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("kind", ["text", "empty", "store", "folder"])
def test_other_files_are_never_replaced(path, kind):
    if kind == "store":
        with rs.Writer(path, attrs={"cache": {"samples": 1}}) as writer:
            writer.add({"n": 1})
    elif kind == "folder":
        path.mkdir()
    else:
        path.write_text("thesis" * 100 if kind == "text" else "")
    before = path.stat()
    with pytest.raises(FileExistsError, match="not replaced"):
        rs.cache([1], path)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_the_example_runs(tmp_path):
    example = Path(__file__).parents[2] / "examples/cache_dataset.py"
    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "(32, 28, 28) float16" in done.stdout
