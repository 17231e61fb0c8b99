"""Writing from Python, and building and reading a cache."""

import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import reelstore as rs

from .. import THREADS, sources
from ..contest import OURS, Contender, Ratio, Timings, Workload
from ..data import Data, delete
from ..timing import Batch, Bench, Output, warm
from . import small

SIDE = 28


def _write(bench: Bench, role: str) -> Workload:
    shape, count = (bench.data.scaled(4096, 256), 4096, 3), bench.data.scaled(16, 2)
    target = bench.data.folder / "written.reel"

    def timings(write: Callable[[np.ndarray], None]) -> Timings:
        picture = np.resize(bench.data.picture(0, 256, 256), shape)
        while True:
            start = time.perf_counter()
            write(picture)
            elapsed = time.perf_counter() - start
            target.unlink()
            yield {"value": count * picture.nbytes / elapsed / 1e6}

    def ours(picture: np.ndarray) -> None:
        with rs.Writer(target, roles={"x": role}) as writer:
            for _ in range(count):
                writer.add({"x": picture})

    def plain(picture: np.ndarray) -> None:
        with target.open("wb") as file:
            file.writelines([picture.data] * count)
            file.flush()
            os.fsync(file.fileno())

    contenders = [Contender(OURS, lambda: timings(ours)), Contender("write + fsync", lambda: timings(plain))]
    return Workload(
        f"arrays of 50 MB with the role {role}, to a synced file", "MB/s", contenders, [Ratio(0.8)]
    )


def _digits(data: Data, count: int) -> list[tuple[np.ndarray, int]]:
    return [(data.picture(number, SIDE, SIDE)[..., 1].copy(), number % 10) for number in range(count)]


def _cache(*arguments: Any, **options: Any) -> rs.CachedDataset:
    with redirect_stderr(io.StringIO()):
        return rs.cache(*arguments, **options)


def _slow_qr(image: np.ndarray, label: int) -> tuple[torch.Tensor, int]:
    matrix = torch.from_numpy(image) / 255
    for _ in range(400):
        q, r = torch.linalg.qr(matrix)
        matrix = q @ r
    return r, label


def cache_build(bench: Bench) -> Workload:
    target = bench.data.folder / "built.reel"

    def timings(workers: int) -> Timings:
        dataset = _digits(bench.data, bench.data.scaled(1000, 4))
        while True:
            start = time.perf_counter()
            _cache(dataset, target, pre_transform=_slow_qr, workers=workers)
            elapsed = time.perf_counter() - start
            target.unlink()
            yield {"value": len(dataset) / elapsed}

    contenders = [Contender(OURS, lambda: timings(THREADS)), Contender("one worker", lambda: timings(1))]
    about = "the whole call of cache() on two workers, with 400 QR steps a sample"
    return Workload(about, "samples/s", contenders, [Ratio(1.8)])


def _to_tensors(sample: dict[str, Any]) -> dict[str, Any]:
    image = torch.from_numpy(sample["image"])
    return {"image": image.permute(2, 0, 1).contiguous() / 255, "mask": image[..., 0] // 128}


def _cache_read(bench: Bench, side: int) -> Workload:
    output = Output([((1, 3, side, side), "float32"), ((1, side, side), "uint8")])

    def timings(make: Callable[[list[Any], Path], Any], name: str) -> Timings:
        count, path = bench.data.scaled(256, 8), bench.data.folder / name
        dataset = make([{"image": bench.data.picture(n, side, side).copy()} for n in range(count)], path)
        order = np.random.default_rng(0).permutation(count).tolist()

        def epoch() -> Iterator[Batch]:
            return (([sample["image"]], [sample["mask"]]) for sample in map(dataset.__getitem__, order))

        try:
            for _ in epoch():
                pass
            yield from warm(bench, output, epoch, path)
        finally:
            delete(path)

    def monai(samples: list[Any], path: Path) -> Any:
        from monai.data import PersistentDataset
        from monai.transforms import Lambda

        return PersistentDataset(
            samples, Lambda(_to_tensors, track_meta=False), path, hash_func=_number(samples)
        )

    contenders = [
        Contender(OURS, lambda: timings(lambda *where: _cache(*where, _to_tensors), "read.reel")),
        Contender("PersistentDataset", lambda: timings(monai, "monai"), "monai"),
    ]
    return Workload(f"cached[i]: a {side}x{side} f32 image and its mask", "samples/s", contenders, [Ratio(2)])


def _number(samples: list[Any]) -> Callable[[Any], bytes]:
    """Spares MONAI its hash of a sample's pixels at each read; its samples are usually short paths."""
    numbers = {id(sample): b"%d" % number for number, sample in enumerate(samples)}
    return lambda sample: numbers[id(sample)]


def cache_small(bench: Bench) -> Workload:
    output = Output([((small.BATCH, small.WIDTH), "float16"), ((small.BATCH,), "int64")])

    def ours() -> Timings:
        dataset, path = (
            _digits(bench.data, bench.data.scaled(60_000, 2048)),
            bench.data.folder / "digits.reel",
        )
        options = {"dtype": "float16", "names": ["x", "label"]}
        _cache(dataset, path, lambda image, label: (image.ravel() / 255 + 0.01, label), **options)
        return warm(bench, output, sources.ours(path, options["names"], small.BATCH), path)

    workload = small.small(bench)
    contenders = [
        Contender(OURS, ours),
        *(one for one in workload.contenders if not one.name.startswith(OURS)),
    ]
    return replace(workload, about=f"{workload.about}, from cached.store", contenders=contenders)


WORKLOADS = {
    "write-tensors": lambda bench: _write(bench, "tensor"),
    "write-images": lambda bench: _write(bench, "image"),
    "cache-build": cache_build,
    "cache-read-small": lambda bench: _cache_read(bench, SIDE),
    "cache-read-large": lambda bench: _cache_read(bench, 256),
    "cache-small": cache_small,
}
