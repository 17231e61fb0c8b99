"""A store as a map-style dataset."""

import operator
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, SupportsIndex

import numpy as np
import torch

from reelstore._forms import Axes, DTypes, Normalize
from reelstore._store import Field, Store
from reelstore._transforms import Clip, Crops
from reelstore.torch._loader import Loader

# A `DataLoader` collates Python's numbers into just these types.
_PYTHON_NUMBERS = frozenset(map(np.dtype, ("bool", "int64", "float64")))


def _tensor_class(field: Field, axes: str) -> type[torch.Tensor] | None:
    """The class by which torchvision's transforms know what to do with a field."""
    channels_first = axes.upper() in ("CHW", "TCHW") or (axes.upper() == "CTHW" and len(field.shape) == 3)
    if not (field.role == "mask" or (field.role == "image" and channels_first)) or not find_spec(
        "torchvision"
    ):
        return None
    from torchvision.tv_tensors import Image, Mask, Video  # type: ignore[import-untyped]

    kind: type[torch.Tensor] = Mask if field.role == "mask" else Image if len(field.shape) == 3 else Video
    return kind


def _rows(column: Any, kind: type[torch.Tensor] | None) -> Sequence[Any]:
    """A batch's column as one value an item."""
    if type(column) is list:
        return column
    if type(column) is not np.ndarray:
        rows: Sequence[Any] = column.unbind()
    elif column.ndim > 1:
        # Unlike views of one tensor, these are pickled without their neighbours.
        rows = [torch.from_numpy(column[item]) for item in range(len(column))]
    else:
        rows = column.tolist() if column.dtype in _PYTHON_NUMBERS else torch.from_numpy(column).unbind()
    return rows if kind is None else [row.as_subclass(kind) for row in rows]


class Dataset(torch.utils.data.Dataset[Any]):
    """A store's samples as dicts, for a `DataLoader`. Only the clip or crop of each is read.

    Images have channels first (`CHW` or `TCHW`) unless `axes` says otherwise. With torchvision installed,
    they and the masks are `tv_tensors`. Draws come from torch's generator, so they differ in each worker and
    epoch and follow `torch.manual_seed`. A clip is random unless it names a mode.

    Args:
        transform: Gets each dict, and returns the item.

    The other options are those of `reelstore.Loader`.
    """

    def __init__(
        self,
        store: Store,
        *,
        fields: Sequence[str] | None = None,
        repeat: int = 1,
        clip: Clip | None = None,
        crop: Crops | None = None,
        hflip: float = 0.0,
        vflip: float = 0.0,
        dtype: DTypes = None,
        normalize: Normalize | None = None,
        axes: Axes | None = None,
        ignore: int | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        if not isinstance(store, Store):
            raise TypeError(f"a dataset needs a store from reelstore.open, not {store!r}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of an item, not {transform!r}")
        self.store, self.transform = store, transform
        self._options: dict[str, Any] = {
            "fields": [fields] if isinstance(fields, str) else None if fields is None else list(fields),
            "repeat": repeat,
            "clip": clip,
            "crop": crop,
            "hflip": hflip,
            "vflip": vflip,
            "dtype": dtype,
            "normalize": normalize,
            "axes": axes,
            "ignore": ignore,
        }
        self._open()

    def _open(self) -> None:
        options, store = self._options, self.store
        arrays = [
            field
            for name, field in store.fields.items()
            if (options["fields"] is None or name in options["fields"])
            and (field.shape and field.role != "text" and len(store) and field.shape_of(0) is not None)
        ]
        ranks = {len(field.shape) for field in arrays if field.role == "image"}
        axes = options["axes"] or ("TCHW" if 4 in ranks else "CHW" if ranks else None)
        native = Loader(store, shuffle=True, world_size=1, **{**options, "axes": axes})._native
        self._take, self._len = native.take, native.items()
        self._classes = {field.name: _tensor_class(field, axes or "") for field in arrays}
        self._varies = any(None in field.shape for field in arrays)
        self._draws = any(options[name] for name in ("clip", "crop", "hflip", "vflip"))

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_take", "_len", "_classes", "_varies", "_draws")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __len__(self) -> int:
        return self._len

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._len} items from {len(self.store)} samples>"

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self._items([index])[0]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """The items that `dataset[index]` would give, read together where that pads none of them."""
        if self._varies or type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._items(indices)

    def _position(self, index: SupportsIndex) -> int:
        number = operator.index(index)
        if not -self._len <= number < self._len:
            raise IndexError(f"index {number} is out of range for {self._len} items")
        return number % self._len

    def _items(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        key = int(torch.randint(1 << 62, (), device="cpu")) if self._draws else 0
        batch = self._take(list(map(self._position, indices)), key)
        columns = [_rows(column, self._classes.get(name)) for name, column in batch.items()]
        items = [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]
        return items if self.transform is None else [self.transform(item) for item in items]
