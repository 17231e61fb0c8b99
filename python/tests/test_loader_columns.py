"""Numbers, text, tensors and absent fields in batches."""

import numpy as np
import pytest
from building import same
from loading import check_cuts, column, padded, pairs, pixels

import reelstore as rs


def test_integers_and_ids_are_int64_and_text_is_a_list(stored):
    samples = [
        {
            "key": key,
            "age": np.uint8(age),
            "size": np.float32(age / 2),
            "label": key,
            "ill": age > 8,
            "note": key,
        }
        for key, age in [("b", 200), ("a", 7)]
    ]
    store = stored(samples)
    (batch,) = rs.Loader(store, 2)
    assert (batch.pop("key"), batch.pop("note")) == (["b", "a"], ["b", "a"])
    assert {name: (str(value.dtype), value.tolist()) for name, value in batch.items()} == {
        "age": ("int64", [200, 7]),
        "size": ("float32", [100, 3.5]),
        "label": ("int64", [1, 0]),
        "ill": ("bool", [True, False]),
        "_index": ("int64", [0, 1]),
    }
    (batch,) = rs.Loader(store, 2, fields=["age"], dtype={"age": "float32"})
    assert list(batch) == ["age", "_index"]
    same(batch["age"], np.array([200, 7], np.float32))
    assert list(next(iter(rs.Loader(store, fields=["label", "key"])))) == ["label", "key", "_index"]


def test_gaps_have_the_same_form_in_every_batch(stored):
    store = stored([{"n": 0, "age": 30, "label": "cat", "note": "fine"}, {"n": 1}])
    full, gaps = rs.Loader(store)
    assert (full["age"].dtype, gaps["age"].dtype) == (np.float64, np.float64)
    assert full["age"] == 30 and np.isnan(gaps["age"])
    assert (column([full, gaps], "label"), full["note"] + gaps["note"]) == ([0, -1], ["fine", ""])
    assert next(iter(rs.Loader(store[:1])))["age"].dtype == np.int64


def test_a_field_that_a_whole_split_lacks_is_left_out_and_a_gap_in_an_array_raises(stored):
    train, test = pairs([(8, 9)] * 2)
    del test["mask"]
    store = stored([{**train, "split": "train", "label": "cat"}, {**test, "split": "test"}])
    batches = list(rs.Loader(store.split("test"), crop=rs.RandomCrop(4), dtype={"mask": "int64"}))
    assert not {"mask", "label"} & batches[0].keys()
    check_cuts(batches, [test])
    for act in (lambda: rs.Loader(store), lambda: store.batch([1])):
        with pytest.raises(ValueError, match="mask"):
            act()
    assert len(list(rs.Loader(store, fields=["image"]))) == 2


def test_tensors_are_padded_on_every_axis_and_never_cut(stored):
    arrays = [pixels(shape, dtype="float32") for shape in [(3, 2, 4), (0, 2, 1), (5, 1, 2)]]
    samples = [{**pair, "points": array} for pair, array in zip(pairs([(4, 6, 6)] * 3), arrays, strict=True)]
    (batch,) = rs.Loader(stored(samples), 3, clip=rs.Clip(2), crop=rs.RandomCrop(2), hflip=1, dtype="float16")
    same(batch["points"], np.stack([padded(array, (5, 2, 4)) for array in arrays]))
    assert batch["points_length"].tolist() == [3, 0, 5]
    assert batch["points_shape"].tolist() == [list(array.shape) for array in arrays]


def test_a_dtype_that_would_change_a_label_is_refused(stored):
    store = stored([{"mask": np.array([[0, 300]], np.uint16), "score": 0.5}])
    for dtype in ({"mask": "uint8"}, {"score": "int64"}):
        with pytest.raises(ValueError, match="cannot hold"):
            rs.Loader(store, dtype=dtype)
