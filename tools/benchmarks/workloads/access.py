"""What it costs to open a store, to look at a sample, and to keep a loader."""

import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import reelstore as rs

from .. import machine, sources
from ..contest import OURS, Contender, Limit, Ratio, Timings, Workload
from ..data import place_in
from ..timing import Bench
from .images import image_store
from .videos import CLIP_OPTIONS, video_store

Look = Callable[[int], Any]


def open_milliseconds(store: Path) -> float:
    return 1000 * median(timeit.repeat(lambda: rs.open(store), number=1, repeat=101))


def open_store(bench: Bench) -> Workload:
    def ours() -> Timings:
        while True:
            yield {"value": open_milliseconds(image_store(bench.data))}

    return Workload("opening and closing a store of 1 GB", "ms", [Contender(OURS, ours)], [Limit(1)])


def reading(
    about: str, ours: Callable[[rs.Store], Look], plain: Callable[[np.memmap], Look], bench: Bench
) -> Workload:
    def timings(look: Look, count: int) -> Timings:
        indices = np.random.default_rng(0).permutation(count).tolist()
        for index in indices:
            look(index)
        while True:
            start, done = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < bench.seconds / 4:
                for index in indices:
                    look(index)
                done += count
            yield {"value": done / elapsed}

    def from_store() -> Timings:
        store = rs.open(image_store(bench.data))
        return timings(ours(store), len(store))

    def from_memmap() -> Timings:
        offset, dtype, shape = place_in(image_store(bench.data), "image")
        return timings(plain(np.memmap(image_store(bench.data), dtype, "r", offset, shape)), shape[0])

    contenders = [Contender(OURS, from_store), Contender("np.memmap", from_memmap)]
    return Workload(f"{about} of 256x256x3 images, once verified", "calls/s", contenders, [Ratio(1)])


def _near(index: int) -> list[int]:
    return [index // 2, index // 3, index // 5, index]


READS = {
    "view": ("field.view(i)", lambda store: store.fields["image"].view, lambda array: array.__getitem__),
    "copy": (
        "field[i]",
        lambda store: store.fields["image"].__getitem__,
        lambda array: lambda i: np.array(array[i]),
    ),
    "slice": (
        "field[i, 30:130, 50:150]",
        lambda store: lambda i, field=store.fields["image"]: field[i, 30:130, 50:150],
        lambda array: lambda i: np.array(array[i, 30:130, 50:150]),
    ),
    "batch": (
        "store.batch of four",
        lambda store: lambda i: store.batch(_near(i), ["image"]),
        lambda array: lambda i: array[_near(i)],
    ),
}


def loader_memory(bench: Bench) -> Workload:
    def growth(batch_size: int) -> float:
        store, before = video_store(bench.data), machine.private_memory()
        machine.evict(store)
        source = sources.ours(store, ["frames"], batch_size, **CLIP_OPTIONS)
        return (max(machine.private_memory() for _ in range(3) for _ in source()) - before) / 1e6

    def ours() -> Timings:
        while True:
            yield {"value": growth(1), "with batches of 39 MB": growth(8)}

    about = "the most private memory that a loader of clips adds, cold and warm, with its batches of 5 MB"
    return Workload(about, "MB", [Contender(OURS, ours, is_costly=True)], [Limit(100)])


WORKLOADS = {
    "open": open_store,
    **{name: partial(reading, *read) for name, read in READS.items()},
    "loader-memory": loader_memory,
}
