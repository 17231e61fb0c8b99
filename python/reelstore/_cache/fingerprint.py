"""A digest of an object and all that it refers to, which is the same in every process.

Objects are taken apart by pickle's protocol. Pickles themselves will not do, even cloudpickle's or dill's:
they name an importable function without its code, and hold line numbers, the order of sets, and which equal
objects happen to be one.
"""

import copyreg
import functools
import hashlib
import marshal
import os
import random
import sys
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from reelstore import _values
from reelstore._cache import code
from reelstore._cache.files import stamp

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_MOST_DEPTH = 180
"""Objects further down than this count by their type alone."""
_LARGEST_READ_MAP = 256 << 20
_BAND = 1 << 20
_CLASS_BOOKKEEPING = frozenset(
    "__dict__ __weakref__ __doc__ __firstlineno__ __slotnames__ __annotations__ __annotate_func__ "  # noqa: SIM905
    "__annotations_cache__ __dataclass_fields__ __orig_bases__ __parameters__ _abc_impl".split()
)


def _is_generator(value: object) -> bool:
    kinds = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
    return isinstance(value, kinds) or _values.is_instance(value, "torch", "Generator")


def _digest(parts: Iterable[bytes]) -> bytes:
    return b"#" + hashlib.sha256(b"".join(parts)).digest()


def _dumps(atoms: Any) -> bytes:
    # Later versions of the format tell equal objects from identical ones.
    return marshal.dumps(atoms, 2)


class Fingerprint:
    """The digest of a value, and what was met on the way."""

    def __init__(self, value: object) -> None:
        self.texts: set[str] = set()
        """Every string and path, since any may name a file."""
        self.classes: dict[tuple[str, str], type] = {}
        self.generators: list[Any] = []
        self._code: set[bytes] = set()
        # Each object is kept, so that no other takes its id.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self.whole = self._of(value, 0).hex()
        self.code = _digest(sorted(self._code)).hex()
        """Of the user's code alone, which tells what kind of change there was."""
        self._seen.clear()

    def _of(self, value: Any, depth: int) -> bytes:
        kind = type(value)
        if kind in _ATOMS:
            if kind is str:
                self.texts.add(value)
            return _dumps(value)
        if (kind is tuple or kind is list) and _ATOMS.issuperset(kinds := set(map(type, value))):
            if str in kinds:
                self.texts.update([item for item in value if type(item) is str])
            return _dumps(value) if len(value) < 4 else _digest([_dumps(value)])
        if isinstance(value, np.number | np.bool_):
            return _dumps((value.dtype.char, value.tobytes()))
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if depth > _MOST_DEPTH:
            return _dumps(kind.__name__)
        self._seen[id(value)] = value, b"^" + _dumps(depth)
        unordered = isinstance(value, set | frozenset)
        parts = [self._of(part, depth + 1) for part in (value if unordered else self._parts(value))]
        digest = _digest([_dumps(kind.__name__), *(sorted(parts) if unordered else parts)])
        self._seen[id(value)] = value, digest
        if kind is CodeType:
            self._code.add(digest)
        return digest

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind is tuple or kind is list:
            return value  # type: ignore[no-any-return]
        if kind is dict or kind is MappingProxyType:
            return list(value), list(value.values())
        if kind is CodeType:
            return self._code_parts(value)
        if kind is FunctionType:
            return self._function_parts(value)
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, ModuleType):
            name = value.__name__
            return _named(code.library_name(name)) if code.is_library(name) else [code.source_of(name)]
        if kind is MethodType:
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, os.PathLike):
            return [os.fspath(value)]
        if _is_generator(value):
            # Its state cannot matter: a recipe that draws from it is refused.
            self.generators.append(value)
            return ()
        if value is os.environ:
            return ()
        try:
            return _data_parts(value) or _reduced(value)
        except Exception:  # Objects refuse to be pickled with all kinds of exceptions.
            return _outline(value)

    def _code_parts(self, value: CodeType) -> Iterable[Any]:
        self.texts.update(set(code.texts(value)) - {"."})
        *signature, steps, handlers = code.behaviour(value)
        plain = [step if type(step[-1]) in _ATOMS else step[0] for step in steps]
        return _dumps((signature, plain, handlers)), [
            step[-1] for step in steps if type(step[-1]) not in _ATOMS
        ]

    def _function_parts(self, function: FunctionType) -> Iterable[Any]:
        # `__module__` is that of the wrapped function, if this is a decorator's wrapper.
        module = function.__globals__.get("__name__")
        if module and code.is_library(module):
            inner = "<" in function.__qualname__ or "__wrapped__" in vars(function)
            name = _named(code.library_name(module, function.__qualname__))
            held = (function.__code__, function.__defaults__, *_fields(code.cells(function)))
            return (*name, *held) if inner else name
        settings = (function.__defaults__, function.__kwdefaults__, *_fields(vars(function)))
        return function.__code__, *settings, *_fields(code.inputs(function))

    def _class_parts(self, kind: type) -> Iterable[Any]:
        self.classes[kind.__module__, kind.__qualname__] = kind
        # A class that `type()` or `make_dataclass` made may claim to be from the module that called them.
        listed = "." in kind.__qualname__ or hasattr(sys.modules.get(kind.__module__), kind.__qualname__)
        if code.is_library(kind.__module__) and (listed or kind.__module__ not in ("abc", "types")):
            return _named(code.library_name(kind.__module__, kind.__qualname__))
        members = {name: member for name, member in vars(kind).items() if name not in _CLASS_BOOKKEEPING}
        members["__module__"] = _dumps((kind.__module__, kind.__qualname__))
        return kind.__bases__, *_fields(members)


