"""Shuffled records from the disk: with nothing cached, and with more data than memory.

np.memmap and h5py read the store's own file as a plain array; LMDB and FFCV need copies. Nobody can wait for
the slowest peer's third epoch, so the steady state is set up directly: reelstore reads one epoch in order,
a peer has as much of its file cached as fits, and both then shuffle for a while before the clock starts.
"""

import gc
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

import reelstore as rs

from .. import THREADS, machine, sources
from ..contest import OURS, Contender, Figures, Limit, Missing, Ratio, Timings, Workload, at_once
from ..data import command, delete, memmap, place_in
from ..timing import READ, Bench, Output, Source, cold, consume, steady
from .access import open_milliseconds

DISK = "disk, direct reads"
SHAPES = {"frames": (227, 227, 3), "clips": (16, 227, 227, 3), "records": (32, 32, 3)}
FITTING, OVERFLOWING = 0.8, 1.5


@dataclass(frozen=True)
class Records:
    """A file of `file_bytes` in each format, and each contender's way to read its first `used_bytes`."""

    bench: Bench
    kind: str
    file_bytes: float
    used_bytes: float

    @property
    def shape(self) -> tuple[int, ...]:
        return SHAPES[self.kind]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def count(self) -> int:
        return int(self.used_bytes // self.size)

    @property
    def batch(self) -> tuple[int, ...]:
        return (8 if self.kind == "clips" else 128, *self.shape)

    @property
    def output(self) -> Output:
        return Output([(self.batch, "uint8")], worth=self.size / 1e9)

    def _file(self, suffix: str, size: float, make: Callable[[Path], object]) -> Path:
        return self.bench.data.file(f"large/{self.kind}-{self.file_bytes / 1e6:.0f}/data{suffix}", size, make)

    def store(self) -> Path:
        """One part, merged with itself many times."""
        data, count = self.bench.data, 100_000_000 // self.size
        cut = data.video if self.kind == "clips" else data.picture
        samples = ({"x": cut(number, *self.shape[:-1])} for number in range(count))
        part = data.store(f"{self.kind}-part.reel", count * self.size, samples, x="image")
        parts = [part] * max(2, math.ceil(self.file_bytes / (count * self.size)))
        return self._file(".reel", self.file_bytes, lambda path: command("merge", *parts, "-o", path))

    def _copy(self, suffix: str, write: Callable[..., None]) -> Path:
        if self.file_bytes > self.bench.largest_copy:
            raise Missing(f"it needs a copy of {self.file_bytes / 1e9:.0f} GB; see --largest-copy")
        records = memmap(self.store(), "x")
        if self.file_bytes > OVERFLOWING * self.bench.free_memory:
            for other in self.store().parent.glob("data.*"):
                if other.suffix not in (".reel", suffix):
                    delete(other)
        return self._file(suffix, 1.4 * self.file_bytes, partial(write, records=records))

    def lmdb_file(self) -> Path:
        return self._copy(".lmdb", sources.write_lmdb)

    def ffcv_file(self) -> Path:
        from ffcv.fields import NDArrayField

        return self._copy(
            ".beton", partial(sources.write_ffcv, field=NDArrayField(np.dtype("u1"), self.shape))
        )

    def ours(self, path: Path, settle: bool, rank: int, ranks: int) -> Source:
        store = rs.open(path)[: self.count]
        if settle:
            consume(sources.ours(store, ["x"], self.batch[0], shuffle=False)(), math.inf)
        options = (
            {"rank": rank, "world_size": ranks, "threads": THREADS // ranks, "seed": 0} if ranks > 1 else {}
        )
        return sources.ours(store, ["x"], self.batch[0], **options)

    def memmap(self, path: Path) -> Source:
        return sources.gathered(memmap(path, "x")[: self.count], self.batch[0])

    def data_loader(self, path: Path) -> Source:
        records = memmap(path, "x")
        return sources.data_loader(
            sources.Samples(lambda i: (torch.from_numpy(records[i]),), self.count), self.batch[0]
        )

    def h5py(self, path: Path) -> Source:
        import h5py

        offset, dtype, shape = place_in(path, "x")
        external = [(str(path), offset, math.prod(shape))]
        records = h5py.File.in_memory().create_dataset("x", shape, dtype, external=external)
        out, stored, wanted = (
            np.ones(self.batch, np.uint8),
            records.id.get_space(),
            h5py.h5s.create_simple(self.shape),
        )

        def read(indices: np.ndarray) -> tuple[np.ndarray]:
            for index, row in zip(indices.tolist(), out, strict=True):
                stored.select_hyperslab((index, *(0 for _ in self.shape)), (1, *self.shape))
                records.id.read(wanted, stored, row)
            return (out,)

        return lambda: map(read, sources.shuffled(self.count, len(out)))

    def lmdb(self, path: Path) -> Source:
        record = sources.lmdb_reader(path, self.shape, readahead=self.kind != "records")

        def fill(indices: np.ndarray, out: np.ndarray) -> None:
            for index, row in zip(indices.tolist(), out, strict=True):
                row[...] = record(index)

        return sources.into_buffers(fill, self.count, self.batch)

    def ffcv(self, os_cache: bool, path: Path) -> Source:
        from ffcv.fields.decoders import NDArrayDecoder

        indices = np.arange(self.count, dtype=np.uint64)
        return sources.ffcv(path, [NDArrayDecoder()], self.batch[0], os_cache, indices=indices)

    def disk(self) -> Timings:
        path = self.store()
        start, seconds = place_in(path, "x")[0], self.bench.seconds
        while True:
            yield {
                "value": machine.direct_read_rate(path, start, self.size, self.count, seconds)
                * self.size
                / 1e9
            }


def _timings(
    records: Records,
    is_cold: bool,
    file: Callable[[], Path],
    open_file: Callable[..., Source],
    processes: int = 1,
) -> Timings:
    """Each timing opens the file in new processes, whose maps end with them."""
    bench, path, is_ours = records.bench, file(), open_file == records.ours
    place_in(records.store(), "x")

    def work(rank: int, wait: Callable[[], object]) -> Figures:
        source = open_file(path, not is_cold, rank, processes) if is_ours else open_file(path)
        if is_cold:
            return cold(bench, records.output, source, records.count // 4 // processes, path, wait=wait)
        if not is_ours and rank == 0:
            machine.warm(path, share=min(records.used_bytes, 0.9 * _free_memory(bench)) / records.file_bytes)
        return steady(bench, records.output, source, wait)

    while True:
        gc.collect()
        machine.evict(*(other for other in path.parent.iterdir() if is_ours or other != path))
        parts = at_once(processes, work)
        total = sum(part["value"] for part in parts)
        # Each process has counted the reads of all.
        yield {"value": total, READ: parts[0][READ] * parts[0]["value"] / total}


def _free_memory(bench: Bench) -> int:
    return bench.data.scaled(bench.free_memory, 120e6)


def _records(bench: Bench, kind: str, times: float) -> Records:
    return Records(bench, kind, max(times, OVERFLOWING) * _free_memory(bench), times * _free_memory(bench))


def from_disk(kind: str, times: float | None, bench: Bench) -> Workload:
    """`times` is the data over the free memory, or None for a cold start."""
    is_cold, records = times is None, _records(bench, kind, times or FITTING)
    timings, store = partial(_timings, records, is_cold), records.store
    is_headline = kind == "frames" and times in (None, OVERFLOWING)
    costly = partial(Contender, is_costly=True)
    contenders = [
        Contender(OURS, partial(timings, store, records.ours), is_costly=not (is_cold or is_headline)),
        Contender("np.memmap", partial(timings, store, records.memmap), is_costly=not is_headline),
        costly("np.memmap + DataLoader", partial(timings, store, records.data_loader)),
        # Threads would queue for h5py's lock.
        costly("h5py, two processes", partial(timings, store, records.h5py, THREADS), "h5py"),
    ]
    with_copies = [
        costly("LMDB", partial(timings, records.lmdb_file, records.lmdb), "lmdb"),
        costly("FFCV", partial(timings, records.ffcv_file, partial(records.ffcv, True)), "ffcv"),
        costly(
            "FFCV, os_cache off", partial(timings, records.ffcv_file, partial(records.ffcv, False)), "ffcv"
        ),
    ]
    if times == FITTING:
        # What matters here is that nothing is read twice, which is not worth FFCV's long start.
        targets = [Ratio(0), Limit(0.01, READ)]
    else:
        contenders += [*with_copies, Contender(DISK, records.disk, is_peer=False)]
        targets = [Ratio(4 if is_cold else 5, "np.memmap")] if is_headline else []
        targets.append((Ratio(2), Ratio(0.85, DISK)))
        targets += [Limit(0.5, READ)] if times == OVERFLOWING and kind != "records" else []
    state = "nothing cached" if is_cold else f"{times:g}x the free memory"
    about = f"shuffled {kind} of {records.size / 1000:,.0f} KB, {state}"
    return Workload(about, "GB/s", contenders, targets, is_scarce=not is_cold)


def two_ranks(bench: Bench) -> Workload:
    records = _records(bench, "frames", OVERFLOWING)
    timings = partial(_timings, records, False, records.store)
    contenders = [
        Contender(OURS, partial(timings, records.ours, 2), is_costly=True),
        Contender("np.memmap", partial(timings, records.memmap, 2), is_costly=True),
    ]
    about = "two ranks together on shuffled frames, 1.5x the free memory"
    return Workload(about, "GB/s", contenders, [Ratio(0), Limit(0.5, READ)], is_scarce=True)


def beyond_ram(bench: Bench) -> Workload:
    size = bench.data.scaled(1.05 * machine.total_memory(), 400e6)
    records = Records(bench, "frames", size, size)

    def ours() -> Timings:
        path = records.store()
        while True:
            machine.evict(path)
            before, start = machine.private_memory(), time.perf_counter()
            private = [machine.private_memory() - before for _ in records.ours(path, False, 0, 1)()]
            yield {
                "value": len(private) * math.prod(records.batch) / 1e9 / (time.perf_counter() - start),
                "private MB in the first half": max(private[: len(private) // 2]) / 1e6,
                "in the second": max(private[len(private) // 2 :]) / 1e6,
                "ms to open": open_milliseconds(path),
            }

    contenders = [
        Contender(OURS, ours, is_costly=True),
        Contender(DISK, records.disk, is_costly=True, is_peer=False),
        Contender(
            "np.memmap", partial(_timings, records, True, records.store, records.memmap), is_costly=True
        ),
    ]
    about = f"a whole cold epoch of shuffled frames, {size / 1e9:.0f} GB, over all RAM (np.memmap: its start)"
    return Workload(about, "GB/s", contenders, [Ratio(0), Ratio(0, DISK), Limit(1, "ms to open")])


# Workloads that share files follow each other.
WORKLOADS = {
    "beyond-ram": beyond_ram,
    "cold": partial(from_disk, "frames", None),
    "frames-0.8x": partial(from_disk, "frames", FITTING),
    "overflow": partial(from_disk, "frames", OVERFLOWING),
    "two-ranks": two_ranks,
    "frames-4x": partial(from_disk, "frames", 4),
} | {
    f"{kind}-{f'{times:g}x' if times else 'cold'}": partial(from_disk, kind, times)
    for kind in ("clips", "records")
    for times in (None, FITTING, OVERFLOWING, 4)
}
