"""Clips and whole videos of 227x227 frames, from a warm cache."""

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import reelstore as rs

from .. import sources
from ..contest import OURS, Contender, Ratio, Timings, Workload
from ..data import Data, memmap
from ..sources import NORMALIZED, Samples, data_loader, normalized, stacked, threaded
from ..timing import Bench, Output, warm

SIDE, CROP, LENGTH, CLIP, BATCH = 227, 224, 32, 16, 8
FRAME = (SIDE, SIDE, 3)
FRAME_BYTES = SIDE * SIDE * 3
CLIP_OPTIONS = {
    "clip": rs.Clip(CLIP),
    "crop": rs.RandomCrop(CROP),
    "hflip": 0.5,
    "axes": "CTHW",
    **NORMALIZED,
}

ReadClip = Callable[[int, int, slice, slice], np.ndarray]
"""From a video, a first frame, rows and columns."""


def _count(data: Data) -> int:
    return data.scaled(128, 16)


def video_store(data: Data) -> Path:
    videos = ({"frames": data.video(number, LENGTH, SIDE, SIDE)} for number in range(_count(data)))
    return data.store("videos.reel", _count(data) * LENGTH * FRAME_BYTES, videos, frames="image")


def png_folders(data: Data) -> Path:
    return data.pictures("png", 2 * _count(data), LENGTH, SIDE, SIDE, ".png")


def _from_memmap(data: Data) -> tuple[ReadClip, Path]:
    videos = memmap(video_store(data), "frames")
    return lambda video, first, rows, columns: videos[
        video, first : first + CLIP, rows, columns
    ], video_store(data)


def _from_lmdb(data: Data) -> tuple[ReadClip, Path]:
    videos = memmap(video_store(data), "frames")
    path = data.file(
        "videos.lmdb", videos.nbytes, lambda path: sources.write_lmdb(path, videos.reshape(-1, *FRAME))
    )
    frame = sources.lmdb_reader(path, FRAME)

    def read(video: int, first: int, rows: slice, columns: slice) -> np.ndarray:
        return np.stack([frame(video * LENGTH + first + step)[rows, columns] for step in range(CLIP)])

    return read, path


def _from_h5py(data: Data) -> tuple[ReadClip, Path]:
    import h5py

    def make(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file["frames"] = memmap(video_store(data), "frames")

    path = data.file("videos.h5", video_store(data).stat().st_size, make)
    videos = h5py.File(path)["frames"]
    return lambda video, first, rows, columns: videos[video, first : first + CLIP][:, rows, columns], path


def _from_png(data: Data) -> tuple[ReadClip, Path]:
    files = [sorted(folder.iterdir()) for folder in sorted(png_folders(data).iterdir())]

    def read(video: int, first: int, rows: slice, columns: slice) -> np.ndarray:
        return np.stack(
            [np.asarray(Image.open(path))[rows, columns] for path in files[video][first : first + CLIP]]
        )

    return read, files[0][0].parents[1]


def clips(bench: Bench) -> Workload:
    data, output = bench.data, Output([((BATCH, 3, CLIP, CROP, CROP), "float16")], worth=CLIP)

    def ours() -> Timings:
        store = video_store(data)
        return warm(bench, output, sources.ours(store, ["frames"], BATCH, **CLIP_OPTIONS), store)

    def peer(open_files: Callable[[Data], tuple[ReadClip, Path]], in_workers: bool = False) -> Timings:
        read, path = open_files(data)

        def sample(video: int) -> tuple[torch.Tensor]:
            clip = read(video, random.randint(0, LENGTH - CLIP), *sources.random_window(SIDE, SIDE, CROP))
            planes = torch.from_numpy(clip).permute(3, 0, 1, 2).contiguous()
            return (normalized(planes.flip(-1) if random.random() < 0.5 else planes),)

        if in_workers:
            return warm(bench, output, data_loader(Samples(sample, _count(data)), BATCH), path)
        return warm(bench, output, threaded(stacked(sample), _count(data), BATCH), path)

    contenders = [
        Contender(OURS, ours),
        Contender("np.memmap + torch", lambda: peer(_from_memmap)),
        Contender("np.memmap + DataLoader", lambda: peer(_from_memmap, in_workers=True)),
        Contender("LMDB", lambda: peer(_from_lmdb), "lmdb"),
        Contender("h5py", lambda: peer(_from_h5py), "h5py"),
        Contender("PNG folders", lambda: peer(_from_png), is_costly=True),
    ]
    about = "8 x 16 frames of 227x227x3; crop 224, flip, normalise, f16 CTHW"
    return Workload(about, "frames/s", contenders, [Ratio(6)])


def padded_videos(bench: Bench) -> Workload:
    data, batch_size = bench.data, 4
    lengths = [16 + number * 29 % 65 for number in range(data.scaled(64, 8))]
    output = Output([((batch_size, None, *FRAME), "uint8")], worth=sum(lengths) / len(lengths))

    def store() -> Path:
        videos = ({"frames": data.video(number, length, SIDE, SIDE)} for number, length in enumerate(lengths))
        return data.store("unequal.reel", sum(lengths) * FRAME_BYTES, videos, frames="image")

    def ours() -> Timings:
        return warm(bench, output, sources.ours(store(), ["frames"], batch_size), store())

    def peer() -> Timings:
        videos = np.split(memmap(store(), "frames"), np.cumsum(lengths[:-1]))

        def pad(indices: np.ndarray) -> tuple[np.ndarray]:
            batch = np.zeros((batch_size, max(lengths[index] for index in indices), *FRAME), np.uint8)
            for row, index in zip(batch, indices, strict=True):
                row[: lengths[index]] = videos[index]
            return (batch,)

        return warm(bench, output, threaded(pad, len(lengths), batch_size), store())

    about = "4 whole videos of 16 to 80 frames, padded, u8 as stored"
    return Workload(about, "frames/s", [Contender(OURS, ours), Contender("np.memmap", peer)])


WORKLOADS = {"clips": clips, "padded-videos": padded_videos}
