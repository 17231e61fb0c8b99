"""Timing a source of batches: warm, cold, or with too little memory."""

import gc
import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import machine
from .contest import Figures, Timings
from .data import Data

Batch = Sequence[Any]
"""Arrays or tensors, each with the samples along its first axis."""
Source = Callable[[], Iterable[Batch]]
"""Each call gives an epoch, which may be endless."""
READ = "read/returned"


@dataclass(frozen=True)
class Bench:
    """What every workload is given."""

    data: Data
    seconds: float
    free_memory: int
    largest_copy: int


@dataclass(frozen=True)
class Output:
    """What every contender must deliver."""

    arrays: Sequence[tuple[tuple[int | None, ...], str]]
    """Shapes, with None where they vary, and dtypes."""
    worth: float = 1
    """Of one sample, in the workload's unit."""

    def check(self, batch: Batch) -> None:
        for array, (shape, dtype) in zip(map(np.asarray, batch), self.arrays, strict=True):
            fits = all(want in (None, have) for want, have in zip(shape, array.shape, strict=True))
            if not fits or array.dtype != dtype:
                raise ValueError(f"expected {dtype} {shape}, got {array.dtype} {array.shape}")
        if not np.asarray(batch[0][-1]).any():
            raise ValueError("the last sample of a batch is blank")

    @property
    def sample_bytes(self) -> int:
        return sum(math.prod(shape[1:]) * np.dtype(dtype).itemsize for shape, dtype in self.arrays)


def endless(source: Source) -> Generator[Batch, None, None]:
    while True:
        yield from source()


def consume(batches: Iterable[Batch], seconds: float, most: float = math.inf) -> tuple[int, float]:
    """Takes batches for `seconds`, or until there are `most` samples. Gives the samples and the time."""
    clock, samples = time.perf_counter, 0
    start = clock()
    for batch in batches:
        samples += len(batch[0])
        if samples >= most or clock() - start >= seconds:
            break
    return samples, clock() - start


def _measure(batches: Iterable[Batch], output: Output, seconds: float, most: float = math.inf) -> Figures:
    before = machine.bytes_read()
    samples, elapsed = consume(batches, seconds, most)
    read = (machine.bytes_read() - before) / (samples * output.sample_bytes)
    return {"value": samples * output.worth / elapsed, READ: read}


def _settle(batches: Generator[Batch, None, None], output: Output, seconds: float) -> None:
    output.check(next(batches))
    consume(batches, seconds)


def warm(bench: Bench, output: Output, source: Source, *files: Path, start: float = 0.5) -> Timings:
    """With the files in the page cache, after a start of `start` timings that maps and checks pages."""
    lead_in = bench.seconds * start
    while True:
        machine.warm(*files)
        with closing(endless(source)) as batches:
            _settle(batches, output, lead_in)
            samples, elapsed = consume(batches, bench.seconds)
        lead_in = bench.seconds / 10
        yield {"value": samples * output.worth / elapsed}


def cold(
    bench: Bench,
    output: Output,
    source: Source,
    most: int,
    *files: Path,
    wait: Callable[[], object] = lambda: None,
) -> Figures:
    """The start of an epoch of a source that has just been opened, with nothing cached.

    It ends at `most` samples, before much of the data has come into the cache.
    """
    gc.collect()
    machine.evict(*files)
    wait()
    with closing(endless(source)) as batches:
        figures = _measure(batches, output, bench.seconds, most)
        output.check(next(batches))
    return figures


def steady(bench: Bench, output: Output, source: Source, wait: Callable[[], object]) -> Figures:
    """A source whose data is cached as far as it ever will be. `wait` is for other processes."""
    with closing(endless(source)) as batches:
        wait()
        _settle(batches, output, bench.seconds / 2)
        return _measure(batches, output, bench.seconds)
