"""What it costs to open a store, to look at a sample, and to keep a loader."""

import time
import timeit
from collections.abc import Callable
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


def open_milliseconds(store: Path) -> float:
    return 1000 * median(timeit.repeat(lambda: rs.open(store), number=1, repeat=101))


def open_store(bench: Bench) -> Workload:
    def ours() -> Timings:
        while True:
            yield {"value": open_milliseconds(image_store(bench.data))}

    return Workload("opening and closing a store of 1 GB", "ms", [Contender(OURS, ours)], [Limit(1)])


def view(bench: Bench) -> Workload:
    def timings(look: Callable[[int], Any], count: int) -> Timings:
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

    def ours() -> Timings:
        field = rs.open(image_store(bench.data)).fields["image"]
        return timings(field.view, len(field))

    def peer() -> Timings:
        offset, dtype, shape = place_in(image_store(bench.data), "image")
        return timings(np.memmap(image_store(bench.data), dtype, "r", offset, shape).__getitem__, shape[0])

    contenders = [Contender(OURS, ours), Contender("np.memmap", peer)]
    return Workload("field.view(i) once verified, beside slicing", "views/s", contenders, [Ratio(1)])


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


WORKLOADS = {"open": open_store, "view": view, "loader-memory": loader_memory}
