"""A batch's pixels, against numpy, Pillow and torchvision on the reported box."""

import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from loading import check_cuts, cut, padded, pairs, pixels, run_python, same_batches, write
from PIL import Image

import reelstore as rs

MEAN, STD = [0.485, 0.456, 0.406, 0.5], [0.229, 0.224, 0.225, 0.3]
FLIPS = {"hflip": 0.5, "vflip": 0.5}
SIZES = [(37, 53), (64, 64), (131, 70), (9, 150), (20, 20), (1, 1)]


def as_stored(array, axes):
    order = axes[-array.ndim :] if axes != "CTHW" or array.ndim == 4 else "CHW"
    return array.transpose([order.index(axis) for axis in "THWC"[-array.ndim :]])


def pillow_resize(image, size):
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(image, -1, 0)]
    return np.stack([plane.resize(size[::-1], Image.Resampling.BILINEAR) for plane in planes], -1)


def check_forms(folder, source, channels):
    """Crop, flip, normalisation, dtype and axes at widths around every vector's size."""
    samples = pairs([(3, 6, 135)] * 4, channels, source)
    store = write(folder / f"{source}{channels}.reel", samples)
    white = 1 if source.startswith("float") else np.iinfo(source).max
    forms = itertools.product([None, "float16", "float32"], [False, True], ["THWC", "TCHW", "CTHW"])
    for (dtype, normalized, axes), width in itertools.product(forms, [1, 7, 17, 33, 64, 129, 140]):
        mean, std = (MEAN[:channels], STD[:channels]) if normalized else (0, 1)
        form = {"dtype": dtype, "normalize": (mean, std) if normalized else None, "axes": axes}
        cuts = {"clip": rs.Clip(2), "crop": rs.RandomCrop((5, width)), **FLIPS}
        (batch,) = rs.Loader(store, 4, True, seed=width, fields=["frames"], threads=1, **cuts, **form)
        result = np.dtype(dtype or ("float32" if normalized and white > 1 else source))
        assert batch["frames"].dtype == result and batch["frames"].flags.c_contiguous
        for item, index in enumerate(batch["_index"]):
            actual = as_stored(batch["frames"][item], axes)
            expected = cut(samples[index]["frames"], batch, item, sequence=True).astype(np.float64)
            expected = (expected / white - mean) / std if result.kind == "f" else expected
            rounding = np.finfo(result).eps * 0.51 if result.kind == "f" else 0
            expected = padded(expected, (2, 5, width, channels))
            assert np.allclose(actual, expected, rounding, 2e-6), (source, channels, form, width)


def check_resizes(folder, channels):
    samples = pairs(SIZES, channels)
    store = write(folder / f"resized{channels}.reel", samples)
    for size, dtype, axes in itertools.product(
        [(7, 5), (33, 65), (64, 17)], [None, "float16"], ["HWC", "CHW"]
    ):
        crop = rs.RandomResizedCrop(size)
        (batch,) = rs.Loader(store, 6, crop=crop, dtype=dtype, axes=axes, seed=size[0], **FLIPS)
        for item, sample in enumerate(samples):
            expected = cut(sample["image"], batch, item, resize=partial(pillow_resize, size=size))
            actual = as_stored(batch["image"][item], axes).astype(np.float64) * (255 if dtype else 1)
            assert np.abs(actual - expected).max() <= 1.2, (channels, size, dtype, axes, item)


