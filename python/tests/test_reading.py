"""Stores, subsets and fields, against the arrays that were written."""

import gc
import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from building import same
from loading import column, damage, padded, pairs, pixels, same_batches, write

import reelstore as rs

SPLITS = ["train", "train", "Val", "train", "Val", "test"]
KEYS = ["a", "b", "a", "ü/c", "d", "e"]
LABELS = ["dog", "cat", "dog", "emu", "cat", None]
SAMPLES = [
    {**sample, "key": key, "split": split, "label": label, "text": f"about {key}", "score": len(key) / 4}
    for sample, key, split, label in zip(
        pairs([(length, 9, 11) for length in (5, 3, 8, 1, 4, 2)]), KEYS, SPLITS, LABELS, strict=True
    )
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write(tmp_path_factory.mktemp("reading") / "videos.reel", SAMPLES, attrs={"source": ["x", 1]})


def test_a_sample_is_a_dict_of_owned_arrays_numbers_and_text(store):
    sample = store[3]
    same(sample["frames"], SAMPLES[3]["frames"])
    assert sample["frames"].flags.owndata and sample["frames"].flags.writeable
    plain = {name: (type(sample[name]), sample[name]) for name in ("number", "score", "text", "key", "label")}
    assert plain == {
        "number": (int, 3),
        "score": (float, 0.75),
        "text": (str, "about ü/c"),
        "key": (str, "ü/c"),
        "label": (int, 2),
    }
    sample["frames"][...] = 0
    same(store["ü/c"]["frames"], SAMPLES[3]["frames"])
    assert store[-1]["label"] is None
    assert store[np.int32(2)]["number"] == 2
    assert [sample["number"] for sample in store] == list(range(6))


def test_a_store_describes_itself(store):
    assert (len(store), store.keys(), store.attrs) == (6, KEYS, {"source": ["x", 1]})
    frames, label = store.fields["frames"], store.fields["label"]
    assert (frames.dtype, frames.shape, frames.role) == (np.uint8, (None, 9, 11, 3), "image")
    assert frames.shape_of(2) == (8, 9, 11, 3)
    assert (label.role, label.names, label.shape_of(5)) == ("category", ["cat", "dog", "emu"], None)
    assert "frames" in store.fields and "pixels" not in store.fields
    assert "videos.reel" in repr(store) and "frames" in repr(store)


def test_subsets_are_stores(store):
    train = store.split("TRAIN")
    assert isinstance(train, rs.Store)
    assert (train.keys(), train.attrs) == (["a", "b", "ü/c"], store.attrs)
    assert store.split("val").keys() == ["a", "d"]
    assert train.select([2, 0, 2]).keys() == ["ü/c", "a", "ü/c"]
    assert train.select([True, False, True]).keys() == ["a", "ü/c"]
    assert train.select(np.array([-1], np.int8)).keys() == ["ü/c"]
    assert store.select(["e", 1]).keys() == ["e", "b"]
    assert store[::-2].keys() == KEYS[::-2]
    assert store.select([4, 3, 2]).split("val").keys() == ["d", "a"]
    assert store.select([]).keys() == []
    same(train.fields["frames"][2], SAMPLES[3]["frames"])


def test_a_key_that_two_splits_share_needs_a_subset(store):
    with pytest.raises(ValueError, match="split"):
        store["a"]
    assert store.split("train")["a"]["number"] == 0
    assert store.split("val")["a"]["number"] == 2
    assert "d" in store and "d" not in store.split("train")


def test_without_keys_a_samples_number_is_its_key(stored):
    subset = stored([{"n": n} for n in range(12)]).select([11, 2])
    assert subset.keys() == ["11", "2"]
    assert subset["2"]["n"] == 2
    assert subset.batch([0])["key"] == ["11"]


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda store: store[6], IndexError, "6"),
        (lambda store: store[-7], IndexError, "-7"),
        (lambda store: store[10**30], IndexError, "out of range"),
        (lambda store: store[1.5], TypeError, "float"),
        (lambda store: store["nobody"], KeyError, "nobody"),
        (lambda store: store.split("dev"), KeyError, "train"),
        (lambda store: store.fields["pixels"], KeyError, "frames"),
        (lambda store: store.select([6]), IndexError, "6"),
        (lambda store: store.select([True]), IndexError, "booleans"),
        (lambda store: store.select([0.5]), TypeError, "float"),
        (lambda store: store.batch([0], fields=["pixels"]), KeyError, "frames"),
        (lambda store: store.fields["frames"][0, 5], IndexError, "5"),
        (lambda store: store.fields["frames"][0, 0, 0, 0, 0, 0], IndexError, "too many"),
    ],
)
def test_bad_indices_raise_pythons_usual_exceptions(store, act, error, words):
    with pytest.raises(error, match=words):
        act(store)


