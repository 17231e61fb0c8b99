"""Decodes one file through `reelstore build`, and through the libraries that it has to match."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import png
import tifffile
from PIL import Image, ImageOps, ImageSequence

import reelstore as rs
from reelstore import _native


class RefusedError(Exception):
    """The converter would not take a file."""


def run_here(*arguments):
    """The command's status and messages. It runs in this process: starting Python would take far longer."""
    with tempfile.TemporaryFile("w+") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            status = _native.run_command(["reelstore", *map(str, arguments)])
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        return status, log.read()


def sample(path, *options, role="image"):
    """The sample that a store built from this one file holds, with the file in field `x`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).symlink_to(path)
        store, pattern = Path(folder, "out.reel"), f"x={folder}/{{name}}{path.suffix}"
        status, messages = run_here("build", "-o", store, f"--{role}", pattern, *options)
        if status != 0:
            assert status == 1 and path.name in messages and "panicked" not in messages, messages
            raise RefusedError(messages.replace(folder, ""))
        return rs.open(store)[0]


def decoded(path, *options, role="image"):
    return sample(path, *options, role=role)["x"]


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.array_equal(actual, expected), f"first difference at {np.argwhere(actual != expected)[0]}"


def with_channels(pixels):
    return pixels[..., None] if pixels.ndim == 2 else pixels


def by_pillow(path):
    """HWC or THWC pixels, upright, with palettes looked up and CMYK as RGB."""
    with Image.open(path) as image:
        mode = {"1": "L", "CMYK": "RGB", "P": "RGBA" if image.has_transparency_data else "RGB"}.get(
            image.mode
        )
        pictures = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
        upright = (ImageOps.exif_transpose(picture) for picture in pictures)
        frames = [
            with_channels(np.asarray(picture.convert(mode) if mode else picture)) for picture in upright
        ]
        pixels = frames[0] if len(frames) == 1 else np.stack(frames)
        deep = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
        return pixels.astype(np.uint16) if deep else pixels


def by_pypng(path):
    width, height, rows, _ = png.Reader(bytes=path.read_bytes()).read()
    return np.array(list(rows), np.uint16).reshape(height, width, -1)


def by_tifffile(path):
    """The HWC pixels of the first page, with CMYK as RGB."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        pixels = with_channels(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
        if page.photometric != tifffile.PHOTOMETRIC.SEPARATED:
            return pixels
    white = 1.0 if pixels.dtype.kind == "f" else float(np.iinfo(pixels.dtype).max)
    inks = pixels.astype(np.float64)
    rgb = (white - inks[..., :3]) * (1 - inks[..., 3:4] / white)
    return np.dstack([rgb if white == 1 else rgb.round(), pixels[..., 4:]]).astype(pixels.dtype)


def ffmpeg(*arguments, stdin=None):
    command = ["ffmpeg", "-loglevel", "error", *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def by_ffmpeg(path):
    """Every frame once, as THWC RGB."""
    first = ffmpeg("-i", path, "-frames:v", 1, "-f", "image2pipe", "-c:v", "ppm", "-")
    width, height = map(int, first.split(maxsplit=3)[1:3])
    pixels = ffmpeg("-i", path, "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(pixels, np.uint8).reshape(-1, height, width, 3)