def check_large_batches(folder, channels):
    """Batches of more than 8 MB are written around the processor's caches, where their rows are aligned."""
    samples = pairs([(2, 131, 227)] * 3, channels)
    store = write(folder / f"large{channels}.reel", samples)
    cuts = [{}, *({"crop": rs.RandomCrop((128, width)), **FLIPS} for width in (224, 221, 256))]
    for options, dtype, axes in itertools.product(cuts, ["uint8", "float16", "float32"], ["THWC", "CTHW"]):
        count = 170 // channels // np.dtype(dtype).itemsize + 1
        form = {"fields": ["frames"], "dtype": dtype, "axes": axes}
        batch = next(iter(rs.Loader(store, count, True, repeat=-(-count // 3), **form, **options)))
        assert batch["frames"].nbytes > 8 << 20
        values = (np.arange(256) / (1 if dtype == "uint8" else 255)).astype(dtype)
        for item in (0, 1, count // 2, count - 1):
            actual = as_stored(batch["frames"][item], axes)
            expected = values[cut(samples[batch["_index"][item]]["frames"], batch, item, sequence=True)]
            assert np.abs(actual - padded(expected, actual.shape)).max() < 1e-6, (channels, form, options)


def check_strong_resizes(folder):
    """An output pixel that rests on hundreds of source pixels, and the other way round."""
    image = np.sort(pixels((700, 900, 3)), axis=1)
    store = write(folder / "strong.reel", [{"image": image}, {"image": image[:3, ::300]}])
    for size in [(3, 5), (300, 4), (2, 1000)]:
        (batch,) = rs.Loader(store, 2, crop=rs.Resize(size))
        for actual, sample in zip(batch["image"], store, strict=True):
            assert np.abs(actual.astype(int) - pillow_resize(sample["image"], size)).max() <= 2, size


def check_points(folder):
    mask = (pixels((70, 131), top=200) == 0).astype(np.uint8)
    points = write(folder / "points.reel", [{"mask": mask}]).fields["mask"].sample_points(0, 2000, seed=0)
    assert np.unique(points, axis=0).tolist() == np.argwhere(mask).tolist()


@pytest.mark.parametrize("level", ["avx512", "avx2", "sse4.2", "sse2"])
def test_every_simd_level_matches_numpy_and_pillow(level):
    run_python(__file__, REELSTORE_SIMD=level)


@pytest.mark.parametrize(
    ("source", "channels"), [("uint8", 2), ("uint8", 4), ("uint16", 1), ("float16", 3), ("float32", 3)]
)
def test_other_sources_match_numpy(tmp_path, source, channels):
    check_forms(tmp_path, source, channels)


@pytest.mark.parametrize("tile", ["on", "off"])
@pytest.mark.parametrize(
    "crop",
    [None, rs.RandomCrop((30, 66)), rs.CenterCrop(21), rs.GridCrop(48), rs.ForegroundCrop(25)],
    ids=str,
)
def test_images_and_masks_share_one_draw_and_are_padded_at_the_far_edges(stored, crop, tile):
    stills, videos = pairs(SIZES), pairs([(n + 1, *size) for n, size in enumerate(SIZES)])
    check_cuts(rs.Loader(stored(stills, tile=tile), 4, True, crop=crop, repeat=3, **FLIPS), stills)
    store = stored(videos, tile=tile, ignore=255)
    for clip in (None, rs.Clip(3, step=2)):
        check_cuts(rs.Loader(store, 4, True, clip=clip, crop=crop, **FLIPS), videos, ignore=255)


def test_a_still_mask_goes_with_every_frame_of_a_clip(stored):
    samples = [{"frames": pixels((6, 20, 30, 3), n), "mask": pixels((20, 30), n, top=3)} for n in range(4)]
    for crop in (rs.RandomCrop(9), rs.ForegroundCrop(9)):
        check_cuts(rs.Loader(stored(samples), 2, True, clip=rs.Clip(3), crop=crop, **FLIPS), samples)


def torchvision_resize(picture, size, mode="bilinear"):
    import torch
    from torchvision.transforms.v2 import InterpolationMode, functional

    planes = torch.from_numpy(np.atleast_3d(picture).transpose(2, 0, 1).copy())
    resized = (
        functional.resize(planes, size, InterpolationMode(mode), antialias=True).permute(1, 2, 0).numpy()
    )
    return resized if picture.ndim == 3 else resized[..., 0]


@pytest.mark.parametrize("tile", ["on", "off"])
@pytest.mark.parametrize("source", ["uint8", "uint16", "float32"])
def test_a_resized_crop_is_within_two_levels_of_torchvision(stored, source, tile):
    samples, size = pairs(SIZES, dtype=source), (24, 31)
    white = 1 if source == "float32" else np.iinfo(source).max
    form = {"dtype": "float32", "normalize": (MEAN[:3], STD[:3])}
    store = stored(samples, tile=tile)
    for batch in rs.Loader(store, 6, repeat=4, crop=rs.RandomResizedCrop(size), **FLIPS, **form):
        for item, sample in enumerate(samples):
            image = (sample["image"] / white).astype(np.float32)
            expected = cut(image, batch, item, resize=partial(torchvision_resize, size=size))
            assert np.abs(batch["image"][item] * STD[:3] + MEAN[:3] - expected).max() <= 2 / 255


@pytest.mark.parametrize("size", [16, 45, (23, 40)])
@pytest.mark.parametrize("crop", [None, rs.CenterCrop(15), rs.RandomCrop((12, 20)), rs.GridCrop(14)], ids=str)
def test_a_crop_after_a_resize_reports_its_box_in_the_resized_picture(stored, size, crop):
    samples = pairs(SIZES[:5])
    resized = [torchvision_resize(sample["image"], size) for sample in samples]
    steps = [rs.Resize(size), crop] if crop else rs.Resize(size)
    for batch in rs.Loader(stored(samples), 5, crop=steps, **FLIPS):
        for item, index in enumerate(batch["_index"]):
            actual = batch["image"][item].astype(int)
            assert np.abs(actual - padded(cut(resized[index], batch, item), actual.shape)).max() <= 2
            assert crop or batch["_box"][item].tolist() == [0, 0, *resized[index].shape[:2]]


def test_a_centre_crop_lies_where_torchvision_puts_it(stored):
    import torch
    from torchvision.transforms.v2.functional import center_crop

    samples = pairs([(10 + n, 17 - n) for n in range(8)])
    (batch,) = rs.Loader(stored(samples), 8, crop=rs.CenterCrop(9))
    for mask, sample in zip(batch["mask"], samples, strict=True):
        np.testing.assert_array_equal(mask, center_crop(torch.from_numpy(sample["mask"]), [9, 9]))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
def test_a_resized_mask_takes_the_nearest_pixel(stored, dtype):
    masks = [(pixels(size, top=3) * 60).astype(dtype) for size in SIZES]
    store = stored([{"mask": mask} for mask in masks])

    def nearest(mask):
        return np.array(Image.fromarray(mask).resize((40, 29), Image.Resampling.NEAREST))

    for crop in (rs.RandomResizedCrop((29, 40)), rs.Resize((29, 40))):
        (batch,) = rs.Loader(store, 6, crop=crop, **FLIPS)
        for item, mask in enumerate(masks):
            if isinstance(crop, rs.Resize):
                expected = cut(nearest(mask), batch, item)
            else:
                expected = cut(mask, batch, item, resize=nearest)
            np.testing.assert_array_equal(batch["mask"][item], expected, strict=True)


def test_dtype_and_normalize_touch_only_images_unless_a_dict_names_fields(stored):
    mask = np.array([[0, 1, 2, 255]], np.uint8)
    sample = {"image": pixels((1, 4, 3)), "depth": pixels((1, 4, 1), 1), "mask": mask, "points": mask}
    store = stored([sample], roles={"image": "image", "depth": "image", "mask": "mask"}, ignore=255)

    def load(**options):
        return next(iter(rs.Loader(store, **options)))

    batch = load(dtype=np.float32, axes="CHW")
    np.testing.assert_allclose(batch["depth"][0], sample["depth"].transpose(2, 0, 1) / 255, rtol=1e-6)
    for name in ("mask", "points"):
        np.testing.assert_array_equal(batch[name][0], mask, strict=True)
    batch = load(dtype={"image": "float16", "mask": "int64"}, normalize={"image": (0.5, 0.5)})
    np.testing.assert_allclose(batch["image"][0], sample["image"] / 127.5 - 1, atol=1e-3)
    np.testing.assert_array_equal(batch["depth"][0], sample["depth"], strict=True)
    np.testing.assert_array_equal(batch["mask"][0], mask.astype(np.int64), strict=True)
    assert load(dtype={"mask": "float32"})["mask"].tolist() == [[[0, 1, 2, 255]]]
    assert load(dtype={"mask": "bool"})["mask"].tolist() == [[[False, True, True, False]]]
    assert load(dtype={"mask": "bool"}, ignore=2)["mask"].tolist() == [[[False, True, False, True]]]
    assert load(crop=rs.CenterCrop((1, 5)), ignore=7)["mask"].tolist() == [[[0, 1, 2, 255, 7]]]
    batch = load(crop=rs.CenterCrop((1, 5)), dtype={"mask": "int64"}, ignore=-100)
    assert batch["mask"][0, 0, 4] == -100


def test_padding_is_zero_after_normalising_and_shapes_are_in_stored_order(stored):
    samples = pairs([(2, 5, 7), (4, 6, 3)])
    (batch,) = rs.Loader(stored(samples), 2, normalize=(0.5, 0.25), axes="CTHW")
    assert batch["frames_shape"].tolist() == [[2, 5, 7, 3], [4, 6, 3, 3]]
    for actual, sample in zip(batch["frames"], samples, strict=True):
        expected = padded((sample["frames"] / 255 - 0.5) / 0.25, (4, 6, 7, 3))
        np.testing.assert_allclose(actual, expected.transpose(3, 0, 1, 2), atol=1e-6)


@pytest.mark.parametrize("tile", ["on", "off"])
def test_batches_are_the_same_at_any_thread_count_and_cache_budget(stored, tile):
    samples = pairs([(3 + n % 4, 90, 131) for n in range(24)])
    store = stored(samples, tile=tile)
    size = Path(store.paths[0]).stat().st_size
    for cuts in ({}, {"clip": rs.Clip(3, step=2), "crop": rs.RandomResizedCrop(40), **FLIPS}):
        make = partial(rs.Loader, store, 7, True, **cuts)
        expected = list(make(threads=1))
        for threads, share in itertools.product([2, 5], [0, 0.5, 2]):
            loader = make(threads=threads, cache_bytes=share * size)
            same_batches(loader, expected)
            stats = loader.stats()
            assert stats["cached_fraction"] == pytest.approx(min(share, 1), abs=0.05)
            assert (stats["direct_bytes"] > 0) == (share < 1)


@pytest.mark.parametrize("threads", [1, 2, 6])
@pytest.mark.parametrize("cache_bytes", [None, 0])
def test_many_small_batches_come_in_order_however_the_loop_keeps_pace(stored, threads, cache_bytes):
    rows = pixels((3000, 50), dtype="float16")
    store = stored([{"row": row, "number": number} for number, row in enumerate(rows)])
    order = next(iter(rs.Loader(store, 3000, True)))["number"]
    batches = []
    for batch in rs.Loader(store, 3, True, threads=threads, cache_bytes=cache_bytes):
        batches.append(batch)
        if len(batches) % 97 == 0:
            time.sleep(0.003)
    np.testing.assert_array_equal(np.concatenate([batch["row"] for batch in batches]), rows[order])


def test_a_batch_that_is_kept_never_changes(stored):
    samples = pairs([(64, 64)] * 40)
    loader = rs.Loader(stored(samples), 4, True, crop=rs.RandomCrop(50), threads=3)
    kept, rows = [], []
    for number, batch in enumerate(itertools.chain(loader, loader, loader)):
        if number % 3 == 0:
            kept.append(batch)
        elif number % 3 == 1:
            rows.append((batch["image"][2, 5:], batch["image"][2, 5:].copy()))
        else:
            batch["image"][...] = 0
    del loader
    check_cuts(kept, samples)
    assert all(np.array_equal(view, copy) for view, copy in rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for channels in (1, 3):
            check_forms(Path(name), "uint8", channels)
            check_resizes(Path(name), channels)
            check_large_batches(Path(name), channels)
        check_strong_resizes(Path(name))
        check_forms(Path(name), "float16", 1)
        check_resizes(Path(name), 4)
        check_points(Path(name))
