"""`sample_points` and `ForegroundCrop`, against `np.argwhere`."""

from pathlib import Path

import numpy as np
import pytest
from loading import check_cuts, check_frequencies, column, pixels

import reelstore as rs

either_layout = pytest.mark.parametrize("tile", ["on", "off"])


def marked(shape, *places, value=1):
    mask = np.zeros(shape, np.uint8)
    for place in places:
        mask[place] = value
    return mask


def with_images(masks):
    return [
        {"frames" if mask.ndim == 3 else "image": pixels((*mask.shape, 3)), "mask": mask} for mask in masks
    ]


def check_positive(batches):
    assert all(mask.any() for batch in batches for mask in batch["mask"])


@either_layout
@pytest.mark.parametrize("size", [1, 64, (33, 70), (150, 300)])
def test_every_crop_holds_a_positive_pixel_and_equals_its_source(stored, tile, size):
    shape = (131, 197)
    corners = [marked(shape, (y, x)) for y in (0, -1) for x in (0, -1)]
    lines = [marked(shape, np.s_[64]), marked(shape, np.s_[:, 127]), np.eye(*shape, dtype=np.uint8)]
    dense = [(pixels(shape, dtype="float64") < density).astype(np.uint8) for density in (1e-3, 0.1, 0.9)]
    samples = with_images([*corners, *lines, *dense, marked((1, 1), (0, 0)), marked((5000, 1), (4999, 0))])
    options = {"crop": rs.ForegroundCrop(size), "hflip": 0.5, "vflip": 0.5, "repeat": 5}
    batches = list(rs.Loader(stored(samples, tile=tile), 7, True, **options))
    check_positive(batches)
    check_cuts(batches, samples)


def test_one_pixel_in_a_hundred_million_is_found_by_reading_little(stored):
    store = stored([{"mask": marked((10_001, 10_003), (7777, 10_002))}])
    assert store.fields["mask"].tiled
    assert store.fields["mask"].sample_points(0, 3).tolist() == [[7777, 10_002]] * 3
    check_positive(rs.Loader(store, 10, repeat=50, crop=rs.ForegroundCrop(256)))
    Path(store.paths[0]).unlink()


