"""Every image and array format, with files made here, against the libraries that wrote them."""

import gzip
import struct
import zlib

import numpy as np
import png
import pytest
import tifffile
from decoding import RefusedError, assert_same, by_pillow, decoded, with_channels
from PIL import Image

import reelstore as rs


def noise(*shape, dtype=np.uint8):
    values = (
        np.random.default_rng(1)
        .integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
        .view(dtype)[..., 0]
    )
    return np.random.default_rng(1).normal(size=shape).astype(dtype) if values.dtype.kind == "f" else values


def picture(mode="RGB", height=45, width=67):
    """Smooth enough for every PNG filter to be chosen, and noisy enough for a misplaced pixel to show."""
    image = Image.fromarray(noise(height // 4, width // 4, 4)).resize((width, height))
    return image.convert("RGB").quantize(20) if mode == "P" else image.convert(mode)


def saved(image, path, **options):
    image.save(path, **options)
    return path


FORMATS = [
    *[("png", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
    ("png", "P", {"transparency": 3}),
    *[("jpg", mode, {}) for mode in ("L", "RGB", "CMYK")],
    *[
        ("jpg", "RGB", {"subsampling": 1}),
        ("jpg", "RGB", {"progressive": True}),
        ("jpg", "RGB", {"keep_rgb": True}),
    ],
    *[("bmp", mode, {}) for mode in ("1", "L", "P", "RGB")],
    *[("gif", mode, {}) for mode in ("L", "P")],
    *[("pnm", mode, {}) for mode in ("1", "L", "RGB")],
    ("pfm", "F", {}),
    *[("webp", mode, {"lossless": lossless}) for mode in ("RGB", "RGBA") for lossless in (False, True)],
    *[("tif", mode, {}) for mode in ("1", "LA", "P", "CMYK", "F")],
    *[
        ("tif", "RGB", {"compression": codec})
        for codec in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    ],
    *[("tif", "1", {"compression": codec}) for codec in ("group3", "group4")],
]
each_format = pytest.mark.parametrize(("suffix", "mode", "options"), FORMATS, ids=str)


@each_format
def test_pixels_match_pillow_whatever_the_extension(tmp_path, suffix, mode, options):
    path = saved(picture(mode), tmp_path / f"a.{suffix}", **options)
    path = path.rename(tmp_path / ("a.png" if suffix == "jpg" else "a.jpg"))
    assert_same(decoded(path), by_pillow(path))


@each_format
def test_a_truncated_file_is_refused(tmp_path, suffix, mode, options):
    path = saved(picture(mode), tmp_path / f"a.{suffix}", **options)
    whole = path.read_bytes()
    for length in (20, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        with pytest.raises(RefusedError, match="is truncated"):
            decoded(path)


def test_jpegs_and_pngs_of_any_size_match_pillow(cli, tmp_path):
    rng = np.random.default_rng(2)
    for number in range(300):
        height, width = rng.integers(1, [40, 300])
        image = (
            Image.fromarray(noise(int(height), int(width), 3))
            if number % 4 == 0
            else picture().resize((width, height))
        )
        options = {
            "subsampling": number % 3,
            "optimize": number % 2 == 1,
            "restart_marker_blocks": number % 7,
        }
        image = image.convert("L" if number % 5 == 0 else "RGB")
        quality = int(rng.choice([5, 50, 75, 95, 100]))
        image.save(tmp_path / f"{number}.img", "JPEG" if number < 250 else "PNG", quality=quality, **options)
    cli("build", "-o", tmp_path / "out.reel", "--image", f"x={tmp_path}/{{number}}.img")
    store = rs.open(tmp_path / "out.reel")
    for number in range(300):
        with Image.open(tmp_path / f"{number}.img") as image:
            assert np.array_equal(store[str(number)]["x"], image.convert("RGB")), number


def test_a_flipped_byte_in_a_png_is_refused(tmp_path):
    path = saved(picture(), tmp_path / "a.png", compress_level=0)
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(RefusedError, match="damaged"):
        decoded(path)


@pytest.mark.parametrize(("content", "message"), [(b"", "empty"), (b"<html>Not found</html>", "not a PNG")])
def test_a_file_that_is_no_picture_is_refused(tmp_path, content, message):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(RefusedError, match=message):
        decoded(tmp_path / "a.jpg")


def test_harmless_flaws_of_a_jpeg_are_accepted(tmp_path):
    path = saved(picture(), tmp_path / "a.jpg")
    expected = by_pillow(path)
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"padding\xff\xdb", 1) + b"trailing bytes")
    assert_same(decoded(path), expected)


def claim_size(path, side):
    """Changes only the size in a file's header."""
    data = bytearray(path.read_bytes())
    if path.suffix == ".png":
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    elif path.suffix == ".jpg":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif path.suffix == ".bmp":
        struct.pack_into("<II", data, 18, side, side)
    elif path.suffix == ".gif":
        struct.pack_into("<HH", data, 6, side, side)
    elif path.suffix == ".ppm":
        data = data.replace(b"67 45", b"%d %d" % (side, side), 1)
    else:
        for tag, value in ((256, 67), (257, 45), (278, 45)):
            data = data.replace(struct.pack("<HHII", tag, 4, 1, value), struct.pack("<HHII", tag, 4, 1, side))
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("suffix", "side"),
    [*[(suffix, 60_000) for suffix in ("png", "jpg", "bmp", "gif", "ppm", "tif")], ("png", 2**31 - 1)],
)
def test_an_absurd_size_in_a_header_is_refused(tmp_path, suffix, side):
    path = saved(picture(), tmp_path / f"a.{suffix}")
    claim_size(path, side)
    with pytest.raises(RefusedError, match=f"claims {side}x{side} pixels"):
        decoded(path)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(picture(), tmp_path / f"a.{suffix}", exif=exif)
    assert_same(decoded(path), by_pillow(path))


def test_a_tiff_is_turned_upright_unless_exif_is_ignored(tmp_path):
    pixels = noise(5, 7, 3)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(274, "H", 1, 6)])
    assert_same(decoded(tmp_path / "a.tif"), np.rot90(pixels, -1))
    assert_same(decoded(tmp_path / "a.tif", "--exif", "ignore"), pixels)


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("LA", 2), ("RGB", 3), ("RGBA", 4)])
def test_16_bit_pngs_stay_16_bit(tmp_path, mode, channels, interlace):
    pixels = noise(19, 23, channels, dtype=np.uint16)
    png.from_array(pixels.reshape(19, -1), f"{mode};16", {"interlace": interlace}).save(tmp_path / "a.png")
    assert_same(decoded(tmp_path / "a.png"), pixels)


