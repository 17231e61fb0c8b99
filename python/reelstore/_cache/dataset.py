"""The dataset that `cache` returns."""

import ast
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex, TypeAlias

from reelstore import _values
from reelstore._cache.classes import Classes
from reelstore._cache.flatten import FORM_FIELD
from reelstore._cache.rebuild import Reader, reader
from reelstore._store import Store

Transform: TypeAlias = Callable[..., Any]

_MOST_READERS = 1024


def applying(transform: Transform | None) -> Callable[[Any], Any]:
    """`transform` as a function of a sample. A tuple is unpacked if it requires several arguments."""
    if transform is None:
        return lambda sample: sample
    module = _values.is_instance(transform, "torch.nn", "Module")
    try:
        parameters = inspect.signature(transform.forward if module else transform).parameters  # type: ignore[attr-defined]
    except ValueError:  # Some compiled functions have no signature.
        return transform
    required = [p for p in parameters.values() if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) < 2:
        return transform
    return lambda sample: transform(*sample) if isinstance(sample, tuple | list) else transform(sample)


class CachedDataset:
    """A map-style dataset over a cache. Each read gives new, writable values."""

    store: Store
    """The samples before `transform`, as fields, for `Loader`."""

    def __init__(self, store: Store, form: str, classes: Classes, transform: Transform | None) -> None:
        """Use `reelstore.cache`."""
        self.store, self._form, self._classes = store, form, classes
        self._other_forms = store.fields.get(FORM_FIELD)
        self._readers: dict[str, Reader] = {}
        self.transform = transform

    @property
    def transform(self) -> Transform | None:
        """Runs at each read. It can be replaced."""
        return self._transform

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        self._transform, self._apply = transform, applying(transform)

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: SupportsIndex) -> Any:
        index = operator.index(index)
        form = self._form if self._other_forms is None else self._other_forms[index] or self._form
        return self._apply((self._readers.get(form) or self._reader(form))(self.store._native.index(index)))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedDataset, (self.store, self._form, self._classes, self.transform)

    def __repr__(self) -> str:
        return f"<CachedDataset of {len(self)} samples in {self.store.paths[0]!r}>"

    def _reader(self, text: str) -> Reader:
        if len(self._readers) >= _MOST_READERS:
            self._readers.clear()
        form, names = ast.literal_eval(text)
        self._readers[text] = read = reader(form, (self.store.fields[name] for name in names), self._classes)
        return read