def blobs(side):
    y, x = np.ogrid[:side, :side]
    return ((np.sin(y / 90) * np.cos(x / 130) > 0.6) * (1 + x * 3 // side)).astype(np.uint8)


def test_the_index_is_under_a_hundredth_of_a_mask(stored):
    mask = blobs(2048)
    indexed, plain = (stored([{"x": mask}], roles={"x": role}, tile="on") for role in ("mask", "tensor"))
    sizes = [Path(store.paths[0]).stat().st_size for store in (indexed, plain)]
    assert 0 < sizes[0] - sizes[1] < mask.nbytes / 100


def test_a_cold_crop_reads_under_twice_what_it_returns(stored):
    store = stored(with_images([blobs(1500)]), tile="on")
    loader = rs.Loader(store, 8, repeat=64, crop=rs.ForegroundCrop(256), cache_bytes=0)
    returned = sum(batch["image"].nbytes + batch["mask"].nbytes for batch in loader)
    assert returned <= loader.stats()["direct_bytes"] < 2 * returned


def scattered(shape, dtype="uint8"):
    """Classes 1 to 3 in very unequal numbers, some alone in their blocks and some in a clump; and 9."""
    chance = pixels(shape, dtype="float64")
    mask = np.select([chance < 0.0004, chance < 0.002, chance < 0.003], [1, 2, 9]).astype(dtype)
    mask[..., 60:68, -6:] = 3
    return mask


@either_layout
@pytest.mark.parametrize(
    ("shape", "dtype"), [((131, 197), "uint8"), ((3, 70, 131), "int32"), ((99, 99), "float32")]
)
@pytest.mark.parametrize("values", [None, [1, 3], [9]])
def test_points_are_uniform_over_the_chosen_values(stored, tile, shape, dtype, values):
    mask = scattered(shape, dtype)
    field = stored([{"mask": mask}], tile=tile, ignore=9).fields["mask"]
    points = field.sample_points(0, n=8000, seed=1, values=values)
    assert (points.shape, points.dtype) == ((8000, len(shape)), np.int64)
    check_frequencies(np.ravel_multi_index(points.T, shape), np.isin(mask, values or [1, 2, 3]))


def test_points_follow_the_seed_and_never_lie_in_a_tiles_padding(stored):
    mask = marked((65, 3), np.s_[:60])
    field = stored([{"mask": mask}, {"mask": mask * 0}], tile="on").fields["mask"]
    first, again, other = (field.sample_points(0, 50, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    check_frequencies(np.ravel_multi_index(field.sample_points(0, 999, 0, [0]).T, mask.shape), mask == 0)
    assert field.sample_points(0, 0).shape == (0, 2)
    with pytest.raises(ValueError, match="no pixel"):
        field.sample_points(1)


def test_a_mask_of_very_many_values_is_sampled_without_an_index(stored):
    depth = pixels((30, 40), dtype="uint16") * (pixels((30, 40), top=1))
    points = stored([{"mask": depth}]).fields["mask"].sample_points(0, 8000, seed=0)
    check_frequencies(np.ravel_multi_index(points.T, depth.shape), depth > 0)


def draws(store, crop, count=6000, **options):
    (batch,) = rs.Loader(store, count, repeat=count, crop=crop, **options)
    return batch


@either_layout
@pytest.mark.parametrize("balance", [False, True])
def test_crops_choose_their_pixel_uniformly_or_its_class_first(stored, tile, balance):
    mask = scattered((131, 197))
    batch = draws(stored([{"mask": mask}], tile=tile), rs.ForegroundCrop(1, balance=balance), ignore=9)
    weights = np.isin(mask, [1, 2, 3]) / (np.bincount(mask.ravel())[mask] if balance else 1)
    check_frequencies(np.ravel_multi_index(batch["_box"].T[:2], mask.shape), weights)


def test_the_pixel_lies_anywhere_in_the_crop_with_probability_p(stored):
    store = stored([{"mask": marked((20, 20), (10, 9))}])
    holds = marked((17, 16), np.s_[7:11, 5:10])
    for p in (1, 0.3, 0):
        boxes = draws(store, rs.ForegroundCrop((4, 5), p=p))["_box"]
        weights = p * holds / holds.sum() + (1 - p) / holds.size
        check_frequencies(np.ravel_multi_index(boxes.T[:2], holds.shape), weights)


@either_layout
@pytest.mark.parametrize("clip", [rs.Clip(1), rs.Clip(4), rs.Clip(3, step=3), rs.Clip(8, step=2)], ids=str)
@pytest.mark.parametrize("size", [5, None])
def test_the_clip_holds_the_chosen_frame(stored, tile, clip, size):
    samples = with_images([marked((11, 9, 70), (frame, frame % 9, 69 - frame)) for frame in range(11)])
    batches = list(
        rs.Loader(stored(samples, tile=tile), 11, repeat=6, clip=clip, crop=rs.ForegroundCrop(size))
    )
    assert batches[0]["mask"].shape == (11, clip.frames, size or 9, size or 70)
    check_positive(batches)
    check_cuts(batches, samples)


def test_a_sample_without_foreground_gets_a_plain_random_crop_and_is_counted(stored):
    store = stored([{"mask": marked((6, 6), (0, 0))}, {"mask": marked((6, 6))}])
    loader = rs.Loader(store, 100, repeat=500, crop=rs.ForegroundCrop(4))
    boxes = np.array(column(loader, "_box"))
    assert not boxes[::2, :2].any()
    check_frequencies(boxes[1::2, 0] * 3 + boxes[1::2, 1], np.ones(9))
    assert loader.stats()["without_foreground"] == 500
    for subset, values in [(store[1:], None), (store, [2])]:
        with pytest.raises(ValueError, match="foreground"):
            rs.Loader(subset, crop=rs.ForegroundCrop(4, values=values))


def test_the_mask_need_not_be_in_the_batch(stored):
    store = stored(
        [{"image": pixels((9, 9, 3)), "roi": marked((9, 9), (8, 0))}], roles={"image": "image", "roi": "mask"}
    )
    assert draws(store, rs.ForegroundCrop(2, mask="roi"), 1, fields=["image"])["_box"].tolist() == [
        [7, 0, 2, 2]
    ]


def test_255_beside_other_labels_has_to_be_explained(stored):
    def found(store, values=None, **options):
        return set(draws(store, rs.ForegroundCrop(1, values=values), 60, **options)["mask"].ravel().tolist())

    mixed = [{"mask": np.array([[0, 1, 255]], np.uint8)}]
    assert found(stored([{"mask": np.array([[0, 255]], np.uint8)}])) == {255}
    assert found(stored(mixed, ignore=255)) == found(stored(mixed), ignore=255) == {1}
    assert found(stored(mixed), values=[1, 255]) == {1, 255}
    with pytest.raises(ValueError, match=r"Loader\(ignore="):
        found(stored(mixed))


def test_a_store_built_with_no_ignore_value_says_that_255_is_an_object(build):
    from PIL import Image

    Image.fromarray(np.array([[0, 1, 255]], np.uint8)).save("a.png")
    store = build("--mask", "mask={name}.png", "--ignore", "none")
    assert set(draws(store, rs.ForegroundCrop(1), 60)["mask"].ravel().tolist()) == {1, 255}
