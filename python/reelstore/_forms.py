"""The options that give a batch its form, as plain values for the extension."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Axes: TypeAlias = Literal["HWC", "CHW", "THWC", "TCHW", "CTHW"]
DTypes: TypeAlias = Any
"""A name, a numpy dtype or a torch dtype for the image fields, or a dict of them by field."""
Normalize: TypeAlias = tuple[ArrayLike, ArrayLike] | Mapping[str, tuple[ArrayLike, ArrayLike]]
Batch: TypeAlias = dict[str, Any]


def dtype_name(dtype: Any) -> str:
    """The name of a dtype given as text, or as numpy's or torch's object."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(dtype).name)


def _mean_and_std(pair: Any) -> tuple[list[float], ...]:
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise TypeError(f"normalize must be (mean, std), not {pair!r}")
    return tuple(np.asarray(values, dtype=np.float64).ravel().tolist() for values in pair)


def _per_field(setting: Any, convert: Callable[[Any], Any]) -> Any:
    if setting is None:
        return None
    if isinstance(setting, Mapping):
        return {name: convert(value) for name, value in setting.items()}
    return convert(setting)


def form_options(
    fields: Sequence[str] | None,
    dtype: DTypes,
    normalize: Normalize | None,
    axes: Axes | None,
    ignore: int | None,
    *,
    has_bfloat16: bool = False,
) -> dict[str, Any]:
    """The entries of the extension's options that `Store.batch` and loaders share."""
    dtype = _per_field(dtype, dtype_name)
    names = dtype.values() if isinstance(dtype, dict) else [dtype]
    if not has_bfloat16 and ("bfloat16" in names or "bf16" in names):
        raise ValueError("numpy has no bfloat16; use reelstore.torch.Loader, or float16")
    return {
        "fields": None if fields is None else [fields] if isinstance(fields, str) else list(fields),
        "dtype": dtype,
        "normalize": _per_field(normalize, _mean_and_std),
        "axes": axes,
        "ignore": ignore,
    }