def test_a_batch_is_padded_as_the_loader_pads(store):
    batch = store.batch([1, "d", 2])
    same(batch["frames"], np.stack([padded(SAMPLES[n]["frames"], (8, 9, 11, 3)) for n in (1, 4, 2)]))
    assert (batch["frames_length"].tolist(), batch["key"]) == ([3, 4, 8], ["b", "d", "a"])
    form = {"fields": ["frames", "label"], "dtype": "float16", "normalize": (0.5, 0.25), "axes": "CTHW"}
    same_batches([store.batch(range(6), **form)], rs.Loader(store, 6, **form))
    assert store.batch([])["frames"].shape == (0, 0, 9, 11, 3)


def random_index(rng, shape):
    def bound(length):
        return rng.choice([None, rng.randint(-length - 2, length + 2)])

    def part(length):
        if length and rng.random() < 0.3:
            return rng.choice([int, np.int64])(rng.randrange(-length, length))
        return slice(bound(length), bound(length), rng.choice([None, 1, 2, 3, -1, -2, 70]))

    index = [part(length) for length in shape]
    at = rng.randrange(len(shape))
    special = rng.choice([None] * 4 + ["short", "dots", "new", "list", "booleans"])
    if special == "short":
        del index[at + 1 :]
    elif special == "dots":
        index[at : rng.randint(at, len(shape))] = [...]
    elif special == "new":
        index.insert(at, None)
    elif special == "list" and shape[at]:
        index[at] = [rng.randrange(-shape[at], shape[at]) for _ in range(3)]
    elif special == "booleans":
        index[at] = np.arange(shape[at]) % 2 == 0
    return tuple(index)


@pytest.mark.parametrize(
    ("role", "shape", "tile"),
    [("image", (6, 70, 131, 3), tile) for tile in ("on", "off")]
    + [("image", (130, 67, 1), tile) for tile in ("on", "off")]
    + [("mask", (5, 65, 64), "on"), ("mask", (129, 70), "on"), ("mask", (0, 4, 5), "off")]
    + [
        ("tensor", shape, "off") for shape in [(9,), (7, 5), (4, 5, 6), (4, 3, 5, 2), (3, 2, 4, 2, 3), (3, 0)]
    ],
)
def test_a_field_is_sliced_as_numpy_slices(stored, role, shape, tile):
    array = pixels(shape, dtype="uint16")
    field = stored([{"x": array[::-1]}, {"x": array}], roles={"x": role}, tile=tile).fields["x"]
    rng = random.Random(0)
    for _ in range(300):
        index = random_index(rng, shape)
        actual = field[(1, *index)]
        np.testing.assert_array_equal(actual, array[index], str(index), strict=True)
        assert not isinstance(actual, np.ndarray) or (actual.flags.owndata and actual.flags.writeable), index


def test_only_the_bytes_asked_for_are_read(stored):
    frames = pixels((9, 100, 100, 3))
    store = stored([{"frames": frames}])
    damage(store.paths[0], frames[3])
    same(store.fields["frames"][0, 0:9:2], frames[0:9:2])
    same(store.fields["frames"][0, 3, :5], frames[3, :5])
    with pytest.raises(rs.CorruptError):
        store.fields["frames"][0, 3]


def test_a_view_is_read_only_and_keeps_the_map_alive(stored):
    store = stored(SAMPLES)
    view, path = store.fields["frames"].view(2), store.paths[0]
    assert np.shares_memory(view, store.fields["frames"].memmap())
    del store
    gc.collect()
    os.remove(path)
    same(view, SAMPLES[2]["frames"])
    with pytest.raises(ValueError):
        view[0] = 0
    with pytest.raises(ValueError):
        view.setflags(write=True)


def test_tiled_fields_have_no_view_and_subsets_no_memmap(stored, store):
    tiled = stored(SAMPLES, tile="on").fields["frames"]
    for act in (lambda: tiled.view(0), tiled.memmap):
        with pytest.raises(ValueError, match="tiled"):
            act()
    with pytest.raises(ValueError):
        store.split("val").fields["frames"].memmap()


