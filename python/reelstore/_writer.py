"""Writing a store from Python."""

from __future__ import annotations

import json
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from reelstore import _native, _values
from reelstore._store import Path

Role: TypeAlias = Literal["image", "mask", "tensor", "text", "category"]
Tile: TypeAlias = Literal["auto", "on", "off"] | bool

_ROLES = ("image", "mask", "tensor", "text", "category")
_TILED: dict[Tile, bool | None] = {"auto": None, "on": True, True: True, "off": False, False: False}


class Kind(NamedTuple):
    """What all values of a field have in common."""

    dtype: str
    role: str
    ndim: int


def kinds_of(writer: _native.Writer) -> dict[str, Kind]:
    return {name: Kind(*kind) for name, *kind in writer.fields()}  # type: ignore[arg-type]


def text_kind(name: str, role: str | None) -> Kind:
    """The kind of a field of text, which has this role if the user gave one."""
    if role == "category" or (role is None and name in ("split", "label")):
        return Kind("int64", "category", 0)
    if role not in (None, "text"):
        raise TypeError(f"its role is {role}, but the value is text")
    return Kind("uint8", "text", 1)


def check_settings(roles: Mapping[str, str], axes: str | Mapping[str, str] | None) -> None:
    for name, role in roles.items():
        if role not in _ROLES:
            raise ValueError(f"roles[{name!r}] must be one of {', '.join(_ROLES)}, not {role!r}")
    for order in axes.values() if isinstance(axes, Mapping) else [] if axes is None else [axes]:
        _values.check_axes(order)


def setting_for(setting: Any, name: str, applies: bool) -> Any:
    """A field's entry in a dict of settings; or the one setting, if it applies to such a field."""
    return setting.get(name) if isinstance(setting, Mapping) else setting if applies else None


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Starts the message of a `TypeError` or `ValueError` with what it is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{subject}: {error}") from None


def _plain(value: Any) -> Any:
    """A value of `attrs` that `json` does not know, as one that it does."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def _exact_integer(digits: str) -> None:
    if not -(2**63) <= int(digits) < 2**64:
        raise ValueError(f"{digits} does not fit in 64 bits")


def _attrs_json(attrs: Mapping[str, Any]) -> str:
    with naming("attrs"):
        text = json.dumps(dict(attrs), default=_plain, allow_nan=False)
        json.loads(text, parse_int=_exact_integer)
    return text


def _converted(array: _values.Array, kind: Kind) -> _values.Array | None:
    """Numbers in a field's dtype, unless that changes one, makes floats integers, or mixes in bools."""
    if kind.dtype == "bfloat16":
        return None
    dtype = np.dtype(kind.dtype)
    if array.size and array.dtype.kind not in {"b": "b", "f": "iuf"}.get(dtype.kind, "iu"):
        return None
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    # Python compares an integer with a float exactly, where numpy rounds it first.
    same = (result.astype(object) == array.astype(object)) | (array != array)
    return result if np.all(same) else None


