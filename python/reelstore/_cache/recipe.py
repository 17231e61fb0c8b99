"""A dataset with its fixed transform: computing samples, and saying what they depend on."""

import random
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np

from reelstore import _values
from reelstore._cache import files
from reelstore._cache.classes import Classes
from reelstore._cache.compare import difference
from reelstore._cache.dataset import Transform, applying
from reelstore._cache.fingerprint import Fingerprint
from reelstore._cache.flatten import Flat, Layout, flatten
from reelstore._writer import naming

_TRIALS = 400
"""How often a recipe that draws random numbers must give equal results."""
_TRIAL_SECONDS = 20.0


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if _values.is_instance(generator, "torch", "Generator"):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.RandomState):
        return Fingerprint(generator.get_state(legacy=False)).whole
    return Fingerprint(getattr(generator, "bit_generator", generator).state).whole


def _refusal(evidence: str) -> ValueError:
    return ValueError(
        f"the dataset or pre_transform is random: {evidence}. Caching would freeze the augmentation. "
        "Move the random steps to transform=, or seed them by the sample"
    )


class Recipe:
    """Everything that decides a cache's content."""

    def __init__(
        self,
        dataset: Any,
        pre_transform: Transform | None,
        layout: Layout,
        version: object,
        allow_draws: bool,
    ) -> None:
        self.length, self.layout = len(dataset), layout
        self._dataset, self._apply = dataset, applying(pre_transform)
        data, steps = Fingerprint(dataset), Fingerprint(pre_transform)
        self.classes = Classes(data.classes | steps.classes)
        self.named_files = files.named_files(data.texts, steps.texts - {"."}, self.length)
        self._generators = data.generators + steps.generators
        self._entropy_requests = 0
        self._allow_draws, self._watches_draws = allow_draws, True
        # In the order in which a difference explains the most.
        self._parts = {
            "version=": Fingerprint(version).whole,
            "the dataset's length": str(self.length),
            "the dataset's code": data.code,
            "the dataset's labels, paths, data or settings": data.whole,
            "pre_transform's code": steps.code,
            "pre_transform's arguments, closure or globals": steps.whole,
            **{f"{name}=": repr(value) for name, value in vars(layout).items()},
        }

    def parts(self, outputs: Collection[str]) -> dict[str, str]:
        """A digest of each input, by its name in messages. Files that the recipe writes are no inputs."""
        return self._parts | {"a file that the dataset names": files.digest_of(self.named_files, outputs)}

    def compute(self, index: int) -> Flat:
        try:
            sample = self._apply(self._dataset[index])
        except Exception as error:
            notes = [*getattr(error, "__notes__", []), f"while computing sample {index} for the cache"]
            vars(error)["__notes__"] = notes
            raise
        try:
            return flatten(sample, self.layout, self.classes)
        except (TypeError, ValueError):
            with naming(f"sample {index}"):
                raise

    def compute_all(self, indices: Sequence[int]) -> tuple[list[Flat], files.Opened]:
        """Samples and the files that they came from. Randomness that only some samples have is found here."""
        with files.watching() as opened, self._counting_entropy():
            before = self._watches_draws and self._random_state()
            samples = [self.compute(index) for index in indices]
            if before and before != self._random_state():
                self._refuse_if_random(indices)
                self._watches_draws = False
        return samples, opened

    def probe(self, index: int) -> tuple[list[str], files.Opened]:
        """Fails if a sample is random. Gives its fields and its files."""
        with files.watching() as opened, self._counting_entropy():
            before = self._random_state()
            sample = self._refuse_if_random([index])
            # Draws that have proved to be seeded, or to have no effect, would be met in every sample.
            self._watches_draws &= before == self._random_state()
        return [leaf.name for leaf in sample.leaves], opened

    def _refuse_if_random(self, indices: Sequence[int]) -> Flat:
        drawing = []
        for index in indices:
            first, state = self.compute(index), self._random_state()
            self._require_same(index, first)
            # Code that seeds a generator leaves it in the same state each time.
            if not self._allow_draws and state != self._random_state():
                drawing.append((index, first))
        # An augmentation may be rare, and a draw may be unused, as in a flip with p=0.
        start = time.monotonic()
        for trial, (index, sample) in zip(range(_TRIALS), cycle(drawing)):
            # The first trials may be slowed by anything, so the pace counts only after a second.
            spent = time.monotonic() - start
            if spent > 1 and spent / max(trial, 1) * _TRIALS > _TRIAL_SECONDS:
                raise _refusal(
                    f"sample {index} draws random numbers (allow_draws=True if they have no effect)"
                )
            self._require_same(index, sample)
        return first

    def _require_same(self, index: int, first: Flat) -> None:
        if where := difference(first, self.compute(index), self.classes):
            raise _refusal(
                f"computed again, sample {index} differs in {where} (or a step changes it in place)"
            )

    def _random_state(self) -> list[object]:
        generators = [
            *self._generators,
            *([torch.default_generator] if (torch := sys.modules.get("torch")) else []),
        ]
        _, words, *position = np.random.get_state()
        own = [random.getstate(), np.asarray(words).tobytes(), position, self._entropy_requests]
        return [*own, *map(_state_of, generators)]

    @contextmanager
    def _counting_entropy(self) -> Iterator[None]:
        """Notices `np.random.default_rng()` without a seed, whose generator is soon gone."""
        source = vars(random)["_urandom"]

        def counted(count: int) -> Any:
            self._entropy_requests += 1
            return source(count)

        vars(random)["_urandom"] = counted
        try:
            yield
        finally:
            vars(random)["_urandom"] = source
