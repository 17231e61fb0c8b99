"""Takes a sample apart into values for fields, and a form that says how `rebuild` puts them together."""

import copyreg
import sys
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reelstore import _values
from reelstore._cache.classes import Classes, name_of
from reelstore._writer import Kind, naming, setting_for, text_kind

Form: TypeAlias = tuple[Any, ...]
"""A tag, and literals or further forms. Those without further forms stand for the next leaf."""

FORM_FIELD = "_form"
"""Holds the form of the samples that are not built like the first."""

_RESERVED = ("", "key", "split", FORM_FIELD, "_index", "_frames", "_box", "_flip")
_NUMBERS: dict[type, str] = {bool: "bool", int: "int64", float: "float64"}
_STORABLE = frozenset(map(np.dtype, "?BbHhIiqefdFD"))
_MOST_ITEMS = 64
"""A longer list or dict within a sample is one pickled value, not a field for each item."""
_MOST_DEPTH = 64


class Leaf(NamedTuple):
    name: str
    kind: Kind
    value: Any
    """Text, or an array that nothing else refers to."""
    pickled: bool = False


class Flat(NamedTuple):
    form: Form
    leaves: list[Leaf]


@dataclass(frozen=True)
class Layout:
    """The options of `cache` that say how samples are stored."""

    names: Sequence[str] | None
    roles: Mapping[str, str]
    dtype: str | Mapping[str, str] | None
    axes: str | Mapping[str, str] | None
    ignore: int | Mapping[str, int] | None


def flatten(sample: object, layout: Layout, classes: Classes) -> Flat:
    flattener = _Flattener(layout, classes)
    return Flat(flattener.top(sample), flattener.leaves)


def _number_type(items: Sequence[Any]) -> str | None:
    """The dtype of items that are numbers of one type, or equally long lists of such."""
    kinds = set(map(type, items))
    if kinds == {list} and len(set(map(len, items))) == 1:
        items = [number for row in items for number in row]
        kinds = set(map(type, items))
    if len(kinds) != 1 or (kinds == {int} and not -(2**63) <= min(items) <= max(items) < 2**63):
        return None
    return _NUMBERS.get(kinds.pop())


def _is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)


def _is_only_attributes(value: Any) -> bool:
    """Whether pickle would make this object from its class and its `__dict__` alone."""
    kind = type(value)
    if hasattr(kind, "__setstate__") or not hasattr(value, "__dict__") or callable(value):
        return False
    reduced: list[Any] = [*value.__reduce_ex__(4), None, None]
    make, arguments, state, *items = reduced
    plain = make is copyreg.__newobj__ and len(arguments) == 1  # type: ignore[attr-defined]
    return plain and type(state) is dict and state.keys() == vars(value).keys() and not any(items)


def _narrowed(array: _values.Array, dtype: str) -> _values.Array:
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype, order="C")
    if np.isinf(narrow).any() and (lost := np.isinf(narrow) & np.isfinite(array)).any():
        raise ValueError(
            f"{array[lost][0]:g} overflows {dtype}, which ends at {float(np.finfo(dtype).max):g}; "
            "scale the values, or leave this field out of dtype="
        )
    return narrow


