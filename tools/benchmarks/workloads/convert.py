"""Decoding pictures and video into one synced file."""

import itertools
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import reelstore as rs

from .. import THREADS, machine
from ..contest import OURS, Contender, Limit, Missing, Ratio, Timings, Workload
from ..data import COMMAND, Data
from ..sources import on_threads
from ..timing import Bench
from .videos import FRAME, LENGTH, png_folders

PRIVATE = "private MB"
JPEG, RESIZED, VIDEO = (375, 500), (256, 341, 3), (360, 640, 3)
FFMPEG = ["ffmpeg", "-v", "error", "-y"]


def _build(data: Data, inputs: Path, shape: tuple[int, ...], *options: str) -> Timings:
    """The whole command, with the start of its Python."""
    target = data.folder / "converted.reel"
    while True:
        machine.warm(inputs)
        start, peak = time.perf_counter(), 0
        build = [*COMMAND, "build", inputs, "-o", target, "--force", "--threads", str(THREADS), *options]
        with subprocess.Popen(build, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, machine.private_memory(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.005)
        elapsed = time.perf_counter() - start
        pixels = next(field for field in rs.open(target).fields.values() if field.role == "image").memmap()
        target.unlink()
        if pixels.shape[-3:] != shape or pixels.dtype != np.uint8:
            raise ValueError(f"expected uint8 {shape}, got {pixels.dtype} {pixels.shape}")
        count = pixels.size / math.prod(shape)
        del pixels
        yield {"value": count / elapsed, PRIVATE: peak / 1e6}


def _opencv(shape: tuple[int, ...], path: str) -> np.ndarray:
    import cv2

    cv2.setNumThreads(1)
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    return image if image.shape == shape else cv2.resize(image, shape[1::-1], interpolation=cv2.INTER_AREA)


def _pillow(shape: tuple[int, ...], path: str) -> np.ndarray:
    image = Image.open(path)
    return np.asarray(image if image.size == shape[1::-1] else image.resize(shape[1::-1], Image.BILINEAR))


def _script(bench: Bench, inputs: Path, shape: tuple[int, ...], decode: Callable[..., np.ndarray]) -> Timings:
    """Two threads decode and one appends, until the time is up."""
    paths, target = sorted(map(str, inputs.glob("*/*"))), bench.data.folder / "converted.raw"
    if (found := decode(shape, paths[0]).shape) != shape:
        raise ValueError(f"expected {shape}, got {found}")
    while True:
        machine.warm(inputs)
        start = time.perf_counter()
        chunks = (paths[first : first + 16] for first in range(0, len(paths), 16))
        in_time = itertools.takewhile(lambda _, end=start + bench.seconds: time.perf_counter() < end, chunks)
        with target.open("wb") as file:
            for images in on_threads(lambda chunk: [decode(shape, path) for path in chunk], in_time, ahead=4):
                file.writelines(images)
            file.flush()
            os.fsync(file.fileno())
            figures = {"value": file.tell() / math.prod(shape) / (time.perf_counter() - start)}
        target.unlink()
        yield figures


def _pictures(
    bench: Bench, about: str, inputs: Callable[[], Path], shape: tuple[int, ...], *options: str
) -> Workload:
    contenders = [
        Contender(OURS, lambda: _build(bench.data, inputs(), shape, *options)),
        Contender("OpenCV", lambda: _script(bench, inputs(), shape, _opencv), "cv2"),
        Contender("Pillow", lambda: _script(bench, inputs(), shape, _pillow)),
    ]
    return Workload(about, "images/s", contenders, [Ratio(2), Limit(300, PRIVATE)])


def convert_png(bench: Bench) -> Workload:
    return _pictures(bench, "227x227 PNG frames to a synced file", partial(png_folders, bench.data), FRAME)


def convert_jpeg(bench: Bench) -> Workload:
    inputs = partial(bench.data.pictures, "jpeg-500", bench.data.scaled(192, 8), LENGTH, *JPEG, ".jpg")
    about = "500x375 JPEG, short side to 256, to a synced file"
    return _pictures(bench, about, inputs, RESIZED, "--each", "image", "--resize", "256")


def convert_video(bench: Bench) -> Workload:
    data, piece, repeats = bench.data, 100, bench.data.scaled(20, 1)

    def make(folder: Path) -> None:
        folder.mkdir()
        raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{VIDEO[1]}x{VIDEO[0]}", "-i", "-"]
        encode = [
            *FFMPEG,
            *raw,
            "-c:v",
            "libx264",
            "-preset",
            "fast",
            "-pix_fmt",
            "yuv420p",
            folder / "piece.mp4",
        ]
        subprocess.run(encode, input=data.video(0, piece, *VIDEO[:2]).tobytes(), check=True)
        loop = [
            "-stream_loop",
            str(repeats - 1),
            "-i",
            folder / "piece.mp4",
            "-c",
            "copy",
            folder / "video.mp4",
        ]
        subprocess.run([*FFMPEG, *loop], stdin=subprocess.DEVNULL, check=True)
        (folder / "piece.mp4").unlink()

    def inputs() -> Path:
        if not shutil.which("ffmpeg"):
            raise Missing("ffmpeg is not on PATH")
        return data.file("video", 50e6, make)

    def ffmpeg(target: Path | None) -> Timings:
        decode = [*FFMPEG, "-i", inputs() / "video.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
        while True:
            start = time.perf_counter()
            with open(target or os.devnull, "wb") as file:
                subprocess.run(decode, stdin=subprocess.DEVNULL, stdout=file, check=True)
                if target:
                    os.fsync(file.fileno())
            figures = {"value": piece * repeats / (time.perf_counter() - start)}
            if target:
                target.unlink()
            yield figures

    contenders = [
        Contender(OURS, lambda: _build(data, inputs(), VIDEO)),
        Contender("ffmpeg -f rawvideo", lambda: ffmpeg(data.folder / "converted.raw")),
        Contender("ffmpeg, output discarded", lambda: ffmpeg(None), is_peer=False),
    ]
    targets = [Ratio(0.9), Ratio(0, "ffmpeg, output discarded"), Limit(300, PRIVATE)]
    return Workload("640x360 H.264 to a synced file", "frames/s", contenders, targets)


WORKLOADS = {"convert-png": convert_png, "convert-jpeg": convert_jpeg, "convert-video": convert_video}