def _named(names: Any) -> list[bytes]:
    """Names as a part that is not searched for paths."""
    return [_dumps(names)]


def _fields(values: dict[str, Any]) -> list[Any]:
    names = sorted(values)
    return [*_named(names), *(values[name] for name in names)]


def _reduced(value: Any) -> list[Any]:
    if _values.is_instance(value, "numba.core.dispatcher", "Dispatcher"):
        return [value.py_func]  # Its pickle holds a random id.
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        name = code.library_name(getattr(value, "__module__", None) or "", reduced)
        return [type(value), *_named(name), getattr(value, "__wrapped__", None)]
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if type(state) is dict and all(type(name) is str for name in state):
        state = _fields(state)
    return [type(value), make, arguments, state, list(items or ()), list(pairs or ())]


def _outline(value: Any) -> list[Any]:
    """What can be told of an object that cannot be pickled, such as an open file or a compiled model."""
    parts: list[Any] = [type(value)]
    if not code.is_library(type(value).__module__):
        parts += _fields(getattr(value, "__dict__", {}))
    for name in ("name", "filename", "file.filename", "code"):
        with suppress(Exception):
            if isinstance(text := attrgetter(name)(value), str):
                parts.append(text)
    with suppress(Exception):
        parts.append(dict(value.state_dict()))
    return parts


def _data_parts(value: Any) -> list[Any] | None:
    """The parts of arrays, tensors and tables, whose pickles are copies or depend on memory layout."""
    if _values.is_tensor(value):
        dense = value.detach().as_subclass(sys.modules["torch"].Tensor).to_dense()
        array, dtype = _values.as_array(dense.dequantize() if dense.is_quantized else dense)
        return [type(value), *_named(dtype), array, *_fields(vars(value))]
    if _values.is_instance(value, "pandas", "DataFrame"):
        return [
            list(value.columns),
            value.index.to_numpy(),
            [column.to_numpy() for _, column in value.items()],
        ]
    if _values.is_instance(value, "pandas", "Series"):
        return [value.index.to_numpy(), value.to_numpy()]
    if type(value) not in (np.ndarray, np.memmap):
        return None
    form = _named((str(value.dtype), value.shape))
    if value.dtype.hasobject or value.dtype.kind in "UT":
        return [*form, value.ravel().tolist()]
    return [*form, _place_in_file(value) or _content(value)]


def _place_in_file(array: Any) -> bytes | None:
    """Stands for the elements of a large mapped array, which would take too long to read at every open."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if array.nbytes <= _LARGEST_READ_MAP or not getattr(whole, "filename", None) or whole.mode == "c":
        return None
    path, offset = os.fspath(whole.filename), whole.offset + array.ctypes.data - whole.ctypes.data
    return _dumps((path, stamp(path), offset, array.strides))


def _content(array: _values.Array) -> bytes:
    digest = hashlib.sha256()
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    band: Any
    for band in np.nditer(array, flags, order="C", buffersize=_BAND // max(array.itemsize, 1) + 1):
        digest.update(band.tobytes())
    return digest.digest()
