"""Computes the samples that a cache still lacks, and writes them so that a killed run can go on."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from reelstore import _native
from reelstore._cache.files import Opened
from reelstore._cache.flatten import FORM_FIELD, Flat, Form, Leaf
from reelstore._cache.progress import Progress, say
from reelstore._cache.recipe import Recipe
from reelstore._cache.workers import Pool
from reelstore._writer import Kind, kinds_of, setting_for, text_kind

_COMMIT_SECONDS = 1.0
_COMMIT_SHARE = 0.05
"""The most time that goes into commits, where they are slow."""
_CHUNK_SECONDS = 0.05
_CHUNK_BYTES = 4 << 20
_MOST_FIELDS = 4096


def _compute(recipe: Recipe, indices: range) -> tuple[list[Flat], Opened, float]:
    start = time.monotonic()
    return *recipe.compute_all(indices), time.monotonic() - start


class Build:
    """Fills a writer, which may hold the samples of an interrupted run."""

    def __init__(self, path: str, writer: _native.Writer, recipe: Recipe, outputs: set[str]) -> None:
        self._path, self._writer, self._recipe = path, writer, recipe
        note = json.loads(writer.note() or "{}")
        self.opened = Opened.unpack(note["opened"]) if note else Opened()
        self.opened.outputs |= outputs
        self._form: str = note.get("form", "")
        self._last_form: tuple[tuple[Form, list[str]] | None, str] = None, ""
        self._kinds = kinds_of(writer)
        self._progress = Progress(len(writer), recipe.length)
        self._chunk_len = 1

    def record(self) -> dict[str, Any]:
        """What the build has learned: the first sample's form, and the files that were read."""
        return {"form": self._form, "opened": self.opened.pack()}

    def run(self, pool: Pool) -> None:
        next_commit = time.monotonic() + _COMMIT_SECONDS
        try:
            for samples, opened, seconds in pool.map(_compute, self._chunks(max(pool.count, 1))):
                self.opened.update(opened, self._recipe.named_files)
                for sample in samples:
                    self._add(sample)
                self._size_chunks(samples, seconds)
                self._progress.show(len(self._writer))
                if (start := time.monotonic()) >= next_commit:
                    self._commit()
                    next_commit = start + max(_COMMIT_SECONDS, (time.monotonic() - start) / _COMMIT_SHARE)
        except BaseException:
            with suppress(OSError, ValueError):  # After a failed write, the last commit stands.
                if len(self._writer):
                    self._commit()
            raise
        finally:
            self._progress.end_line()

    def _commit(self) -> None:
        self._writer.commit(json.dumps(self.record()).encode())

    def _chunks(self, count: int) -> Iterator[range]:
        start, stop = len(self._writer), self._recipe.length
        while start < stop:
            # They shrink towards the end, so that the workers finish together.
            end = start + max(1, min(self._chunk_len, (stop - start) // (4 * count)))
            yield range(start, end)
            start = end

    def _size_chunks(self, samples: list[Flat], seconds: float) -> None:
        size = sum(getattr(leaf.value, "nbytes", 0) for sample in samples for leaf in sample.leaves)
        growth = min(_CHUNK_SECONDS / max(seconds, 1e-6), _CHUNK_BYTES / max(size, 1), 4)
        self._chunk_len = max(1, int(len(samples) * growth))

    def _add(self, sample: Flat) -> None:
        entries = [self._entry(self._field_for(leaf), leaf.kind, leaf.value) for leaf in sample.leaves]
        form = sample.form, [name for name, _, _ in entries]
        if form != self._last_form[0]:
            self._last_form = form, repr(form)
        self._form = self._form or self._last_form[1]
        if self._last_form[1] != self._form:
            entries.append(self._entry(FORM_FIELD, text_kind(FORM_FIELD, None), self._last_form[1]))
        self._writer.add(entries)

    def _field_for(self, leaf: Leaf) -> str:
        """A value that is unlike those before it gets a field of its own, so that no work is lost."""
        known = self._kinds.get(leaf.name, leaf.kind)
        if known == leaf.kind:
            return leaf.name
        name = f"{leaf.name} ({_described(leaf.kind)})"
        if name not in self._kinds:
            self._progress.end_line()
            say(
                self._path,
                f"{leaf.name!r} was {_described(known)} until sample {len(self._writer)}; "
                f"cached.store has the other values in a field {name!r}",
            )
        return name

    def _entry(self, name: str, kind: Kind, value: Any) -> "_native.Entry":
        if name in self._kinds:
            return name, value, None
        if len(self._kinds) == _MOST_FIELDS:
            raise ValueError(f"the samples' dicts have over {_MOST_FIELDS} different keys, such as {name!r}")
        self._kinds[name] = kind
        ignore = setting_for(self._recipe.layout.ignore, name, kind.role == "mask")
        return name, value, (kind.dtype, kind.role, None, [], ignore)


def _described(kind: Kind) -> str:
    return kind.role if kind.role in ("text", "category") else f"{kind.ndim}-d {kind.dtype} {kind.role}"