@pytest.mark.parametrize(("channels", "target"), [("gray", "L"), ("rgb", "RGB"), ("rgba", "RGBA")])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_channels_are_converted_as_pillow_converts_them(tmp_path, mode, channels, target):
    path = saved(picture(mode), tmp_path / "a.png")
    assert_same(
        decoded(path, "--channels", channels), with_channels(np.asarray(picture(mode).convert(target)))
    )


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_a_palette_mask_keeps_its_indices(tmp_path, suffix):
    path = saved(picture("P"), tmp_path / f"a.{suffix}")
    assert_same(decoded(path, role="mask"), np.asarray(picture("P")))


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "pbm"])
def test_a_one_bit_mask_is_0_and_1(tmp_path, suffix):
    mask = noise(9, 21) > 127
    path = saved(Image.fromarray(mask), tmp_path / f"a.{suffix}")
    assert_same(decoded(path, role="mask"), mask.astype(np.uint8))


def test_a_pgm_is_stretched_as_an_image_but_not_as_a_mask(tmp_path):
    (tmp_path / "a.pgm").write_text("P2\n# labels\n3 1\n6\n0 1 6\n")
    assert_same(decoded(tmp_path / "a.pgm"), by_pillow(tmp_path / "a.pgm"))
    assert decoded(tmp_path / "a.pgm", role="mask").tolist() == [[0, 1, 6]]


@pytest.mark.parametrize("mode", ["LA", "RGB", "RGBA"])
def test_a_mask_with_equal_channels_is_that_channel(tmp_path, mode):
    path = saved(picture("L").convert(mode), tmp_path / "a.png")
    assert_same(decoded(path, role="mask"), np.asarray(picture("L")))


def test_a_coloured_mask_or_one_drawn_in_alpha_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="coloured"):
        decoded(saved(picture(), tmp_path / "a.png"), role="mask")
    cutout = Image.new("RGB", picture().size)
    cutout.putalpha(picture("L"))
    with pytest.raises(RefusedError, match="alpha"):
        decoded(saved(cutout, tmp_path / "a.png"), role="mask")


@pytest.mark.parametrize(
    ("suffix", "options"), [("gif", {}), ("gif", {"disposal": 2}), ("webp", {}), ("png", {})]
)
def test_an_animation_is_a_sequence(tmp_path, suffix, options):
    first, *rest = (picture().rotate(angle) for angle in range(0, 50, 10))
    path = saved(first, tmp_path / f"a.{suffix}", save_all=True, append_images=rest, duration=40, **options)
    frames = decoded(path)
    assert_same(frames, by_pillow(path)[..., : frames.shape[-1]])
    assert_same(decoded(path, "--every", 2), frames[::2])


@pytest.mark.parametrize(
    "options",
    [
        {"rowsperstrip": 7, "compression": "zlib", "predictor": True},
        {"tile": (16, 32), "compression": "lzw", "predictor": True, "byteorder": ">"},
        {"tile": (32, 16), "compression": "zstd", "planarconfig": "separate", "bigtiff": True},
    ],
    ids=["strips", "tiles", "planar"],
)
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f2", "f4", "f8"])
def test_tiff_layouts_and_depths_keep_their_values(tmp_path, dtype, options):
    pixels = noise(45, 67, 3, dtype=dtype)
    stored = np.moveaxis(pixels, -1, 0) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    assert_same(decoded(tmp_path / "a.tif"), pixels)


