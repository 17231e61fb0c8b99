"""Puts samples together again from their fields and their form."""

import importlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from reelstore import _values
from reelstore._cache.classes import Classes
from reelstore._cache.flatten import Form
from reelstore._store import Field

Reader: TypeAlias = Callable[[int], Any]
"""Gives a value of the sample with an index."""

_CONTAINERS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict, "OrderedDict": OrderedDict}


def reader(form: Form, fields: Iterator[Field], classes: Classes) -> Reader:
    """A function that reads samples of this form, whose leaves lie in these fields."""

    def entries(forms: Form) -> Callable[[int], dict[Any, Any]]:
        readers = [(key, reader(form, fields, classes)) for key, form in forms]
        return lambda index: {key: read(index) for key, read in readers}

    tag, *details = form
    if tag == "none":
        return lambda index: None
    if tag in ("tuple", "list", "namedtuple", "sequence"):
        readers = [reader(item, fields, classes) for item in details[0]]
        make = _CONTAINERS.get(tag) or classes.find(details[1])
        make = make._make if tag == "namedtuple" else make
        return lambda index: make([read(index) for read in readers])
    if tag in ("dict", "OrderedDict"):
        return _then(entries(details[0]), _CONTAINERS[tag])
    if tag == "object":
        attributes, kind = entries(details[0]), classes.find(details[1])
        return lambda index: _with_attributes(kind.__new__(kind), attributes(index))
    if tag == "subclass":
        tensor, attributes, kind = (
            reader(details[0], fields, classes),
            entries(details[1]),
            classes.find(details[2]),
        )
        return lambda index: _with_attributes(tensor(index).as_subclass(kind), attributes(index))
    return _leaf_reader(tag, details, next(fields), classes)


def _then(read: Reader, convert: Callable[[Any], Any]) -> Reader:
    return lambda index: convert(read(index))


def _with_attributes(value: Any, attributes: dict[str, Any]) -> Any:
    vars(value).update(attributes)
    return value


def _leaf_reader(tag: str, details: list[Any], field: Field, classes: Classes) -> Reader:
    read: Reader = field._native.get
    if tag in ("number", "text"):
        return _then(read, names.__getitem__) if (names := field.names) else read
    if tag == "numbers":
        return _then(read, lambda array: _CONTAINERS[details[0]](array.tolist()))
    if tag == "bytes":
        return _then(read, np.ndarray.tobytes)
    if tag == "pickled":
        return _then(read, lambda array: classes.loads(array.tobytes()))
    dtype, axes, *picture = details
    read = _array_reader(field, np.dtype("float32" if dtype == "bfloat16" else dtype), axes)
    if tag == "scalar":
        return _then(read, lambda array: array[()])
    if tag == "picture":
        return _then(read, lambda array: _picture(array, *picture))
    if tag == "tensor":
        torch = importlib.import_module("torch")
        read = _then(read, torch.from_numpy)
        return _then(read, torch.Tensor.bfloat16) if dtype == "bfloat16" else read
    return read


def _array_reader(field: Field, dtype: np.dtype[Any], axes: str | None) -> Reader:
    read: Reader = field._native.get
    if dtype.kind == "c":
        return _then(read, lambda pairs: pairs.astype(np.finfo(dtype).dtype).view(dtype)[..., 0])
    if axes:
        read = _then(read, lambda array: _values.from_stored_axes(array, axes, field.role))
    if axes or not field.shape or field.dtype != dtype:
        read = _then(read, lambda array: np.asarray(array, dtype, order="C"))
    return read


def _picture(array: _values.Array, mode: str, palette: tuple[str, bytes] | None, transparency: Any) -> Any:
    images = importlib.import_module("PIL.Image")
    if mode == "1":
        return images.fromarray(array)
    if mode == "I;16B":
        array = array.astype(">u2")
    picture = images.frombytes(mode, array.shape[1::-1], array.tobytes())
    if palette:
        picture.putpalette(palette[1], palette[0])
    if transparency is not None:
        picture.info["transparency"] = transparency
    return picture
