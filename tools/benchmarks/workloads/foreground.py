"""Crops that hold foreground, from an image and a mask of 20,000 pixels a side.

Each peer is handed a list of the positive pixels, made beforehand and held in memory.
"""

import random
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import reelstore as rs

from .. import THREADS, sources
from ..contest import OURS, Contender, Limit, Ratio, Timings, Workload
from ..data import Data
from ..timing import READ, Batch, Bench, Output, Source, cold, warm

CHUNK, RADIUS = 128, 12
Opened = tuple[Source, list[Path]]

# MONAI's import needs this decorator, which torch has dropped, for a network that is not used here.
vars(torch.jit).setdefault("interface", lambda interface: interface)


class Slide:
    """The image and its mask in each contender's format, and each one's way to crop them."""

    def __init__(self, data: Data, crop: int) -> None:
        self.data, self.crop, self.side = data, crop, data.scaled(20_000, 4200)
        self.batch_size = 4096 // crop
        # A cold timing ends when its crops add up to a quarter of the image.
        self.cold_crops = max(1, self.side**2 // crop**2 // 4 // self.batch_size) * self.batch_size

    def _mask(self) -> np.ndarray:
        """Discs that cover about 1% of it."""
        mask, offsets = np.zeros((self.side, self.side), np.uint8), np.arange(-RADIUS, RADIUS + 1)
        disc = offsets[:, None] ** 2 + offsets**2 <= RADIUS**2
        for y, x in np.random.default_rng(0).integers(0, self.side - len(disc), (mask.size // 44_000, 2)):
            mask[y : y + len(disc), x : x + len(disc)] |= disc
        return mask

    def _npy(self, name: str) -> Path:
        makers = {
            "image": lambda: self.data.picture(0, self.side, self.side),
            "mask": self._mask,
            "planes": lambda: np.ascontiguousarray(self._array("image").transpose(2, 0, 1)),
            "positive": lambda: np.flatnonzero(self._array("mask")),
        }
        return self.data.file(
            f"large/slide/{name}.npy", 3 * self.side**2, lambda path: np.save(path, makers[name]())
        )

    def _array(self, name: str) -> np.ndarray:
        return np.asarray(np.load(self._npy(name), mmap_mode="r"))

    def _file(self, name: str, make: Callable[[Path], object]) -> Path:
        return self.data.file(f"large/slide/{name}", 4 * self.side**2, make)

    @cached_property
    def _positive(self) -> np.ndarray:
        return np.load(self._npy("positive"))

    def _windows(self, positive: np.ndarray) -> Iterator[tuple[slice, slice]]:
        for _ in range(self.batch_size):
            point = divmod(int(positive[random.randrange(len(positive))]), self.side)
            y, x = (min(max(at - random.randrange(self.crop), 0), self.side - self.crop) for at in point)
            yield slice(y, y + self.crop), slice(x, x + self.crop)

    def _sliced(self, image: Any, mask: Any) -> Source:
        positive = self._positive

        def make_batch(_: object) -> Batch:
            windows = list(self._windows(positive))
            return [np.stack([array[window] for window in windows]) for array in (image, mask)]

        return sources.threaded(make_batch, 1, 1)

    def ours(self, repeat: int) -> Opened:
        pair = ({"image": self._array("image"), "mask": self._array("mask")} for _ in range(1))
        path = self.data.store("large/slide/slide.reel", 4 * self.side**2, pair, image="image", mask="mask")
        crop = rs.ForegroundCrop(self.crop)
        return sources.ours(path, ["image", "mask"], self.batch_size, crop=crop, repeat=repeat), [path]

    def memmap(self) -> Opened:
        return self._sliced(self._array("image"), self._array("mask")), [
            self._npy("image"),
            self._npy("mask"),
        ]

    def h5py(self) -> Opened:
        import h5py

        def make(path: Path) -> None:
            with h5py.File(path, "w") as file:
                file.create_dataset("image", data=self._array("image"), chunks=(CHUNK, CHUNK, 3))
                file.create_dataset("mask", data=self._array("mask"), chunks=(CHUNK, CHUNK))

        path = self._file("slide.h5", make)
        file = h5py.File(path)
        return self._sliced(file["image"], file["mask"]), [path]

    def tensorstore(self) -> Opened:
        import tensorstore as ts

        def spec(folder: Path, name: str) -> dict[str, Any]:
            context = {"data_copy_concurrency": {"limit": THREADS}, "file_io_sync": False}
            return {"driver": "zarr3", "kvstore": f"file://{folder.absolute()}/{name}/", "context": context}

        def make(folder: Path) -> None:
            for name in ("image", "mask"):
                array = self._array(name)
                chunks = ts.ChunkLayout(chunk_shape=(2 * CHUNK, 2 * CHUNK, 3)[: array.ndim])
                made = ts.open(
                    spec(folder, name), create=True, dtype=ts.uint8, shape=array.shape, chunk_layout=chunks
                )
                made.result().write(array, can_reference_source_data_indefinitely=True).result()

        path, positive = self._file("slide.zarr", make), self._positive
        arrays = [ts.open(spec(path, name)).result() for name in ("image", "mask")]

        def request() -> list[Any]:
            windows = list(self._windows(positive))
            return [
                ts.stack([array[window].translate_to[0] for window in windows]).read() for array in arrays
            ]

        def epoch() -> Iterator[Batch]:
            ahead = request()
            while True:
                reads, ahead = ahead, request()
                yield [read.result() for read in reads]

        return epoch, [path]

    def monai(self) -> Opened:
        from monai.data import set_track_meta
        from monai.transforms import RandCropByPosNegLabeld

        set_track_meta(False)
        torch.set_num_threads(THREADS)
        pair = {"image": self._array("planes"), "mask": self._array("mask")[None]}
        sample = {name: torch.from_numpy(array) for name, array in pair.items()}
        sample |= {"fg": self._positive, "bg": np.zeros(1, np.int64)}
        indices = {"fg_indices_key": "fg", "bg_indices_key": "bg"}
        crop = RandCropByPosNegLabeld(list(pair), "mask", (self.crop,) * 2, 1, 0, self.batch_size, **indices)

        def epoch() -> Iterator[Batch]:
            while True:
                # Without a copy of the index list for each crop.
                crop.randomize(sample["mask"], sample["fg"], sample["bg"])
                crops = [crop.cropper(sample[name], randomize=False) for name in pair]
                yield torch.stack(crops[0]).permute(0, 2, 3, 1), torch.cat(crops[1])

        return epoch, [self._npy("planes"), self._npy("mask")]


def foreground(crop: int, is_cold: bool, bench: Bench) -> Workload:
    slide = Slide(bench.data, crop)
    shape = (slide.batch_size, crop, crop)
    output = Output([((*shape, 3), "uint8"), (shape, "uint8")])

    def timings(open_files: Callable[[], Opened]) -> Timings:
        while True:
            source, files = open_files()
            if not is_cold:
                # Random crops take long to touch every page once.
                yield from warm(bench, output, source, *files, start=4)
            figures = cold(bench, output, source, slide.cold_crops, *files)
            del source
            yield figures

    contenders = [
        Contender(OURS, partial(timings, partial(slide.ours, slide.cold_crops if is_cold else 65_536))),
        Contender("TensorStore", partial(timings, slide.tensorstore), "tensorstore"),
        Contender("h5py", partial(timings, slide.h5py), "h5py", is_costly=True),
        Contender("np.memmap", partial(timings, slide.memmap), is_costly=is_cold),
        Contender("MONAI", partial(timings, slide.monai), "monai", is_costly=True),
    ]
    targets = [Ratio(2), Limit(2, READ)] if is_cold and crop == 256 else [Ratio(2)]
    about = f"{slide.batch_size} crops of {crop}x{crop}, image and mask, {'cold' if is_cold else 'warm'}"
    return Workload(about, "crops/s", contenders, targets)


WORKLOADS = {
    f"foreground-{state}-{crop}": partial(foreground, crop, state == "cold")
    for state in ("warm", "cold")
    for crop in (256, 512, 1024)
}
