"""Stores and their fields."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from reelstore import _native
from reelstore._forms import Axes, Batch, DTypes, Normalize, form_options
from reelstore._slicing import read_slice

Path: TypeAlias = "str | os.PathLike[str]"
Sample: TypeAlias = SupportsIndex | str
"""An index or a key."""


def open(path: Path | Iterable[Path]) -> Store:
    """Opens a store, or several with the same fields and categories as one."""
    return Store(_native.Store([path] if isinstance(path, str | os.PathLike) else list(path)))


def _reopen(paths: list[str], fingerprint: str, selection: tuple[int, int] | NDArray[Any]) -> Store:
    whole = _native.Store(paths)
    if whole.fingerprint() != fingerprint:
        raise _native.Error(f"{', '.join(paths)} has been rebuilt with other content since it was pickled")
    if isinstance(selection, tuple):
        return Store(whole.select_range(*selection))
    return Store(whole.select(selection.astype(np.int64)))


class Store:
    """An immutable table of samples by named fields: a file, several files, or a subset.

    `store[3]` and `store["key"]` give a dict of a sample's fields, with `None` for those that it lacks.
    """

    def __init__(self, native: _native.Store) -> None:
        """Use `reelstore.open`."""
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    @overload
    def __getitem__(self, sample: Sample) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, sample: slice) -> Store: ...
    def __getitem__(self, sample: Sample | slice) -> dict[str, Any] | Store:
        if isinstance(sample, slice):
            return self.select(np.arange(*sample.indices(len(self))))
        if isinstance(sample, list | tuple):
            raise TypeError("a store takes one index, key or slice; for several, use select() or batch()")
        try:
            return self._native.sample(sample)
        except KeyError as error:
            if isinstance(sample, str) and sample in self.fields:
                raise KeyError(f"{error.args[0]}; for the field, use .fields[{sample!r}]") from None
            if isinstance(sample, str) and sample in self.splits:
                raise KeyError(f"{error.args[0]}; for the split, use .split({sample!r})") from None
            raise

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._native.sample, range(len(self)))

    def __contains__(self, key: str) -> bool:
        """Whether a sample has this key."""
        try:
            return isinstance(key, str) and self._native.index(key) >= 0
        except KeyError:
            return False
        except ValueError:  # several have
            return True

    def __reduce__(self) -> tuple[Any, ...]:
        selection: Any = self._native.selection()
        if not isinstance(selection, tuple):
            selection = selection.astype(np.min_scalar_type(selection.max()))
        return _reopen, (self.paths, self.fingerprint, selection)

    def __repr__(self) -> str:
        first, *others = self.paths
        where = f"{first!r} and {len(others)} more" if others else repr(first)
        fields = "".join(f"\n  {field._summary()}" for field in self.fields.values())
        return f"<Store of {len(self)} sample{'s' * (len(self) != 1)} in {where}{fields}>"

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        """The fields by name, `key` and `split` among them."""
        return _Fields(self._native)

    @property
    def paths(self) -> list[str]:
        """The absolute paths of the files."""
        return self._native.paths()

    @property
    def fingerprint(self) -> str:
        """Tells these files' content from any other, whatever the subset."""
        return self._native.fingerprint()

    def _attribute(self, name: str) -> Any:
        return json.loads(self._native.attributes_json())[name]

    @property
    def attrs(self) -> dict[str, Any]:
        """The entries that were given to the writer. For several files, those of the first."""
        return dict(self._attribute("user"))

    @property
    def options(self) -> dict[str, Any]:
        """The options that shaped the content."""
        return dict(self._attribute("options"))

    @property
    def skipped(self) -> list[dict[str, str]]:
        """The `input` and the `reason` for everything that the build left out."""
        return list(self._attribute("skipped"))

    @property
    def splits(self) -> list[str]:
        """The names of the files' splits."""
        return self._native.split_names()

    def keys(self) -> list[str]:
        """The samples' keys in order. In a store without keys, a sample's number is its key."""
        return self._native.keys()

    def index(self, key: str) -> int:
        """The index of the sample with this key."""
        return self._native.index(key)

    def split(self, name: str) -> Store:
        """The samples of one split. Its name matches in any letter case."""
        return Store(self._native.split(name))

    def select(self, samples: Iterable[Sample] | Iterable[bool]) -> Store:
        """The samples with these indices or keys, in this order; or those marked in one boolean each."""
        return Store(self._native.select(self._indices(samples)))

    def batch(
        self,
        samples: Iterable[Sample],
        fields: Sequence[str] | None = None,
        *,
        dtype: DTypes = None,
        normalize: Normalize | None = None,
        axes: Axes | None = None,
        ignore: int | None = None,
    ) -> Batch:
        """The samples with these indices or keys, stacked and padded as a `Loader` does it."""
        options = form_options(fields, dtype, normalize, axes, ignore)
        batch = self._native.batch(self._indices(samples), options)
        warn_of_unscaled_means(self, options)
        return batch

    def _indices(self, samples: Iterable[Any]) -> NDArray[np.int64]:
        if isinstance(samples, str):
            raise TypeError(f"expected a list of indices or keys, not the one key {samples!r}")
        given: Any = samples if hasattr(samples, "__array__") else list(samples)
        array = np.asarray(given)
        if array.ndim != 1:
            raise TypeError(f"expected a list of indices or keys, not an array of shape {array.shape}")
        if array.dtype == bool:
            if len(array) != len(self):
                raise IndexError(f"there are {len(array)} booleans for {len(self)} samples")
            return np.flatnonzero(array).astype(np.int64)
        if array.dtype.kind == "i" or (array.dtype.kind == "u" and array.itemsize < 8):
            return array.astype(np.int64, copy=False)
        return np.fromiter(map(self._native.index, given), np.int64)