class Writer:
    """Writes a store sample by sample. It appears, complete, when the `with` block ends without an exception.

    Args:
        path: The store.
        roles: The role of each field that is not a tensor or text: `image`, `mask` or `category`.
        attrs: Anything that JSON can hold, for `Store.attrs`.
        tile: Whether images and masks are tiled. `auto` tiles a field whose first is over 4096 pixels a side.
        overwrite: Replace an existing file.
        ignore: The mask value that means "not labelled", or a dict of them by field.
        names: By field, the name of each id of a category or of each value of a mask.
        axes: The order in which images are given, such as `CHW`, or a dict by field.
    """

    def __init__(
        self,
        path: Path,
        roles: Mapping[str, Role] | None = None,
        attrs: Mapping[str, Any] | None = None,
        tile: Tile = "auto",
        overwrite: bool = False,
        *,
        ignore: int | Mapping[str, int] | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        axes: str | Mapping[str, str] | None = None,
    ) -> None:
        if tile not in _TILED:
            raise ValueError(f'tile must be "auto", "on", "off" or a bool, not {tile!r}')
        self._names = {name: list(names) for name, names in (names or {}).items()}
        self._roles: dict[str, str] = {**dict.fromkeys(self._names, "category"), **(roles or {})}
        check_settings(self._roles, axes)
        if ignore is not None and "mask" not in self._roles.values():
            raise ValueError('ignore= is for masks, and there is none; pass roles={name: "mask"}')
        self._tiled, self._ignore, self._axes = _TILED[tile], ignore, axes
        self._kinds: dict[str, Kind] = {}
        self._count, self._closed = 0, False
        self._lock, self._process = threading.Lock(), os.getpid()
        self._native = _native.Writer(path, overwrite, _attrs_json(attrs or {}), None)

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Writer:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if os.getpid() != self._process:
            return
        if kind is None:
            self.close()
        else:
            self.abort()

    def add(self, sample: Mapping[str, Any], key: str | int | None = None) -> None:
        """Adds a sample. It lacks the fields that it does not name, and those that are `None`.

        A sample that does not fit raises `ValueError` or `TypeError`, and the writer goes on without it.
        """
        if not isinstance(sample, Mapping):
            raise TypeError(f"a sample is a dict of fields by name, not a {type(sample).__name__}")
        if os.getpid() != self._process:
            raise _native.Error("a writer works only in the process that made it; write a store in each")
        if key is not None:
            if sample.get("key") not in (None, key):
                raise ValueError(f"key={key!r} differs from the sample's own key {sample['key']!r}")
            sample = {"key": None, **sample} | {"key": key}
        with self._lock:
            entries = []
            for name, value in sample.items():
                if value is not None:
                    try:
                        entries.append(self._entry(name, value))
                    except (TypeError, ValueError):
                        with naming(f"sample {self._count}, field {name!r}"):
                            raise
            self._native.add(entries)
            self._count += 1
            if any(declaration for _, _, declaration in entries):
                self._kinds = kinds_of(self._native)

    def close(self) -> None:
        """Completes the store, unless the writer is closed already."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._native.finish("{}")
        settings = (self._roles, self._ignore, self._axes)
        named = {name for setting in settings if isinstance(setting, Mapping) for name in setting}
        if self._count and (unused := named - self._kinds.keys()):
            warnings.warn(f"the writer has settings for {sorted(unused)}, which no sample had", stacklevel=2)

    def abort(self) -> None:
        """Drops everything that was added, and leaves the target as it was."""
        with self._lock:
            self._closed = True
            self._native.close(False)

    def _entry(self, name: str, value: Any) -> _native.Entry:
        if not isinstance(name, str):
            raise TypeError("a field's name must be text")
        known = self._kinds.get(name)
        role = known.role if known else self._roles.get(name)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif name == "key" and isinstance(value, int | np.integer):
            value = str(value)
        elif role == "category" and not isinstance(value, str):
            value = self._name_of(name, value)
        if isinstance(value, str):
            kind = text_kind(name, role)
        elif role == "text" or name in ("key", "split"):
            raise TypeError(f"it holds text, not a {type(value).__name__}")
        else:
            value, kind = self._array(name, value, role or "tensor", known)
        if known:
            return name, value, None
        ignore = setting_for(self._ignore, name, kind.role == "mask")
        return name, value, (kind.dtype, kind.role, self._tiled, self._names.get(name, []), ignore)

    def _name_of(self, name: str, number: Any) -> str:
        if name not in self._names:
            raise TypeError(f"a category takes text, or ids if the writer has names={{{name!r}: [...]}}")
        names = self._names[name]
        if not hasattr(number, "__index__") or not 0 <= number < len(names):
            raise ValueError(f"{number!r} is not the id of one of its {len(names)} names")
        return names[int(number)]

    def _array(self, name: str, value: Any, role: str, known: Kind | None) -> tuple[_values.Array, Kind]:
        picture = _values.is_picture(value)
        array, dtype = _values.as_array(_values.in_colours(value) if picture and role == "image" else value)
        axes = None if picture else setting_for(self._axes, name, role == "image")
        if role == "image":
            torch = _values.is_tensor(value)
            axes = axes or ("HWC"[: array.ndim] if picture else _values.image_axes(array.shape, torch=torch))
        elif role == "mask" and not axes:
            _values.refuse_channels(array.shape, picture=picture)
        if axes and role in ("image", "mask"):
            array = _values.to_stored_axes(array, axes, role)
        if known is None:
            return array, Kind(dtype, role, array.ndim)
        untyped = isinstance(value, list | tuple)
        if untyped and array.shape == (0,) and known.ndim > 1:
            array = array.reshape((0,) * known.ndim)
        if dtype != known.dtype:
            free = (untyped or array.ndim == 0) and dtype != "bfloat16"
            converted = _converted(array, known) if free else None
            if converted is None:
                given = f"{value!r} is" if array.ndim == 0 else "this value is"
                raise ValueError(f"it holds {known.dtype}, but {given} {dtype}; give all samples one type")
            array = converted
        return array, known
