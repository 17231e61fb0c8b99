"""Shuffled batches from reelstore, and from the loaders and loops that its peers are used with."""

import io
import itertools
import operator
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch

import reelstore as rs

from . import THREADS
from .timing import Batch, Source

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZED = {"dtype": "float16", "normalize": (MEAN, STD)}


def ours(
    store: Path | rs.Store,
    fields: Sequence[str],
    batch_size: int,
    kind: type[rs.Loader] = rs.Loader,
    **options: Any,
) -> Source:
    store = rs.open(store) if isinstance(store, Path) else store
    options = {
        "shuffle": True,
        "drop_last": True,
        "threads": THREADS,
        "seed": random.getrandbits(32),
    } | options
    loader = kind(store, batch_size, fields=fields, **options)
    pick = operator.itemgetter(*fields) if len(fields) > 1 else lambda batch: (batch[fields[0]],)
    return lambda: map(pick, loader)


def shuffled(count: int, batch_size: int) -> Iterator[np.ndarray]:
    """The indices of whole batches, epoch after epoch."""
    draw = np.random.default_rng()
    while True:
        yield from draw.permutation(count)[: count - count % batch_size].reshape(-1, batch_size)


def on_threads(work: Callable[[Any], Any], inputs: Iterable[Any], ahead: int = THREADS) -> Iterator[Any]:
    """`map` on two threads, with the results in order."""
    inputs, pool = iter(inputs), ThreadPoolExecutor(THREADS)
    try:
        pending = deque(pool.submit(work, one) for one in itertools.islice(inputs, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(work, one) for one in itertools.islice(inputs, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def threaded(make_batch: Callable[[np.ndarray], Batch], count: int, batch_size: int) -> Source:
    """Two threads that each make whole batches, which spares a DataLoader's copy between processes."""
    torch.set_num_threads(1)
    return lambda: on_threads(make_batch, shuffled(count, batch_size))


def into_buffers(
    fill: Callable[[np.ndarray, np.ndarray], object], count: int, shape: Sequence[int]
) -> Source:
    """Two threads that `fill(indices, out)` batches of bytes, reusing buffers to spare page faults."""
    buffers = [np.ones(shape, np.uint8) for _ in range(THREADS + 1)]

    def work(job: tuple[np.ndarray, np.ndarray]) -> Batch:
        fill(*job)
        return job[1:]

    return lambda: on_threads(work, zip(shuffled(count, shape[0]), itertools.cycle(buffers), strict=False))


def gathered(records: np.ndarray, batch_size: int) -> Source:
    # With the default mode numpy copies through a temporary array.
    def take(indices: np.ndarray, out: np.ndarray) -> None:
        np.take(records, indices, 0, out, mode="clip")

    return into_buffers(take, len(records), (batch_size, *records.shape[1:]))


def stacked(sample: Callable[[int], Sequence[torch.Tensor]]) -> Callable[[np.ndarray], Batch]:
    return lambda indices: [torch.stack(parts) for parts in zip(*map(sample, indices.tolist()), strict=True)]


class Samples(torch.utils.data.Dataset):
    def __init__(self, sample: Callable[[int], Any], count: int) -> None:
        self.sample, self.count = sample, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.sample(index)


def data_loader(dataset: Any, batch_size: int, workers: int = THREADS, **options: Any) -> Source:
    """A DataLoader with one endless epoch, so that starting its workers does not count against it."""
    torch.set_num_threads(1)

    def epoch() -> Iterable[Batch]:
        order = (indices.tolist() for indices in shuffled(len(dataset), batch_size))
        return torch.utils.data.DataLoader(dataset, batch_sampler=order, num_workers=workers, **options)

    return epoch


def normalized(pixels: torch.Tensor) -> torch.Tensor:
    """Bytes with channels first, as normalised float16."""
    shape = (3,) + (1,) * (pixels.ndim - 1)
    floats = pixels.to(torch.float32, memory_format=torch.contiguous_format)
    return floats.sub_(_MEAN.view(shape)).mul_(_SCALE.view(shape)).half()


_MEAN, _SCALE = torch.tensor([255 * mean for mean in MEAN]), torch.tensor([1 / (255 * std) for std in STD])


def random_window(height: int, width: int, side: int) -> tuple[slice, slice]:
    y, x = random.randint(0, height - side), random.randint(0, width - side)
    return slice(y, y + side), slice(x, x + side)


def write_lmdb(path: Path, records: np.ndarray) -> None:
    import lmdb

    step = max(1, (64 << 20) // records[0].nbytes)
    with lmdb.open(
        str(path), map_size=2 * records.nbytes + (1 << 30), subdir=False, lock=False, sync=False
    ) as env:
        for start in range(0, len(records), step):
            keys = map(lmdb_key, itertools.count(start))
            with env.begin(write=True) as transaction:
                transaction.cursor().putmulti(
                    zip(keys, records[start : start + step], strict=False), append=True
                )


def lmdb_key(index: int) -> bytes:
    return index.to_bytes(8, "big")


def lmdb_reader(path: Path, shape: Sequence[int], readahead: bool = True) -> Callable[[int], np.ndarray]:
    """Gives records without copying them."""
    import lmdb

    env = lmdb.open(str(path), readonly=True, subdir=False, lock=False, readahead=readahead)
    transaction = env.begin(buffers=True)
    return lambda index: np.frombuffer(transaction.get(lmdb_key(index)), np.uint8).reshape(shape)


def write_ffcv(path: Path, field: Any, records: np.ndarray) -> None:
    from ffcv.writer import MIN_PAGE_SIZE, DatasetWriter

    page_size = MIN_PAGE_SIZE * (4 if records[0].nbytes > MIN_PAGE_SIZE / 4 else 1)
    writer = DatasetWriter(str(path), {"x": field}, page_size=page_size, num_workers=THREADS)
    samples = Samples(lambda index: (records[index],), len(records))
    with redirect_stderr(io.StringIO()):  # its progress bar
        writer.from_indexed_dataset(samples, chunksize=max(1, (32 << 20) // records[0].nbytes))


def ffcv(path: Path, pipeline: list[Any], batch_size: int, os_cache: bool = True, **options: Any) -> Source:
    """Without the page cache FFCV shuffles only within a window of the file, as it advises."""
    from ffcv.loader import Loader, OrderOption

    order = OrderOption.RANDOM if os_cache else OrderOption.QUASI_RANDOM
    loader = Loader(str(path), batch_size, THREADS, os_cache, order, pipelines={"x": pipeline}, **options)

    def epoch() -> Iterator[Batch]:
        batches = iter(loader)
        try:
            yield from iter(batches.__next__, None)
        finally:
            # Its thread would work on into the next timing, and its map would keep the file cached.
            batches.iter_ixes = iter(())
            while batches.is_alive():
                batches.output_queue.empty() or batches.output_queue.get()
                batches.join(0.001)
            batches.storage_state = batches.memory_context.mmap = None

    next(epoch())  # compiles
    return epoch