def warn_of_unscaled_means(store: Store, options: Mapping[str, Any]) -> None:
    """Other libraries take means in 0..255, which here would turn every picture almost flat."""
    normalize = options["normalize"]
    if normalize is None:
        return
    if not isinstance(normalize, dict):
        normalize = dict.fromkeys(options["fields"] or store.fields, normalize)
    for name, (mean, _) in normalize.items():
        field = store.fields.get(name)
        if min(mean) > 1 and field is not None and field.role == "image" and field.dtype.kind == "u":
            top = np.iinfo(field.dtype).max
            advice = f"{name!r} is scaled to 0..1 first, so divide mean and std by {top}"
            warnings.warn(f"normalize has a mean of {mean}, but {advice}", stacklevel=3)


class _Fields(Mapping[str, "Field"]):
    """A store's fields. Asking for one that it lacks lists those that it has."""

    def __init__(self, store: _native.Store) -> None:
        self._store = store
        self._fields = {field.name: field for field in (Field(store, native) for native in store.fields())}

    def __getitem__(self, name: str) -> Field:
        return self._fields[name] if name in self._fields else Field(self._store, self._store.field(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)


def _field_of(store: Store, name: str) -> Field:
    return store.fields[name]


class Field:
    """One field of a store.

    `field[3]` copies a sample, and `field[3, 10:26:2]` part of one, reading only that part.
    """

    name: str
    role: str
    """`image`, `mask`, `tensor`, `text` or `category`."""
    shape: tuple[int | None, ...]
    """A sample's dimensions, with `None` where they vary."""
    tiled: bool

    def __init__(self, store: _native.Store, native: _native.Field) -> None:
        """Use `Store.fields`."""
        self._store, self._native = store, native
        self.name, self._dtype, self.role, shape, self.tiled = native.describe()
        self.shape = tuple(shape)
        # How many of the leading axes are frames, rows and columns.
        self._axes = len(shape) - 1 if self.role == "image" else min(len(shape), 3)

    def __len__(self) -> int:
        return len(self._store)

    def __iter__(self) -> Iterator[Any]:
        return map(self._native.get, range(len(self)))

    def __getitem__(self, index: Sample | tuple[Any, ...]) -> Any:
        if not isinstance(index, tuple | slice):
            return self._native.get(index)
        if isinstance(index, slice) or not index or isinstance(index[0], slice):
            raise TypeError(
                "a field is indexed one sample at a time, as in field[0, 10:20]; Store.batch stacks several"
            )
        sample = index[0]
        if len(index) == 1:
            return self._native.get(sample)
        if self.role == "text":
            raise TypeError(f"text is read whole; slice {self.name}[{sample!r}] afterwards")
        if (block := self._native.block(index, self._axes)) is not None:
            return block
        shape = self._native.shape_of(sample)
        if shape is None:
            return None
        return read_slice(partial(self._native.window, sample), shape, self._axes, index[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return _field_of, (Store(self._store), self.name)

    def _summary(self) -> str:
        form = "" if self.role in ("text", "category") else f" {self._dtype} {self.shape}"
        return f"{self.name!r}: {self.role}{form}{', tiled' if self.tiled else ''}"

    def __repr__(self) -> str:
        return f"<Field {self._summary()}>"

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements. bfloat16, which numpy lacks, is read as float32."""
        return np.dtype("float32" if self._dtype == "bfloat16" else self._dtype)

    @property
    def names(self) -> list[str] | None:
        """The name of each id of a category, or of each value of a mask that has names."""
        return self._native.names() or ([] if self.role == "category" else None)

    @property
    def ignore(self) -> int | None:
        """The mask value that means "not labelled"."""
        return self._native.ignore()

    @cached_property
    def _moments(self) -> tuple[list[float], list[float]]:
        return self._native.mean_and_std()

    @property
    def mean(self) -> NDArray[np.float64]:
        """Each channel's mean over this store or subset, in `normalize`'s units."""
        return np.array(self._moments[0])

    @property
    def std(self) -> NDArray[np.float64]:
        """Each channel's standard deviation over this store or subset, in `normalize`'s units."""
        return np.array(self._moments[1])

    def shape_of(self, sample: Sample) -> tuple[int, ...] | None:
        """A sample's dimensions, or `None` if it lacks the field."""
        return self._native.shape_of(sample)

    def view(self, sample: Sample) -> NDArray[Any] | None:
        """A sample without copying: read-only, and keeping the file mapped. Not for tiled fields.

        torch ignores the read-only mark, and a write through it crashes the process.
        """
        return self._native.view(sample)

    def memmap(self) -> NDArray[Any]:
        """A whole file's field as one read-only array, without checking checksums.

        Sequences of unequal length are joined along their first axis.
        """
        return self._native.memmap()

    def sample_points(
        self, sample: Sample, n: int = 1, seed: int | None = None, values: Iterable[int] | None = None
    ) -> NDArray[np.int64]:
        """`n` rows of `([t,] y, x)`, drawn exactly uniformly from a mask's pixels that have one of `values`.

        By default any value counts that is neither 0 nor the ignore value. Without a seed, each call differs.
        """
        if n < 0 or (seed is not None and seed < 0):
            raise ValueError(f"n={n} and seed={seed} cannot be negative")
        seed = int.from_bytes(os.urandom(8), "little") if seed is None else seed
        points = self._native.sample_points(sample, n, seed, None if values is None else list(values))
        return np.ascontiguousarray(points.reshape(-1, 3)[:, 3 - len(self.shape) :])
