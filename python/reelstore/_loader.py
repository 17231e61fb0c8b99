"""The loader of numpy batches."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reelstore import _native
from reelstore._forms import Axes, Batch, DTypes, Normalize, form_options
from reelstore._store import Store, warn_of_unscaled_means
from reelstore._transforms import Clip, Crops, transform_options


class Sampler:
    """Stands where frameworks look for a `DistributedSampler`, to tell it the epoch."""

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch


class Loader:
    """Shuffled, augmented batches of a store, as dicts of numpy arrays, made on the loader's own threads.

    Every `iter()` starts the next epoch. Order and draws depend only on the store, these options, the epoch
    and the position. A batch that is kept is never overwritten.

    Args:
        batch_size: Items in a batch, on each rank.
        fields: Only these fields; `key` too only if it is named.
        repeat: How many times each sample comes in an epoch.
        weights: One for each sample, to draw with replacement; or a column's name, to balance its classes.
        bucket: Put samples of similar length into a batch.
        crop: A crop, a `Resize`, or `[Resize, crop]`. One draw serves all images and masks of a sample.
        hflip: The probability of mirroring left and right; `vflip` likewise.
        dtype: For image fields, where a float type scales integers to 0..1; or a dict by field.
        normalize: `(mean, std)` in 0..1 units for image fields, or a dict by field.
        axes: The order of an image field's axes.
        ignore: Overrides the masks' own "not labelled" value.
        threads: By default this rank's share of the cores.
        cache_bytes: How much of the data stays in the page cache. By default what there is room for.
    """

    batch_sampler: ClassVar[None] = None
    """Lightning expects this beside a `sampler`."""

    # For subclasses whose framework has bfloat16: makes its array from the bits.
    _from_bfloat16_bits: ClassVar[Callable[[NDArray[np.uint16]], Any] | None] = None

    def __init__(
        self,
        store: Store,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        seed: int = 0,
        fields: Sequence[str] | None = None,
        drop_last: bool = False,
        repeat: int = 1,
        weights: ArrayLike | str | None = None,
        bucket: bool = False,
        clip: Clip | None = None,
        crop: Crops | None = None,
        hflip: float = 0.0,
        vflip: float = 0.0,
        dtype: DTypes = None,
        normalize: Normalize | None = None,
        axes: Axes | None = None,
        ignore: int | None = None,
        threads: int | None = None,
        cache_bytes: float | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if not isinstance(store, Store):
            hint = "; pass its .store" if isinstance(getattr(store, "store", None), Store) else ""
            raise TypeError(f"a loader needs a store from reelstore.open, not {store!r}{hint}")
        if weights is not None and not isinstance(weights, str):
            weights = np.array(weights, dtype=np.float64)
            if weights.ndim != 1:
                raise ValueError(f"weights must be one number a sample, not of shape {weights.shape}")
        self.store, self.batch_size = store, batch_size
        self._options = {
            "batch_size": batch_size,
            "shuffle": shuffle,
            "seed": seed,
            "drop_last": drop_last,
            "repeat": repeat,
            "weights": weights,
            "bucket": bucket,
            "hflip": hflip,
            "vflip": vflip,
            "threads": threads,
            "cache_bytes": int(cache_bytes) if isinstance(cache_bytes, float) else cache_bytes,
            "rank": rank,
            "world_size": world_size,
            **transform_options(clip, crop),
            **form_options(
                fields,
                dtype,
                normalize,
                axes,
                ignore,
                has_bfloat16=type(self)._from_bfloat16_bits is not None,
            ),
        }
        self._open()
        warn_of_unscaled_means(store, self._options)

    def _open(self) -> None:
        self._native = _native.Loader(self.store._native, self._options, type(self)._from_bfloat16_bits)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._native)

    def __iter__(self) -> Iterator[Batch]:
        return self._native.epoch()

    def __repr__(self) -> str:
        batches = f"{len(self)} batches of {self.batch_size}"
        return f"<{type(self).__name__} of {batches} from {len(self.store)} samples>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_native": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        self._native.load_state_json(json.dumps(state["_native"]))

    @property
    def sampler(self) -> Sampler:
        """Has `set_epoch`, for frameworks that call it there."""
        return Sampler(self.set_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next `iter()`. The epoch that was just loaded keeps its position."""
        if epoch < 0:
            raise ValueError(f"epoch {epoch} is negative")
        self._native.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, counting delivered items. It is the same on every rank."""
        return dict(json.loads(self._native.state_json()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `iter()` go on from `state`. Another store, selection, seed or order refuses it."""
        self._native.load_state_json(json.dumps(dict(state)))

    def stats(self) -> dict[str, Any]:
        """Whether training waits for data (`wait_fraction`), and on what (`bottleneck`)."""
        return dict(json.loads(self._native.stats_json()))
