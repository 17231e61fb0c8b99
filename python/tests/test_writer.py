"""`rs.Writer`: what goes in comes out, and what does not fit is refused."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

import reelstore as rs

DTYPES = "bool uint8 int8 uint16 int16 uint32 int32 int64 float16 float32 float64".split()  # noqa: SIM905


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.reel"


def written(path, samples, **options):
    with rs.Writer(path, overwrite=True, **options) as writer:
        for sample in samples:
            writer.add(sample)
    return rs.open(path)


def noise(*shape, dtype="uint8", below=100):
    return np.random.default_rng(sum(shape)).integers(0, below, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_stride_and_byte_order_gives_the_same_values(path, dtype):
    array = noise(6, 8, dtype=dtype, below=3)
    swapped = array.astype(array.dtype.newbyteorder(">"))
    forms = [
        array,
        array.T,
        array[::-2, 1::3],
        swapped,
        swapped.T,
        np.broadcast_to(array[0], (3, 8)),
        array[:0],
    ]
    store = written(path, ({"x": form} for form in forms))
    for sample, form in zip(store, forms, strict=True):
        assert_array_equal(sample["x"], form.astype(dtype), strict=True)


def test_numbers_text_keys_and_attrs_come_back(path):
    with rs.Writer(path, attrs={"mean": np.float32(0.5), "from": Path("a/b")}) as writer:
        writer.add({"n": 2**62, "x": 0.1, "ok": True, "text": "é\0\n", "raw": b"ab", "ids": [1, 2]}, key="a")
        writer.add({"n": np.int8(3), "x": 2, "ok": np.False_, "text": "", "ids": []}, key=7)
    store = rs.open(path)
    assert store.keys() == ["a", "7"]
    assert store.attrs == {"mean": 0.5, "from": "a/b"}
    assert [list(store.fields[name]) for name in ("n", "x", "ok", "text")] == [
        [2**62, 3],
        [0.1, 2.0],
        [True, False],
        ["é\0\n", ""],
    ]
    assert bytes(store["a"]["raw"]) == b"ab"
    assert [ids.tolist() for ids in store.fields["ids"]] == [[1, 2], []]


def test_none_and_missing_entries_are_absent(path):
    store = written(path, [{"a": 1, "b": None}, {"b": 2.5}, {}])
    assert list(store) == [{"a": 1, "b": None}, {"a": None, "b": 2.5}, {"a": None, "b": None}]


def test_split_and_textual_labels_become_sorted_categories(path):
    rows = [("train", "dog"), ("test", "cat"), ("train", "cat")]
    store = written(path, ({"split": split, "label": label} for split, label in rows))
    assert store.fields["label"].names == ["cat", "dog"]
    assert list(store.split("train").fields["label"]) == [1, 0]


def test_given_names_keep_their_order_and_take_ids(path):
    store = written(path, [{"kind": 0}, {"kind": "a"}, {"kind": torch.tensor(1)}], names={"kind": ["z", "a"]})
    assert (store.fields["kind"].names, list(store.fields["kind"])) == (["z", "a"], [0, 1, 1])


def test_tensors_keep_their_values(path):
    tensor = torch.linspace(-3, 3, 12, requires_grad=True).reshape(3, 4).T
    store = written(path, [{"f": tensor, "b": tensor.bfloat16(), "one": tensor.bfloat16()[0, 0]}])
    assert_array_equal(store[0]["f"], tensor.detach().numpy(), strict=True)
    assert_array_equal(store[0]["b"], tensor.detach().bfloat16().float().numpy())
    assert store[0]["one"] == -3
    assert "bfloat16" in repr(store.fields["b"])


def test_images_are_stored_channels_last(path):
    image, video = noise(9, 7, 3), noise(5, 9, 7, 3)
    chw, tchw = torch.from_numpy(image).permute(2, 0, 1), torch.from_numpy(video).permute(0, 3, 1, 2)
    images = [image, chw, torch.from_numpy(image), Image.fromarray(image)]
    videos = [video, tchw, torch.from_numpy(video), tchw.transpose(0, 1)]
    samples = ({"i": i, "v": v, "grey": image[..., 0]} for i, v in zip(images, videos, strict=True))
    for sample in written(path, samples, roles=dict.fromkeys(["i", "v", "grey"], "image")):
        assert_array_equal(sample["i"], image)
        assert_array_equal(sample["v"], video)
        assert_array_equal(sample["grey"], image[..., :1], strict=True)


@pytest.mark.parametrize("image", [noise(3, 8, 9), torch.from_numpy(noise(13, 8, 9))])
def test_doubtful_channels_need_axes(path, image):
    with pytest.raises(ValueError, match='axes="CHW"'):
        written(path, [{"x": image}], roles={"x": "image"})
    store = written(path, [{"x": image}], roles={"x": "image"}, axes="CHW")
    assert_array_equal(store[0]["x"], np.asarray(image).transpose(1, 2, 0))


def test_a_palette_gives_colours_to_an_image_and_indices_to_a_mask(path):
    picture = Image.fromarray(noise(8, 9, 3)).quantize(5)
    bits = picture.convert("1")
    roles = {"image": "image", "mask": "mask", "bits": "mask"}
    store = written(
        path, [{"image": picture, "mask": picture, "bits": bits}], roles=roles, ignore={"mask": 4}
    )
    assert_array_equal(store[0]["image"], np.asarray(picture.convert("RGB")))
    assert_array_equal(store[0]["mask"], np.asarray(picture))
    assert_array_equal(store[0]["bits"], np.asarray(bits.convert("L")) > 0)
    assert store.fields["mask"].ignore == 4


@pytest.mark.parametrize(("tile", "tiled"), [("auto", True), ("off", False), (False, False)])
def test_large_arrays_are_the_same_when_written_in_bands(path, tile, tiled):
    image, mask = noise(4200, 1500, 3)[:, ::-1], noise(4200, 1100, dtype="int32", below=2)
    roles = {"image": "image", "mask": "mask"}
    store = written(path, [{"mask": mask, "image": image, "x": image.T}], roles=roles, tile=tile)
    assert (store.fields["image"].tiled, store.fields["mask"].tiled) == (tiled, tiled)
    for name, array in {"image": image, "mask": mask, "x": image.T}.items():
        assert np.array_equal(store[0][name], array)
    assert mask[tuple(store.fields["mask"].sample_points(0, 200, seed=0).T)].all()


def test_memory_does_not_grow_with_an_array(path):
    script = f"""
