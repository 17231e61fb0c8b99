"""What newcomers get wrong first is answered with what to do instead."""

import warnings

import numpy as np
import pytest
from building import noise, picture
from PIL import Image

import reelstore as rs


@pytest.fixture
def store(stored):
    return stored([{"key": "a", "split": "train", "image": noise(8, 8, 3)}], roles={"image": "image"})


@pytest.mark.parametrize(
    ("index", "error", "advice"),
    [("train", KeyError, r"\.split\("), ("image", KeyError, r"\.fields\["), ([0, 0], TypeError, "select")],
)
def test_indexing_a_store_with_something_else_names_the_call_that_takes_it(store, index, error, advice):
    with pytest.raises(error, match=advice):
        store[index]


def test_a_loader_points_to_the_store_of_a_cache(tmp_path):
    with pytest.raises(TypeError, match=r"pass its \.store"):
        rs.Loader(rs.cache([1, 2], tmp_path / "cache.reel", workers=0))


def test_means_in_bytes_are_warned_of_unless_the_image_holds_floats(store, stored):
    with pytest.warns(UserWarning, match="divide mean and std by 255"):
        rs.Loader(store, normalize=([124, 116, 104], [58, 57, 57]))
    with pytest.warns(UserWarning, match="divide mean and std by 255"):
        store.batch([0], normalize=(124, 58))
    floats = stored([{"image": np.ones((8, 8), np.float32)}], roles={"image": "image"})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rs.Loader(store, normalize=(0.5, 0.25))
        rs.Loader(floats, fields=["image", "key"], normalize=(40, 400))


@pytest.mark.parametrize("mask", [noise(20, 30, 3), noise(20, 30, 1), Image.fromarray(noise(4, 4, 3))])
def test_a_mask_with_channels_is_not_taken_for_frames(stored, mask):
    with pytest.raises(ValueError, match="ends in channels"):
        stored([{"mask": mask}], roles={"mask": "mask"})


def test_narrow_frames_of_masks_are_stored_once_their_axes_are_named(stored):
    store = stored([{"mask": noise(20, 30, 3)}], roles={"mask": "mask"}, axes={"mask": "THW"})
    np.testing.assert_array_equal(store[0]["mask"], noise(20, 30, 3))


def test_a_folder_in_the_place_of_a_pattern_is_named_as_one(build):
    picture("images/a.jpg")
    assert "images/{id}.*" in build.refused("--image", "image=images")