def test_tiff_pages_are_frames_but_pyramid_levels_are_not(tmp_path):
    frames = noise(5, 32, 48, 3)
    tifffile.imwrite(tmp_path / "pages.tif", frames)
    assert_same(decoded(tmp_path / "pages.tif"), frames)
    assert_same(decoded(tmp_path / "pages.tif", "--every", 3), frames[::3])
    for name, subifds in (("chain.tif", None), ("nested.tif", 1)):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            tiff.write(frames[0], subifds=subifds)
            tiff.write(frames[0, ::2, ::2], subfiletype=1)
        assert_same(decoded(tmp_path / name), frames[0])


def test_tiff_pages_of_two_sizes_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(8, 9))
    tifffile.imwrite(tmp_path / "a.tif", noise(9, 8), append=True)
    with pytest.raises(RefusedError, match=r"pages differ.*8x9.*9x8"):
        decoded(tmp_path / "a.tif")


@pytest.fixture(scope="module")
def large():
    """Three bands high, with edges that fall inside tiles."""
    return np.tile(noise(61, 67, 3), (41, 75, 1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowsperstrip": 10**6, "compression": "zlib", "compressionargs": {"level": 1}},
        {"rowsperstrip": 1000, "compression": "packbits", "planarconfig": "separate"},
        {"tile": (240, 400), "compression": "lzw", "predictor": True},
    ],
    ids=["plain", "one strip", "planar strips", "tiles"],
)
def test_a_large_tiff_is_the_same_in_bands(tmp_path, large, options):
    stored = np.moveaxis(large, -1, 0) if "planarconfig" in options else large
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    assert np.array_equal(decoded(tmp_path / "a.tif"), large)


@pytest.mark.parametrize("suffix", ["png", "ppm", "bmp", "npy"])
def test_other_large_pictures_are_the_same_in_bands(tmp_path, large, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "npy":
        np.save(path, large)
    else:
        Image.fromarray(large).save(path, compress_level=1)
    assert np.array_equal(decoded(path), large)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "<f2", ">f8"])
def test_a_tensor_is_the_array_as_saved(tmp_path, dtype, order):
    array = (noise(3, 4, 5, 2) % 3).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", array)
    assert_same(decoded(tmp_path / "a.npy", role="tensor"), array.astype(array.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    ("role", "shape", "arrange"),
    [
        ("image", (6, 7), lambda array: array[..., None]),
        ("image", (6, 7, 3), lambda array: array),
        ("image", (60, 70, 13), lambda array: array),
        ("image", (3, 6, 7), lambda array: array.transpose(1, 2, 0)),
        ("image", (5, 6, 7), lambda array: array[..., None]),
        ("image", (5, 6, 7, 3), lambda array: array),
        ("mask", (6, 7, 1), lambda array: array[..., 0]),
        ("mask", (3, 6, 7), lambda array: array),
    ],
)
def test_an_array_is_a_picture_or_frames_by_its_shape(tmp_path, role, shape, arrange):
    np.save(tmp_path / "a.npy", noise(*shape))
    assert_same(decoded(tmp_path / "a.npy", role=role), arrange(noise(*shape)))


def test_arrays_that_are_not_numbers_or_are_cut_short_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array(["text"]))
    with pytest.raises(RefusedError, match="not supported"):
        decoded(tmp_path / "a.npy", role="tensor")
    np.save(tmp_path / "a.npy", noise(6, 7))
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    with pytest.raises(RefusedError, match="is truncated"):
        decoded(tmp_path / "a.npy", role="tensor")


def test_a_deeply_nested_array_header_is_refused(tmp_path):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0\x80\0" + b"{" * 128)
    with pytest.raises(RefusedError, match="not supported"):
        decoded(tmp_path / "a.npy", role="tensor")


def test_rows_come_from_fortran_arrays_and_gzipped_idx_files(cli, tmp_path):
    rows = noise(300, 2, 5, dtype=np.int16)
    np.save(tmp_path / "a.npy", np.asfortranarray(rows))
    idx = struct.pack(">4B3I", 0, 0, 11, 3, *rows.shape) + rows.astype(">i2").tobytes()
    (tmp_path / "b.gz").write_bytes(gzip.compress(idx))
    cli("build", "-o", tmp_path / "out.reel", "--rows", f"a={tmp_path}/a.npy", "--rows", f"b={tmp_path}/b.gz")
    batch = rs.open(tmp_path / "out.reel").batch(range(300))
    assert np.array_equal(batch["a"], rows)
    assert np.array_equal(batch["b"], rows)