import numpy as np, reelstore as rs
def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
huge = np.broadcast_to(np.arange(10_000, dtype=">u2"), (15_000, 10_000))
before = peak()
with rs.Writer({str(path)!r}) as writer:
    writer.add({{"x": huge}})
print(peak() - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 80_000
    assert_array_equal(rs.open(path).fields["x"][0, -1], np.arange(10_000))
    path.unlink()


GOOD = {"x": noise(300, 400), "n": 1, "f": np.float32(1), "text": "a", "label": "cat"}
MISFITS = [
    {"x": noise(3, 4, dtype="float32")},
    {"x": noise(3)},
    {"x": [[1, 300]]},
    {"x": [[1], [2, 3]]},
    {"x": "text"},
    {"x": np.ma.masked_equal(noise(3, 4), 0)},
    {"n": 2.5},
    {"n": 2**63},
    {"n": 2**70},
    {"n": True},
    {"f": 0.1},
    {"f": 2**24 + 1},
    {"text": 3},
    {"text": "\ud800"},
    {"label": 3},
    {"key": "first"},
    {"key": None},
    {"split": 3},
    {"other": np.zeros(2, complex)},
    {"other": [2**53 + 1, 0.5]},
    {"other": {"a": 1}},
    {"other": np.zeros([1] * 9)},
    {3: 3},
]


@pytest.mark.parametrize("misfit", MISFITS, ids=lambda misfit: str(next(iter(misfit))))
def test_a_misfit_raises_and_leaves_no_trace(path, misfit):
    good = [{"key": "first", **GOOD}, {"key": "second", **GOOD}]
    with rs.Writer(path) as writer:
        writer.add(good[0])
        with pytest.raises((TypeError, ValueError)):
            writer.add({**GOOD, "key": "second", "label": "dog", "new": noise(500, 500), **misfit})
        writer.add(good[1])
    assert rs.open(path).fingerprint == written(path.with_name("clean.reel"), good).fingerprint


def test_a_refused_first_sample_fixes_no_schema(path):
    with rs.Writer(path) as writer:
        with pytest.raises(ValueError):
            writer.add({"x": noise(2000, 1000, dtype="int16"), "text": "\ud800"}, key="a")
        writer.add(GOOD)
    assert path.read_bytes() == Path(written(path.with_name("clean.reel"), [GOOD]).paths[0]).read_bytes()


def test_splits_may_share_a_key(path):
    store = written(path, [{"key": "a", "split": split, "n": n} for n, split in enumerate(["train", "test"])])
    assert store.split("test")["a"]["n"] == 1


def test_an_exception_leaves_no_store_and_keeps_the_old_one(path):
    for before in ([], ["out.reel"]):
        with pytest.raises(KeyboardInterrupt), rs.Writer(path, overwrite=True) as writer:
            writer.add({"n": 2})
            raise KeyboardInterrupt
        assert os.listdir(path.parent) == before
        assert not before or rs.open(path)[0] == {"n": 1}
        written(path, [{"n": 1}])
    with pytest.raises(FileExistsError):
        rs.Writer(path)
    with pytest.raises(ValueError, match="closed"):
        writer.add({"n": 3})


def test_threads_may_share_a_writer(path):
    with rs.Writer(path) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.add({"x": np.full(100_000, n)}, key=n), range(40)))
    assert all((sample["x"] == int(sample["key"])).all() for sample in rs.open(path))
    assert len(writer) == len(rs.open(path)) == 40


@pytest.mark.parametrize(
    "options",
    [
        {"roles": {"x": "picture"}},
        {"tile": "yes"},
        {"axes": "WHC"},
        {"ignore": 255},
        {"attrs": {"x": np.nan}},
    ],
)
def test_bad_options_are_refused_at_once(path, options):
    with pytest.raises(ValueError):
        rs.Writer(path, **options)
    assert not os.listdir(path.parent)


def test_a_role_for_no_field_is_pointed_out(path):
    with pytest.warns(UserWarning, match="imgae"):
        written(path, [{"image": noise(5, 5, 3)}], roles={"imgae": "image"})
