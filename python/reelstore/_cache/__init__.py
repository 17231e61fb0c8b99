"""`cache`: computes any map-style dataset once, and again only when its inputs change."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from reelstore._cache.dataset import CachedDataset, Transform
from reelstore._cache.flatten import Layout
from reelstore._cache.recipe import Recipe
from reelstore._cache.upkeep import Upkeep
from reelstore._cache.workers import Pool, default_count
from reelstore._forms import DTypes, dtype_name
from reelstore._store import Path
from reelstore._writer import Role, check_settings

__all__ = ["CachedDataset", "cache"]


def _float_name(dtype: Any) -> str:
    name = dtype_name(dtype)
    name = {"f16": "float16", "half": "float16", "f32": "float32"}.get(name, name)
    if name not in ("float16", "float32"):
        raise ValueError(f"dtype must be float16 or float32, not {name}")
    return name


def _layout(names: Any, roles: Any, dtype: DTypes, axes: Any, ignore: Any) -> Layout:
    if names is not None:
        names = [names] if isinstance(names, str) else list(names)
        if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
            raise ValueError(f"names must be different, non-empty texts, not {names}")
    if roles is not None and not isinstance(roles, Mapping):
        roles = dict(enumerate([roles] if isinstance(roles, str) else roles))
    # A position stands for the field of that item of a tuple.
    by_position = dict(enumerate(names or ()))
    roles = {by_position.get(field, str(field)): role for field, role in (roles or {}).items() if role}
    check_settings(roles, axes)
    if isinstance(dtype, Mapping):
        dtype = {name: _float_name(dtype[name]) for name in sorted(dtype)}
    elif dtype is not None:
        dtype = _float_name(dtype)
    return Layout(names, dict(sorted(roles.items())), dtype, axes, ignore)


def cache(
    dataset: Any,
    path: Path,
    pre_transform: Transform | None = None,
    transform: Transform | None = None,
    *,
    workers: int | None = None,
    version: object = None,
    dtype: DTypes = None,
    names: Sequence[str] | None = None,
    roles: Mapping[str, Role] | Sequence[Role | None] | None = None,
    axes: str | Mapping[str, str] | None = None,
    ignore: int | Mapping[str, int] | None = None,
    allow_draws: bool = False,
) -> CachedDataset:
    """Stores `pre_transform(dataset[i])` for every `i` at `path`, and returns a dataset that reads it.

    An existing cache is reused unless its inputs have changed, and an interrupted one is completed. A tuple
    is unpacked for a transform that requires several arguments.

    Args:
        dataset: Anything with `len()` and indexing. It may not be random.
        path: The cache's file. One that is not a cache is never replaced.
        pre_transform: The slow, fixed steps. They may not be random.
        transform: Runs at each read, and may be random.
        workers: Processes that compute samples; by default one for each core. 0 computes in this process.
        version: Any value. Changing it rebuilds the cache.
        dtype: `float16` or `float32`, in which wider float arrays are stored, or a dict of them by field.
            Samples come back in their own dtype; `cached.store` has the stored one.
        names: The fields of `cached.store` for the items of a tuple. By default `0`, `1` and so on.
        roles: The fields that `Loader` is to treat as an `image` or a `mask`, by name or in a tuple's order.
        axes: The order of an image's axes, as for `Writer`.
        ignore: The mask value that means "not labelled".
        allow_draws: Accept a recipe that draws random numbers, if a sample computed twice is the same.
    """
    if isinstance(dataset, str | os.PathLike) or not (
        hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    ):
        raise TypeError(f"the dataset must have a length and take indices, unlike a {type(dataset).__name__}")
    for name, step in (("pre_transform", pre_transform), ("transform", transform)):
        if step is not None and not callable(step):
            raise TypeError(f"{name} must be callable, unlike a {type(step).__name__}")
    if workers is not None and (not isinstance(workers, int) or workers < 0):
        raise ValueError(f"workers must be 0 or more, not {workers!r}")
    path = os.fsdecode(path)
    recipe = Recipe(dataset, pre_transform, _layout(names, roles, dtype, axes, ignore), version, allow_draws)
    with closing(Pool(recipe, default_count() if workers is None else workers)) as pool:
        cached = Upkeep(path, recipe, pool).open()
    cached.transform = transform
    return cached
