"""Classes by name, those too that were defined in a function or a notebook and cannot be imported."""

import importlib
import io
import pickle
from functools import reduce
from typing import Any, TypeAlias

Name: TypeAlias = tuple[str, str]


def name_of(kind: type) -> Name:
    return kind.__module__, kind.__qualname__


class Classes:
    """Finds classes among those that a recipe refers to, or else in their modules."""

    def __init__(self, known: dict[Name, type]) -> None:
        self._known = known

    def __reduce__(self) -> tuple[Any, ...]:
        return Classes, ({},)

    def find(self, name: Name) -> Any:
        if name in self._known:
            return self._known[name]
        try:
            return reduce(getattr, name[1].split("."), importlib.import_module(name[0]))
        except (ImportError, AttributeError):
            raise TypeError(f"samples hold a {name[1]}; define that class at the top of a module") from None

    def dumps(self, value: object) -> bytes:
        known = self._known

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> Name | None:
                return name_of(value) if isinstance(value, type) and name_of(value) in known else None

        Pickler(file := io.BytesIO(), 4).dump(value)
        return file.getvalue()

    def loads(self, pickled: bytes) -> Any:
        find = self.find

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Name) -> Any:
                return find(name)

        return Unpickler(io.BytesIO(pickled)).load()
