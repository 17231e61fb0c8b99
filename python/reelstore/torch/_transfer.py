"""Moves batches to a GPU while the training step runs."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from time import perf_counter

import numpy as np
import torch

from reelstore import _native
from reelstore._forms import Batch

AHEAD = 2
"""Batches on their way: one being pinned while the other is copied."""

Send = Callable[[Batch], Callable[[], Batch]]
"""Starts a transfer. The result is called on the training thread, and gives the batch."""


def as_tensors(batch: Batch) -> Batch:
    """Turns the batch's arrays into tensors over the same memory."""
    for name, value in batch.items():
        if type(value) is np.ndarray:
            batch[name] = torch.from_numpy(value)
    return batch


def map_tensors(batch: Batch, change: Callable[[torch.Tensor], torch.Tensor]) -> Batch:
    """The batch with each tensor changed, and its text as it is."""
    return {
        name: change(value) if isinstance(value, torch.Tensor) else value for name, value in batch.items()
    }


@cache
def _copy_stream(index: int) -> torch.cuda.Stream:
    # torch caches device memory by stream, so a new stream for each epoch would strand the last one's.
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]


def cuda_sender(device: torch.device) -> Send:
    """Sends batches through pinned memory on a side stream. A bare "cuda" is the caller's current device."""
    index = torch.cuda.current_device() if device.index is None else device.index
    target, side = torch.device("cuda", index), _copy_stream(index)

    def send(batch: Batch) -> Callable[[], Batch]:
        # A new thread starts on device 0, where pinning would make a context for every rank.
        torch.cuda.set_device(index)
        with torch.cuda.stream(side):
            # torch reuses pinned memory of its own only when the copies from it have finished.
            moved = map_tensors(batch, lambda tensor: tensor.pin_memory().to(target, non_blocking=True))
            copied = side.record_event()

        def receive() -> Batch:
            stream = torch.cuda.current_stream(index)
            stream.wait_event(copied)
            for value in moved.values():
                if isinstance(value, torch.Tensor):
                    # Else the side stream could reuse the memory while the step still reads it.
                    value.record_stream(stream)
            return moved

        return receive

    return send


def sent_ahead(epoch: _native.Epoch, send: Send) -> Iterator[Batch]:
    """An epoch's batches, each sent early on another thread, but counted only when it is handed over."""

    def fetch() -> tuple[Callable[[], Batch] | None, _native.Receipt]:
        batch, receipt = epoch.fetch()
        return None if batch is None else send(as_tensors(batch)), receipt

    process, left = os.getpid(), perf_counter()
    sender = ThreadPoolExecutor(1, "reelstore-send")
    try:
        coming = deque(sender.submit(fetch) for _ in range(AHEAD))
        while os.getpid() == process:
            asked = perf_counter()
            receive, receipt = coming.popleft().result()
            away, left = asked - left, perf_counter()
            receipt.confirm(left - asked, away)
            if receive is None:
                return
            coming.append(sender.submit(fetch))
            yield receive()
        raise RuntimeError("a forked process cannot go on with its parent's batches for a GPU")
    finally:
        sender.shutdown(wait=False, cancel_futures=True)
