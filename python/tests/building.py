"""Makes small datasets on disk, and builds them."""

import itertools
import os
import subprocess
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

import reelstore as rs
from reelstore import _native


def picture(path, shape=(12, 16, 3), dtype=np.uint8, top=None):
    """Saves noise that depends on the path, and returns it as Pillow decodes it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32(os.fsencode(path)))
    Image.fromarray(rng.integers(0, top or np.iinfo(dtype).max, shape, dtype, endpoint=True)).save(path)
    return read(path)


def labels(path, shape=(12, 16)):
    """Saves a mask of four classes, with a palette if the format has one."""
    mask = picture(Path(path).with_suffix(".pgm"), shape, top=3)
    Path(path).with_suffix(".pgm").unlink()
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    image.save(path, optimize=False)
    return mask


def frames(pattern, numbers, make=picture, **options):
    return np.stack([make(pattern.format(number), **options) for number in numbers])


def read(path):
    with Image.open(path) as image:
        return np.array(image)


def video(path, pixels, rate=10):
    """Saves THWC or THW pixels without loss, and returns them."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    source, stored = ("rgb24", "bgr0") if pixels.ndim == 4 else ("gray", "gray")
    raw = [
        "-f",
        "rawvideo",
        "-pix_fmt",
        source,
        "-s",
        f"{pixels.shape[2]}x{pixels.shape[1]}",
        "-r",
        str(rate),
    ]
    command = ["ffmpeg", "-v", "error", *raw, "-i", "-", "-c:v", "ffv1", "-pix_fmt", stored, path]
    subprocess.run(command, input=pixels.tobytes(), check=True)
    return pixels


def noise(*shape, top=255):
    return np.random.default_rng(shape).integers(0, top, shape, np.uint8, endpoint=True)


def same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)


def names_of(store, column):
    field = store.fields[column]
    return [None if (i := field[n]) is None else field.names[i] for n in range(len(store))]


class Builder:
    """Runs `reelstore build` in this process, which is far quicker than starting another."""

    def __init__(self, capfd):
        self.capfd = capfd
        self.targets = (Path(f"{number}.reel") for number in itertools.count())

    def run(self, target, options, status):
        self.capfd.readouterr()
        actual = _native.run_command(["reelstore", "build", "-o", *map(str, [target, *options])])
        printed = self.capfd.readouterr()
        assert actual == status, printed.out + printed.err
        return printed

    def __call__(self, *options):
        self.path = next(self.targets)
        self.said = self.run(self.path, options, 0).out
        return rs.open(self.path)

    def bytes(self, *options):
        self(*options)
        return self.path.read_bytes()

    def refused(self, *options, status=1):
        """The message of a build that must fail and leave nothing behind."""
        message = self.run("refused.reel", options, status).err
        assert not list(Path().glob("refused.reel*"))
        return message
