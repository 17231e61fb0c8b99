"""Tiny samples, where the cost of each batch and sample decides."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reelstore.torch import Loader

from .. import THREADS, sources
from ..contest import OURS, Contender, Ratio, Timings, Workload
from ..data import Data, memmap
from ..timing import Batch, Bench, Output, Source, warm

BATCH, WIDTH = 256, 784


def _store(data: Data) -> Path:
    count = data.scaled(60_000, 2048)
    rows = (data.picture(number, 28, 28)[..., 1].ravel() for number in range(count))
    samples = ({"x": (row / 255 + 0.01).astype(np.float16), "label": int(row[0] % 10)} for row in rows)
    return data.store("small.reel", count * WIDTH * 2, samples)


def _epoch(count: int) -> tuple[torch.Tensor, ...]:
    return torch.randperm(count)[: count - count % BATCH].split(BATCH)


def _index_select(x: torch.Tensor, labels: torch.Tensor) -> Source:
    return lambda: (
        (x.index_select(0, indices), labels.index_select(0, indices)) for indices in _epoch(len(x))
    )


def _tensordict(x: torch.Tensor, labels: torch.Tensor) -> Source:
    from tensordict import TensorDict

    samples = TensorDict({"x": x, "label": labels}, batch_size=[len(x)]).memmap_()

    def epoch() -> Iterator[Batch]:
        for indices in _epoch(len(x)):
            batch = samples[indices]
            yield batch["x"], batch["label"]

    return epoch


def _data_loader(x: torch.Tensor, labels: torch.Tensor) -> Source:
    return sources.data_loader(torch.utils.data.TensorDataset(x, labels), BATCH, workers=0)


def small(bench: Bench) -> Workload:
    output = Output([((BATCH, WIDTH), "float16"), ((BATCH,), "int64")])

    def ours(**options: Any) -> Timings:
        store = _store(bench.data)
        return warm(bench, output, sources.ours(store, ["x", "label"], BATCH, **options), store)

    def in_memory(source: Callable[[torch.Tensor, torch.Tensor], Source]) -> Timings:
        torch.set_num_threads(THREADS)
        return warm(
            bench,
            output,
            source(*(torch.tensor(memmap(_store(bench.data), name)) for name in ("x", "label"))),
        )

    contenders = [
        Contender(OURS, ours),
        Contender("reelstore.torch", lambda: ours(kind=Loader), is_peer=False),
        Contender("index_select", lambda: in_memory(_index_select)),
        Contender("TensorDict", lambda: in_memory(_tensordict), "tensordict"),
        Contender("DataLoader", lambda: in_memory(_data_loader), is_costly=True),
    ]
    return Workload(
        "256 of 784 f16, with a label", "samples/s", contenders, [Ratio(1), Ratio(5, "TensorDict")]
    )


WORKLOADS = {"small": small}
