"""Decides whether the file at a path is an up-to-date cache, and sees to it that it is."""

import json
import os
import random
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from reelstore import _native, _store
from reelstore._cache.build import Build
from reelstore._cache.compare import difference
from reelstore._cache.dataset import CachedDataset
from reelstore._cache.files import Opened
from reelstore._cache.flatten import flatten
from reelstore._cache.progress import say
from reelstore._cache.recipe import Recipe
from reelstore._cache.workers import Pool

_RECORD = "cache"
"""The entry of a store's options that marks it as a cache, and says what it was made from."""
_RECORD_VERSION = 1
_POLL_SECONDS = 0.1


class Found(NamedTuple):
    store: _store.Store
    record: dict[str, Any]


def _find(path: str) -> Found | None:
    """The cache at `path`. Anything else there is an error."""
    if not os.path.exists(path):
        return None
    try:
        store = _store.open(path) if os.path.isfile(path) else None
        record = store.options.get(_RECORD) if store is not None else None
    except _native.Error as error:
        raise FileExistsError(f"{error}. It is not replaced; delete it or choose another path") from None
    if store is None or not isinstance(record, dict) or record.get("samples") != len(store):
        raise FileExistsError(
            f"{path} is not a cache, so it is not replaced; delete it or choose another path"
        )
    return Found(store, record)


def _identity(found: Found | None) -> str | None:
    return found and found.store.fingerprint


class Upkeep:
    """One call's work on the cache at a path."""

    def __init__(self, path: str, recipe: Recipe, pool: Pool) -> None:
        self._path, self._recipe, self._pool = path, recipe, pool
        self._suspect: int | None = None
        """A sample that was not what the cache holds."""

    def open(self) -> CachedDataset:
        while True:
            found = _find(self._path)
            reason = found and (self._change(found.record) or self._mismatch(found, self._spot_checks()))
            if found and not reason:
                return self._dataset(found)
            if built := self._build(found, reason):
                return self._dataset(built)

    def _dataset(self, found: Found) -> CachedDataset:
        return CachedDataset(found.store, found.record["form"], self._recipe.classes, None)

    def _change(self, record: dict[str, Any]) -> str | None:
        if record.get("version") != _RECORD_VERSION:
            return "another version of reelstore made it"
        for name, digest in self._recipe.parts(set(record["outputs"])).items():
            if record["parts"].get(name) != digest:
                lengths = f" from {record['samples']} to {digest}" if name.endswith("length") else ""
                return f"{name} changed{lengths}"
        changed = Opened.unpack(record["opened"]).first_changed()
        return changed and f"the file {changed} changed"

    def _spot_checks(self) -> list[int]:
        """The ends, and others each time, so that a change to a few samples is found sooner or later."""
        length = self._recipe.length
        return [0, length - 1, *random.Random().sample(range(length), min(length, 2))]

    def _existing(self, indices: Iterable[int]) -> list[int]:
        return [index for index in dict.fromkeys(indices) if 0 <= index < self._recipe.length]

    def _mismatch(self, found: Found, indices: Iterable[int]) -> str | None:
        recipe, cached, indices = self._recipe, self._dataset(found), self._existing(indices)
        for index, fresh in zip(indices, list(self._pool.map(Recipe.compute, indices)), strict=True):
            try:
                stored = flatten(cached[index], recipe.layout, recipe.classes)
            except _native.CorruptError:
                return f"sample {index} is damaged"
            if where := difference(fresh, stored, recipe.classes):
                self._suspect = index
                return f"sample {index}, computed again, differs in {where}"
        return None

    def _probe(self) -> set[str]:
        """Refuses a random recipe or a misspelt field before any work. Returns the files that it writes."""
        recipe, fields, outputs = self._recipe, set[str](), set[str]()
        indices = self._existing([0, recipe.length // 2 if self._suspect is None else self._suspect])
        for names, opened in self._pool.map(Recipe.probe, indices):
            fields.update(names)
            outputs |= opened.outputs
        for option, setting in vars(recipe.layout).items():
            if indices and isinstance(setting, Mapping) and (unknown := setting.keys() - fields):
                raise ValueError(f"{option}= names {sorted(unknown)}, but the fields are {sorted(fields)}")
        return outputs

    def _lock(self, token: str, *, overwrite: bool) -> _native.Writer | None:
        """A writer, as soon as no other process has one; or `None` if the file has appeared meanwhile."""
        os.makedirs(os.path.dirname(self._path) or ".", exist_ok=True)
        waiting = False
        while True:
            try:
                return _native.Writer(self._path, overwrite, "{}", token)
            except FileExistsError:
                return None
            except BlockingIOError:
                if not waiting:
                    say(self._path, "waiting for the process that is building it")
                waiting = True
                time.sleep(_POLL_SECONDS)

    def _build(self, old: Found | None, reason: str | None) -> Found | None:
        """Builds the cache. Gives `None` if whatever is at the path now has to be looked at afresh."""
        recipe, outputs = self._recipe, self._probe()
        parts = recipe.parts(outputs)
        writer = self._lock(json.dumps([_RECORD_VERSION, parts]), overwrite=old is not None)
        if writer is None:
            return None
        resumed = len(writer)
        try:
            if _identity(_find(self._path)) != _identity(old):
                return None
            build = Build(self._path, writer, recipe, outputs)
            if changed := build.opened.first_changed():
                say(self._path, f"dropping the interrupted build, because the file {changed} changed")
                writer.close(False)
                return None
            say(self._path, f"rebuilding, because {reason}" if reason else f"caching {recipe.length} samples")
            if resumed:
                say(self._path, f"resuming after the {resumed} samples of an interrupted build")
            build.run(self._pool)
            record = {"version": _RECORD_VERSION, "samples": recipe.length, "parts": parts, **build.record()}
            record["outputs"] = sorted(outputs)
            _find(self._path)
            writer.finish(json.dumps({_RECORD: record}))
        finally:
            writer.close(True)
        built = _find(self._path)
        # Another process may have replaced it already; and the earlier run may have computed something else.
        if built is None or built.record["parts"] != parts:
            raise _native.Error(
                f"{self._path} is also the cache of a different dataset; give each its own path"
            )
        if problem := self._mismatch(built, [0, resumed - 1, recipe.length - 1]):
            if resumed:
                return self._build(built, f"{problem} from the interrupted build")
            os.remove(self._path)
            raise ValueError(
                f"the dataset or pre_transform is random, or depends on the order of reading: {problem}. "
                "Caching would freeze the augmentation; move such steps to transform="
            )
        return built
