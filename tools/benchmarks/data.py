"""Pictures cut from real photos, and the folder in which files made of them are kept."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import reelstore as rs

from .contest import Missing

COMMAND = [sys.executable, "-m", "reelstore"]
PHOTOS, PHOTO_SIDE = 16, 512
SPARE_DISK = 2e9


def command(*args: object) -> str:
    return subprocess.check_output([*COMMAND, *map(str, args)], text=True)


@functools.cache
def place_in(store: Path, field: str) -> tuple[int, str, tuple[int, ...]]:
    """The offset, dtype and shape of a field, so that peers can read the same file as a plain array."""
    (found,) = (one for one in json.loads(command("info", "--json", store))["fields"] if one["name"] == field)
    return found["offset"], found["dtype"], tuple(found["array_shape"])


def memmap(store: Path, field: str) -> np.ndarray:
    offset, dtype, shape = place_in(store, field)
    return np.asarray(np.memmap(store, dtype, "r", offset, shape))


def delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Data:
    """Makes each file when it is first asked for."""

    def __init__(self, folder: Path, photos: Path, is_smoke: bool) -> None:
        found = (
            path for path in sorted(photos.rglob("*")) if path.suffix.lower() in (".png", ".jpg", ".jpeg")
        )
        self._photos, self.is_smoke = list(found)[:PHOTOS], is_smoke
        if not self._photos:
            sys.exit(f"{photos} has no PNG or JPEG photos")
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in self._photos)).hexdigest()[:8]
        self.folder = folder / (f"smoke-{digest}" if is_smoke else digest)
        self.folder.mkdir(parents=True, exist_ok=True)

    def scaled(self, amount: float, smoke: float) -> int:
        return int(smoke if self.is_smoke else amount)

    @functools.cached_property
    def _mosaic(self) -> np.ndarray:
        """The middles of the photos side by side, at their own resolution unless they are too small."""
        squares = []
        for path in self._photos:
            photo = Image.open(path).convert("RGB")
            side = min(*photo.size, PHOTO_SIDE)
            x, y = (photo.width - side) // 2, (photo.height - side) // 2
            squares.append(photo.crop((x, y, x + side, y + side)).resize((PHOTO_SIDE, PHOTO_SIDE)))
        return np.hstack(squares + squares[:2])

    def picture(self, number: int, height: int, width: int, shift: int = 0) -> np.ndarray:
        """A window on the photos, which moves with `shift`. Large ones repeat the photos."""
        mosaic = self._mosaic
        if height > PHOTO_SIDE or width > 2 * PHOTO_SIDE:
            return np.pad(mosaic[:height, :width], self._lack(height, width), mode="wrap")
        y = (number * 37) % (PHOTO_SIDE - height + 1)
        x = (number * 211 + shift * 3) % (mosaic.shape[1] - width + 1)
        return np.ascontiguousarray(mosaic[y : y + height, x : x + width])

    def _lack(self, height: int, width: int) -> list[tuple[int, int]]:
        return [
            (0, max(0, want - have))
            for want, have in zip((height, width, 3), self._mosaic.shape, strict=True)
        ]

    def video(self, number: int, frames: int, height: int, width: int) -> np.ndarray:
        return np.stack([self.picture(number, height, width, shift) for shift in range(frames)])

    def file(self, name: str, size: float, make: Callable[[Path], object]) -> Path:
        """A file or folder of about `size` bytes, which `make` writes unless it is there.

        Names in `large/GROUP/` are kept only until another group is asked for, or the run ends.
        """
        path = self.folder / name
        if path.exists():
            return path
        if name.startswith("large/"):
            self.delete_large(but=path.parent)
        if (free := shutil.disk_usage(self.folder).free) < size + SPARE_DISK:
            raise Missing(f"{path.name} needs {size / 1e9:.1f} GB of disk, and {free / 1e9:.1f} GB are free")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{path.name}")
        delete(partial)
        make(partial)
        # Pages that are still to be written can't be evicted, and their writing would disturb a timing.
        os.sync()
        return partial.rename(path)

    def delete_large(self, but: Path | None = None) -> None:
        for group in self.folder.glob("large/*"):
            if group != but:
                delete(group)

    def store(self, name: str, size: float, samples: Iterable[dict], **roles: str) -> Path:
        def make(path: Path) -> None:
            with rs.Writer(path, roles=roles) as writer:
                for sample in samples:
                    writer.add(sample)

        return self.file(name, size, make)

    def pictures(self, name: str, folders: int, files: int, height: int, width: int, suffix: str) -> Path:
        """Folders of numbered PNG or JPEG files. All but the first 256 are links to those."""

        def make(root: Path) -> None:
            paths = [root / f"v{i:04}" / f"{j:04}{suffix}" for i in range(folders) for j in range(files)]
            for number, path in enumerate(paths):
                path.parent.mkdir(parents=True, exist_ok=True)
                if number < 256:
                    picture = self.picture(number // files, height, width, number % files)
                    Image.fromarray(picture).save(path, quality=90)
                else:
                    path.hardlink_to(paths[number % 256])

        return self.file(name, 256 * height * width * 3, make)
