"""Where clips, crops and flips fall."""

import itertools

import numpy as np
import pytest
from loading import check_cuts, check_frequencies, column, pairs
from scipy import stats

import reelstore as rs


@pytest.mark.parametrize(
    ("length", "clip", "expected"),
    [
        (10, rs.Clip(4), [[3, 4, 5, 6]]),
        (11, rs.Clip(3, step=2, mode="center"), [[3, 5, 7]]),
        (3, rs.Clip(5), [[0, 1, 2, 2, 2]]),
        (4, rs.Clip(4, step=2, mode="random"), [[0, 2, 3, 3]]),
        (1, rs.Clip(2), [[0, 0]]),
        (13, rs.Clip(4, mode="spread"), [[0, 4, 8, 12]]),
        (10, rs.Clip(4, mode="all"), [[0, 1, 2, 3], [4, 5, 6, 7], [6, 7, 8, 9]]),
        (8, rs.Clip(2, step=3, mode="all", hop=2), [[0, 3], [2, 5], [4, 7]]),
        (2, rs.Clip(3, mode="all"), [[0, 1, 1]]),
    ],
)
def test_clips_take_the_frames_of_their_mode(stored, length, clip, expected):
    samples = pairs([(length, 3, 4)])
    loader = rs.Loader(stored(samples), clip=clip)
    assert (column(loader, "_frames"), len(loader)) == (expected, len(expected))
    check_cuts(loader, samples)


def test_a_spread_clip_is_evenly_spaced_over_any_length(stored):
    samples = pairs([(length, 2, 2) for length in range(7, 40)])
    (batch,) = rs.Loader(stored(samples), 40, clip=rs.Clip(7, mode="spread"))
    check_cuts([batch], samples)
    assert np.abs(batch["_frames"] - np.linspace(0, np.arange(6, 39), 7, axis=1)).max() <= 0.5


def test_shuffled_clips_crops_and_flips_are_uniform_and_independent(stored):
    cuts = {"clip": rs.Clip(3, step=2), "crop": rs.RandomCrop((2, 3)), "hflip": 0.5, "vflip": 0.2}
    (batch,) = rs.Loader(stored(pairs([(8, 4, 7)])), 12_000, True, repeat=12_000, fields=["mask"], **cuts)
    draws = (batch["_frames"][:, 0], *batch["_box"].T[:2], *batch["_flip"].T.astype(int))
    weights = np.ones((4, 3, 5, 2, 2)) * [0.8, 0.2]
    check_frequencies(np.ravel_multi_index(draws, weights.shape), weights)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((60, 80), {}),
        ((20, 150), {"scale": (0.3, 1.0)}),
        ((90, 40), {"scale": (0.1, 0.5), "ratio": (0.5, 3.0)}),
    ],
)
def test_resized_crops_are_drawn_as_torchvision_draws_them(stored, size, options):
    import torch
    from torchvision.transforms import RandomResizedCrop

    crop, picture = rs.RandomResizedCrop(1, **options), torch.empty(1, *size)
    (batch,) = rs.Loader(stored(pairs([size])), 2000, repeat=2000, crop=crop, fields=["mask"])
    torch.manual_seed(0)
    expected = np.array([RandomResizedCrop.get_params(picture, crop.scale, crop.ratio) for _ in range(2000)])

    def measures(boxes):
        y, x, height, width = boxes.T
        return y, x, height, width, height * width, height / width

    for ours, theirs in zip(measures(batch["_box"]), measures(expected), strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("tile", ["on", "off"])
@pytest.mark.parametrize(
    "crop", [rs.GridCrop(32), rs.GridCrop((40, 24), hop=(25, 24)), rs.GridCrop(50, hop=7)]
)
def test_a_grids_boxes_stitch_the_whole_picture(stored, crop, tile):
    samples = pairs([(64, 96), (65, 131), (10, 70)])
    canvases = [np.full(sample["image"].shape, -1) for sample in samples]
    for batch in rs.Loader(stored(samples, tile=tile), 5, True, crop=crop):
        for image, index, (y, x, h, w) in zip(batch["image"], batch["_index"], batch["_box"], strict=True):
            canvases[index][y : y + h, x : x + w] = image[:h, :w]
    for canvas, sample in zip(canvases, samples, strict=True):
        np.testing.assert_array_equal(canvas, sample["image"])


def test_windows_in_time_and_space_multiply(stored):
    samples = pairs([(5, 10, 12)])
    loader = rs.Loader(stored(samples), 4, clip=rs.Clip(3, mode="all"), crop=rs.GridCrop(6, hop=(3, 6)))
    batches = list(loader)
    places = zip(column(batches, "_frames"), column(batches, "_box"), strict=True)
    assert [(frames[0], y, x) for frames, (y, x, _, _) in places] == list(
        itertools.product([0, 2], [0, 3, 4], [0, 6])
    )
    check_cuts(batches, samples)


def test_only_the_draws_in_use_are_reported(stored):
    store = stored(pairs([(4, 6, 6)]))
    for options, reported in [
        ({}, set()),
        ({"clip": rs.Clip(2)}, {"_frames"}),
        ({"crop": rs.CenterCrop(2)}, {"_box"}),
        ({"vflip": 1}, {"_flip"}),
    ]:
        (batch,) = rs.Loader(store, **options)
        assert {name for name in batch if name.startswith("_")} == {"_index", *reported}
    assert batch["_flip"].tolist() == [[False, True]]
