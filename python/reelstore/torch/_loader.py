"""The loader of tensors, with its rank taken from `torch.distributed`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import reelstore
from reelstore import _native
from reelstore._forms import Batch
from reelstore.torch._transfer import as_tensors, cuda_sender, map_tensors, sent_ahead


def _bfloat16(bits: NDArray[np.uint16]) -> torch.Tensor:
    return torch.from_numpy(bits.view(np.int16)).view(torch.bfloat16)


def _usable(device: torch.device | str | int | None) -> torch.device:
    device = torch.device("cpu" if device is None else device)
    if device.type != "cuda":
        torch.empty(0, device=device)
    # Counting makes no CUDA context, which would stand on the wrong GPU before a rank has chosen its own.
    elif (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"there is no device {device}: torch finds {count} CUDA devices")
    return device


class Loader(reelstore.Loader):
    """A `reelstore.Loader` whose batches hold tensors. It takes the place of a `DataLoader` and its sampler.

    Args:
        device: Where the tensors arrive. For a CUDA device they are pinned and copied during the step before.
        transform: Gets each batch on the device, and returns what the loop gets.
        rank: With `world_size`, by default from `torch.distributed`, as soon as it has a process group.
        world_size: `1` gives this process all the data whatever the group.
        options: Those of `reelstore.Loader`. `dtype` may be bfloat16.
    """

    _from_bfloat16_bits = _bfloat16

    def __init__(
        self,
        store: reelstore.Store,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        device: torch.device | str | int | None = None,
        transform: Callable[[Batch], Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        if (rank is None) != (world_size is None) and world_size != 1:
            raise ValueError("give both rank and world_size, or neither to take them from torch.distributed")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, not {transform!r}")
        self.device, self.transform = _usable(device), transform
        self._follows_group = world_size is None
        world_size = 1 if world_size is None else world_size
        super().__init__(store, batch_size, shuffle, rank=rank or 0, world_size=world_size, **options)

    def _join_group(self) -> None:
        group = torch.distributed
        if self._follows_group and group.is_available() and group.is_initialized():
            place = {"rank": group.get_rank(), "world_size": group.get_world_size()}
            self._native.set_ranks(**place)
            self._options.update(place)

    def __len__(self) -> int:
        self._join_group()
        return super().__len__()

    def __iter__(self) -> Iterator[Any]:
        self._join_group()
        return self._batches(self._native.epoch())

    def _batches(self, epoch: _native.Epoch) -> Iterator[Any]:
        self._join_group()
        batches: Iterator[Batch] = map(as_tensors, epoch)
        if self.device.type == "cuda":
            batches = sent_ahead(epoch, cuda_sender(self.device))
        elif self.device.type != "cpu":
            batches = (map_tensors(batch, lambda tensor: tensor.to(self.device)) for batch in batches)
        yield from batches if self.transform is None else (self.transform(batch) for batch in batches)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, counting delivered items. It is the same on every rank."""
        self._join_group()
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `iter()` go on from `state`. Another store, selection, seed or order refuses it."""
        self._join_group()
        super().load_state_dict(state)