def test_numpy_maps_the_frames_with_what_info_prints(store, command):
    expected = np.concatenate([sample["frames"] for sample in SAMPLES])
    fields = json.loads(command("info", "--json", store.paths[0]).stdout)["fields"]
    (entry,) = (field for field in fields if field["name"] == "frames")
    same(
        np.memmap(store.paths[0], entry["dtype"], "r", entry["offset"], tuple(entry["array_shape"])), expected
    )
    same(store.fields["frames"].memmap(), expected)
    assert not store.fields["frames"].memmap().flags.writeable


def test_grey_images_have_one_channel(stored):
    grey = pixels((7, 9))
    same(stored([{"image": grey}])[0]["image"], grey[..., None])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16"])
def test_mean_and_std_are_the_subsets_in_normalizes_units(stored, dtype):
    samples = pairs([(n + 2, 5, 7) for n in range(6)], dtype=dtype)
    store = stored([{**sample, "split": split} for sample, split in zip(samples, SPLITS, strict=True)])
    for subset in (store, store.split("train"), store.select([1, 4, 4])):
        values = np.concatenate([sample["frames"].reshape(-1, 3) for sample in subset]).astype(np.float64)
        values /= 1 if dtype == "float16" else np.iinfo(dtype).max
        field = subset.fields["frames"]
        np.testing.assert_allclose([field.mean, field.std], [values.mean(0), values.std(0)], rtol=1e-5)


def test_several_stores_read_as_one(stored):
    names = {"label": ["cat", "dog", "emu"], "split": ["Val", "test", "train"]}
    parts = [stored(part, names=names).paths[0] for part in (SAMPLES[:2], SAMPLES[2:])]
    joined, whole = rs.open([parts[0], Path(parts[1])]), stored(SAMPLES, names=names)
    assert joined.split("train").keys() == ["a", "b", "ü/c"]
    same(joined["d"]["frames"], SAMPLES[4]["frames"])
    np.testing.assert_allclose(joined.fields["frames"].mean, whole.fields["frames"].mean)
    options = {"shuffle": True, "clip": rs.Clip(2), "crop": rs.ForegroundCrop(4)}
    same_batches(rs.Loader(joined, 4, **options), rs.Loader(whole, 4, **options))


def test_stores_with_other_fields_or_categories_do_not_join(stored):
    first = stored([{"label": "cat"}]).paths[0]
    for sample in ({"label": "dog"}, {"label": "cat", "more": 1}):
        other = stored([sample]).paths[0]
        with pytest.raises((ValueError, rs.Error), match=Path(other).name):
            rs.open([first, other])


def test_a_pickle_holds_no_data_and_notices_a_rebuilt_store(stored):
    store = stored(SAMPLES)
    for subset in (store, store.split("train"), store[1:3], store.select([])):
        pickled = pickle.dumps(subset)
        assert len(pickled) < 600
        assert pickle.loads(pickled).keys() == subset.keys()
    same(pickle.loads(pickle.dumps(store.fields["mask"]))[1], SAMPLES[1]["mask"])
    write(store.paths[0], SAMPLES[:5], overwrite=True)
    assert column(rs.Loader(store, 4), "number") == list(range(6))
    with pytest.raises(rs.Error, match="rebuilt"):
        pickle.loads(pickled)


def test_files_that_are_no_whole_store_are_named(store, tmp_path):
    content = Path(store.paths[0]).read_bytes()
    for name, data in {
        "empty": b"",
        "text": b"words " * 999,
        "cut": content[:-1],
        "head": content[:50],
    }.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(rs.FormatError, match=name):
            rs.open(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="absent"):
        rs.open(tmp_path / "absent")
    assert issubclass(rs.FormatError, rs.Error) and issubclass(rs.CorruptError, rs.Error)


def test_a_flipped_byte_names_the_file_and_the_sample(stored):
    images = [pixels((80, 80, 3), seed) for seed in range(3)]
    store = stored([{"image": image, "key": f"photo{n}"} for n, image in enumerate(images)])
    damage(store.paths[0], images[1])
    field = store.fields["image"]
    for act in (lambda: store[1], lambda: field[1, 40], lambda: field.view(1), lambda: store.batch([0, 1])):
        with pytest.raises(rs.CorruptError, match=r"stored0\.reel.*photo1|photo1.*stored0\.reel"):
            act()
    same(field[2], images[2])