class _Flattener:
    def __init__(self, layout: Layout, classes: Classes) -> None:
        self.leaves: list[Leaf] = []
        self._layout, self._classes = layout, classes
        self._taken: set[str] = set()

    def top(self, sample: Any) -> Form:
        names, kind = self._layout.names, type(sample)
        if names is None:
            if kind is list and len(sample) <= _MOST_ITEMS and not _number_type(sample):
                return self._sequence(sample, map(str, range(len(sample))), 0)
            return self._form(sample, "", 0)
        items = sample if isinstance(sample, tuple | list) else [sample]
        if isinstance(sample, Mapping):
            raise ValueError("names= is for tuples; the fields of a dict are named by its keys")
        if len(items) != len(names):
            raise ValueError(f"there are {len(names)} names for a sample of {len(items)} values")
        return self._sequence(sample, names, 0) if items is sample else self._form(sample, names[0], 1)

    def _leaf(self, name: str, kind: Kind, value: Any, *, pickled: bool = False) -> None:
        name = name or "0"
        while name in self._taken or (name in _RESERVED and (name, kind.role) != ("split", "category")):
            name += "_"
        self._taken.add(name)
        self.leaves.append(Leaf(name, kind, value, pickled))

    def _sequence(self, items: Any, names: Iterable[str], depth: int) -> Form:
        forms = tuple(self._form(item, name, depth + 1) for item, name in zip(items, names, strict=True))
        if type(items) in (tuple, list):
            return type(items).__name__, forms
        return "namedtuple" if hasattr(items, "_fields") else "sequence", forms, name_of(type(items))

    def _entries(self, entries: Mapping[Any, Any], prefix: str, depth: int) -> Form:
        return tuple((key, self._form(item, f"{prefix}{key}", depth + 1)) for key, item in entries.items())

    def _form(self, value: Any, name: str, depth: int) -> Form:
        kind, prefix = type(value), f"{name}." if name else ""
        if depth > _MOST_DEPTH:
            raise ValueError(f"a sample holds itself, or nests more than {_MOST_DEPTH} deep")
        if value is None:
            return ("none",)
        if kind in _NUMBERS and (kind is not int or -(2**63) <= value < 2**63):
            self._leaf(name, Kind(_NUMBERS[kind], "tensor", 0), np.array(value, _NUMBERS[kind]))
            return ("number",)
        if kind is str and _is_utf8(value):
            self._leaf(name, text_kind(name, self._layout.roles.get(name)), value)
            return ("text",)
        if form := self._array_form(value, name, depth):
            return form
        few = isinstance(value, tuple | list | dict) and (depth == 0 or len(value) <= _MOST_ITEMS)
        if kind is list or (kind is tuple and depth > 0):
            if dtype := _number_type(value):
                array = np.array(value, dtype)
                self._leaf(name, Kind(dtype, "tensor", array.ndim), array)
                return "numbers", kind.__name__
            # Lists of words or records vary in length, and would make ever more fields.
            few = few and (kind is tuple or all(map(_is_array, value)))
        if few and (kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields"))):
            labels = getattr(value, "_fields", range(len(value)))
            return self._sequence(value, (f"{prefix}{label}" for label in labels), depth)
        if few and kind in (dict, OrderedDict) and {str, int} >= set(map(type, value)):
            return kind.__name__, self._entries(value, prefix, depth)
        try:
            if not _is_only_attributes(value):
                pickled = np.frombuffer(self._classes.dumps(value), np.uint8)
                self._leaf(name, Kind("uint8", "tensor", 1), pickled, pickled=True)
                return ("pickled",)
        except Exception as error:  # Objects refuse to be pickled with all kinds of exceptions.
            raise TypeError(f"field {name or '0'!r}: a {kind.__name__} cannot be stored: {error}") from None
        return "object", self._entries(vars(value), prefix, depth), name_of(kind)

    def _array_form(self, value: Any, name: str, depth: int) -> Form | None:
        kind, field = type(value), name or "0"
        if kind is bytes:
            self._leaf(name, Kind("uint8", "tensor", 1), np.frombuffer(value, np.uint8))
            return ("bytes",)
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            if value.dtype.kind in "biufc" and value.dtype.newbyteorder("=") in _STORABLE and value.ndim < 8:
                return "scalar" if isinstance(value, np.generic) else "array", *self._array(value, field)
        elif _values.is_tensor(value):
            torch = sys.modules["torch"]
            plain = value if kind is torch.Tensor else value.as_subclass(torch.Tensor)
            if plain.layout is torch.strided and plain.ndim < 8 and plain.dtype is not torch.uint64:
                form = ("tensor", *self._array(plain, field))
                if kind is torch.Tensor:
                    return form
                return "subclass", form, self._entries(vars(value), f"{field}.", depth), name_of(kind)
        elif _values.is_picture(value):
            if self._layout.roles.get(field) == "image" and _values.in_colours(value) is not value:
                raise ValueError(
                    f'field {field!r}: for the role image, convert("RGB") this {value.mode} picture'
                )
            palette = value.palette and (value.palette.mode, bytes(value.getpalette(None)))
            return "picture", *self._array(value, field), value.mode, palette, value.info.get("transparency")
        return None

    def _array(self, value: Any, name: str) -> tuple[str, str | None]:
        """Adds a leaf, and returns the dtype and the axes that the value had."""
        role, axes = self._layout.roles.get(name, "tensor"), None
        try:
            array, dtype = _values.as_array(value)
            if role in ("image", "mask"):
                axes = self._axes(value, array.shape, name, role)
                array = _values.to_stored_axes(array, axes, role)
            else:
                role = "tensor"
            if array.dtype.kind == "c":
                array = np.stack([array.real, array.imag], axis=-1)
            narrow = setting_for(self._layout.dtype, name, array.ndim > 0)
            if narrow and array.dtype.kind == "f" and array.itemsize > np.dtype(narrow).itemsize:
                array = _narrowed(array, narrow)
            else:
                # A copy, since a dataset may fill one buffer again and again.
                array = np.array(array, order="C")
        except (TypeError, ValueError):
            with naming(f"field {name!r}"):
                raise
        stored = dtype if dtype == "bfloat16" else _values.element_name(array)
        self._leaf(name, Kind(stored, role, array.ndim), array)
        return dtype, axes

    def _axes(self, value: Any, shape: tuple[int, ...], name: str, role: str) -> str:
        if _values.is_picture(value):
            return "HWC"[: len(shape)]
        if axes := setting_for(self._layout.axes, name, role == "image"):
            return str(axes)
        if role == "image":
            return _values.image_axes(shape, torch=_values.is_tensor(value))
        if len(shape) == 3:
            return "CHW" if shape[0] == 1 else "HWC" if shape[2] == 1 else "THW"
        return "TCHW" if len(shape) == 4 else "HW"


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or _values.is_tensor(value) or _values.is_picture(value)
