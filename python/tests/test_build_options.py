"""The options that change pixels: sizes, channels, depths and tiles."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from building import frames, labels, noise, picture, read, same, video
from PIL import Image

PAIRS = ["--image", "image=i/{id}.png", "--mask", "mask=m/{id}.png"]


def resized(pixels, height, width, resample=Image.Resampling.BILINEAR):
    return np.array(Image.fromarray(pixels).resize((width, height), resample))


def close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("options", "scaled", "window", "margins"),
    [
        (["20"], (20, 33), np.s_[:, :], (0, 0)),
        (["90"], (90, 151), np.s_[:, :], (0, 0)),
        (["20x24"], (20, 34), np.s_[:, 5:29], (0, 0)),
        (["10x40", "--fit", "crop"], (24, 40), np.s_[7:17, :], (0, 0)),
        (["30x30", "--fit", "pad"], (18, 30), np.s_[:, :], (6, 0)),
        (["30x20", "--fit", "stretch"], (30, 20), np.s_[:, :], (0, 0)),
    ],
)
def test_resizing_matches_pillow(build, options, scaled, window, margins):
    image, mask = picture("i/a.png", (47, 79, 3)), labels("m/a.png", (47, 79))
    sample = build(*PAIRS, "--ignore", "255", "--resize", *options)[0]
    pad = [(margin, margin) for margin in margins]
    close(sample["image"], np.pad(resized(image, *scaled)[window], [*pad, (0, 0)]))
    same(
        sample["mask"],
        np.pad(resized(mask, *scaled, Image.Resampling.NEAREST)[window], pad, constant_values=255),
    )


def test_an_exact_size_reconciles_frames_of_two_sizes(build):
    sources = [picture("d/v/1.png", (20, 30, 3)), picture("d/v/2.png", (21, 17, 3))]
    close(
        build("d", "--resize", "8x9", "--fit", "stretch")[0]["frames"],
        np.stack([resized(s, 8, 9) for s in sources]),
    )


def test_videos_are_resized_and_thinned(build):
    clips = [video(f"d/{n}.mkv", noise(6 + n, 20 + n, 30, 3)) for n in range(4)]
    store = build("d", "--resize", "10", "--every", "3")
    for number, clip in enumerate(clips):
        close(
            store[number]["frames"],
            np.stack([resized(frame, 10, 300 // (20 + number)) for frame in clip[::3]]),
        )


def test_contours_move_with_their_masks(build):
    picture("i/a.png", (40, 80, 3))
    Path("c.json").write_text(json.dumps({"a": [[29.5, 9.5], [49.5, 9.5], [49.5, 29.5], [29.5, 29.5]]}))
    sample = build("--image", "image=i/{id}.png", "--polygons", "m=c.json", "--resize", "20x20")[0]
    np.testing.assert_allclose(sample["m_points"], [[4.5, 4.5], [14.5, 4.5], [14.5, 14.5], [4.5, 14.5]])
    same(sample["m"], np.pad(np.ones((10, 10), np.uint8), 5))


@pytest.mark.parametrize(
    ("channels", "mode"), [(None, "RGB"), ("gray", "L"), ("rgb", "RGB"), ("rgba", "RGBA")]
)
def test_mixed_channels_are_converted_as_pillow_does(build, channels, mode):
    sources = [
        picture(f"d/v/{n}.png", shape) for n, shape in enumerate([(5, 7), (5, 7, 2), (5, 7, 3), (5, 7, 4)])
    ]
    store = build("d", *(["--channels", channels] if channels else []))
    same(
        store[0]["frames"],
        np.stack([np.atleast_3d(Image.fromarray(source).convert(mode)) for source in sources]),
    )
    assert ("all become RGB" in build.said) == (channels is None)


def test_mixed_depths_need_a_dtype(build):
    shallow, deep = picture("d/a.png", (5, 7)), picture("d/b.png", (5, 7), np.uint16)
    assert re.search(r"a\.png is u8.*b\.png is u16.*--dtype", build.refused("d", "--each", "image"))
    units = np.stack([shallow / 255, deep / 65535])[..., None]
    for name, dtype, white in [
        ("u8", np.uint8, 255),
        ("u16", np.uint16, 65535),
        ("f16", np.float16, 1),
        ("f32", np.float32, 1),
    ]:
        stored = build("d", "--each", "image", "--dtype", name).batch([0, 1])["image"]
        assert stored.dtype == dtype
        np.testing.assert_allclose(
            stored, units * white, rtol=0, atol=0.501 if white > 1 else np.finfo(dtype).eps
        )


@pytest.mark.parametrize(("value", "dtype"), [(1.5, "u8"), (-0.2, "u16"), (np.nan, "u8"), (1e6, "f16")])
def test_a_dtype_never_clips_in_silence(build, value, dtype):
    np.save("a.npy", np.array([[0, 1], [0.5, value]], np.float32))
    assert re.search(r"a\.npy.*value", build.refused("--image", "x={id}.npy", "--dtype", dtype))


def test_masks_of_two_depths_keep_their_values_and_ignore_dtype(build):
    masks = [labels("m/a.png"), picture("m/b.png", (12, 16), np.uint16)]
    same(build("--mask", "m=m/{id}.png", "--dtype", "f16").batch([0, 1])["m"], np.stack(masks))


def test_exif_orientation_can_be_ignored(build):
    pixels, exif = noise(4, 6, 3), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("a.png", exif=exif)
    same(build("--image", "x={id}.png")[0]["x"], np.rot90(pixels, -1))
    same(build("--image", "x={id}.png", "--exif", "ignore")[0]["x"], pixels)


def test_an_animation_among_stills_is_kept_whole_or_refused(build):
    still, moving = picture("d/a.png"), noise(3, 12, 16, 3)
    pages = [Image.fromarray(frame) for frame in moving]
    pages[0].save("d/b.tif", save_all=True, append_images=pages[1:])
    store = build("--image", "x=d/{id}.*")
    same(store[0]["x"], still[None])
    same(store[1]["x"], moving)
    assert "d/b.tif: it holds several frames" in build.refused("d", "--each", "image")
    store = build("d", "--each", "image", "--on-error", "skip")
    assert list(store.keys()) == ["a"]
    same(store[0]["image"], still)


@pytest.mark.parametrize(
    ("width", "tile", "is_tiled"),
    [(4096, "auto", False), (4097, "auto", True), (4097, "off", False), (70, "on", True)],
)
def test_large_fields_are_tiled_and_read_the_same(build, width, tile, is_tiled):
    picture("i/a.png"), labels("m/a.png")
    image, mask = picture("i/b.png", (3, width, 3)), labels("m/b.png", (3, width))
    store = build(*PAIRS, "--tile", tile)
    assert build.said.count("tiled") == 2 * is_tiled
    same(store[1]["image"], image)
    same(store[1]["mask"], mask)


@pytest.mark.parametrize("tile", ["on", "off"])
def test_a_still_that_flows_in_bands_is_whole_again(build, tile):
    image = np.tile(noise(61, 67, 3), (50, 50, 1))
    Image.fromarray(image).save("a.png", compress_level=1)
    field = build("--image", "x={id}.png", "--dtype", "u16", "--tile", tile).fields["x"]
    assert np.array_equal(field[0], image * np.uint16(257))
    np.testing.assert_allclose(field.mean, image[:61, :67].mean((0, 1)) / 255, rtol=1e-6)


def test_a_dry_run_tells_the_size_and_writes_nothing(build, cli):
    frames("d/v/{}.png", range(10), shape=(200, 200, 3))
    said = cli("build", "d", "-o", "out.reel", "--dry-run").stdout
    assert "size     1.2 MB (float32 would take 4.8 MB)" in said and "memory" in said
    assert [path.name for path in Path().iterdir()] == ["d"]
    assert round(len(build.bytes("d")) / 1e6, 1) == 1.2


def test_corpus_photos_are_resized_as_pillow_does(build, corpus):
    store = build(corpus / "kodak", "--each", "image", "--resize", "256")
    assert len(store) > 0
    for path in (corpus / "kodak").glob("*.png"):
        photo = read(path)
        close(store[path.stem]["image"], resized(photo, photo.shape[0] // 2, photo.shape[1] // 2))
