"""Files made by other people: none is misread, and only unusual TIFFs are refused."""

import gzip

import numpy as np
import png
import pytest
import tifffile
from decoding import RefusedError, assert_same, by_ffmpeg, by_pillow, by_pypng, by_tifffile, decoded
from PIL import Image

import reelstore as rs

# The TIFFs that are refused, by a part of the message.
REFUSED = {
    "sample depth of 3 bits": ["minisblack-1c-3b", "miniswhite-1c-3b", "seq-1c-3b", "seq-1c-3b-miniswhite"],
    "sample depth of 5 bits": ["minisblack-1c-5b", "seq-1c-5b", "seq-1c-5b-miniswhite", "seq-3c-5b-contig"],
    "sample depth of 6 bits": ["miniswhite-1c-6b", "seq-1c-6b-miniswhite"],
    "sample depth of 7 bits": ["minisblack-1c-7b", "seq-1c-7b", "seq-1c-7b-miniswhite", "seq-3c-7b-contig"],
    "sample depth of 24 bits": [
        "seq-1c-24b",
        "seq-1c-24b-hpredict",
        "seq-1c-24b-miniswhite",
        "seq-3c-24b-contig",
        "seq-3c-24b-planar",
    ],
    "a predictor at a sample depth": ["hpredict-1c-12b"],
    "colour space 0": [
        "miniswhite-1c-12b",
        "seq-1c-10b-miniswhite",
        "seq-1c-12b-miniswhite",
        "seq-1c-14b-miniswhite",
    ],
    "colour space 5": ["tiled-cmyk-i8"],
}


def files(corpus, *folders):
    found = sorted(path for folder in folders for path in (corpus / folder).rglob("*.*"))
    assert found
    return found


def check_each(paths, check):
    """Reports every file that fails, not only the first."""
    failures = []
    for path in paths:
        try:
            check(path)
        except (AssertionError, RefusedError, pytest.fail.Exception) as failure:
            failures.append(f"{path.name}: {' '.join(str(failure).split())[:300]}")
    assert not failures, "\n".join(failures)


def test_pngs_match_pillow_or_pypng_at_16_bits(corpus):
    def check(path):
        deep = png.Reader(bytes=path.read_bytes()).read()[3]["bitdepth"] == 16
        assert_same(decoded(path), by_pypng(path) if deep else by_pillow(path))

    check_each(files(corpus, "pngsuite", "kodak"), check)


def test_photos_and_other_formats_match_pillow(corpus):
    def check(path):
        # Pillow cannot read this layout of bit fields. The suite has the same picture in a plain one.
        twin = path.with_name("rgb24.bmp") if path.name == "rgb32bf.bmp" else path
        assert_same(decoded(path), by_pillow(twin))

    check_each(files(corpus, "jpeg", "jpeg-exif", "other-formats", "rawframes", "suffix-pairs"), check)


def tiff_pixels(path):
    """Pillow's pixels, unless it fails or loses depth, sign or a plane of alpha."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.dtype == np.uint64:
            return by_tifffile(path).astype(np.int64)
        if page.bitspersample > 8 or page.dtype.kind == "i" or (page.axes == "SYX" and page.extrasamples):
            return by_tifffile(path)
    try:
        return by_pillow(path)
    except OSError:
        return by_tifffile(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tiffs_match_pillow_or_tifffile_unless_listed_as_refused(corpus):
    reasons = {name: reason for reason, names in REFUSED.items() for name in names}

    def check(path):
        name = path.stem.rsplit("-", 1)[0] if path.parent.name == "seq" else path.stem
        if name in reasons:
            with pytest.raises(RefusedError, match=reasons[name]):
                decoded(path)
        else:
            assert_same(decoded(path), tiff_pixels(path))

    check_each(files(corpus, "tiff"), check)


def test_palette_and_one_bit_masks_keep_their_indices(corpus):
    def is_indexed_still(path):
        with Image.open(path) as image:
            return image.mode in ("P", "1") and not getattr(image, "is_animated", False)

    def check(path):
        with Image.open(path) as image:
            assert_same(decoded(path, role="mask"), np.asarray(image).astype(np.uint8))

    patterns = ["pngsuite/bas*", "other-formats/bmp/pal*", "other-formats/*/*.gif", "other-formats/*/*.pbm"]
    patterns += ["tiff/palette*", "tiff/*-1b.tiff"]
    check_each(
        filter(is_indexed_still, (path for pattern in patterns for path in corpus.glob(pattern))), check
    )


def test_videos_match_ffmpeg(corpus):
    check_each(files(corpus, "videos"), lambda path: assert_same(decoded(path), by_ffmpeg(path)))


def test_arrays_match_numpy(corpus):
    check_each(files(corpus, "npy"), lambda path: assert_same(decoded(path, role="tensor"), np.load(path)))


def test_mnist_rows_are_the_bytes_of_its_files(cli, corpus, tmp_path):
    images, labels = files(corpus, "mnist")
    cli("build", "-o", tmp_path / "mnist.reel", "--rows", f"image={images}", "--rows", f"label={labels}")
    fields = rs.open(tmp_path / "mnist.reel").fields
    assert fields["image"].memmap().tobytes() == gzip.decompress(images.read_bytes())[16:]
    assert fields["label"].memmap().tolist() == list(gzip.decompress(labels.read_bytes())[8:])
