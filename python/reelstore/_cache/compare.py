"""Whether two computations of a sample agree, allowing for float noise."""

import numpy as np

from reelstore._cache.classes import Classes
from reelstore._cache.fingerprint import Fingerprint
from reelstore._cache.flatten import Flat, Leaf
from reelstore._values import Array

_TOLERANCES = {"float64": 1e-4, "float32": 1e-4, "float16": 2e-3, "bfloat16": 2e-2}
_BAND = 1 << 20


def difference(one: Flat, other: Flat, classes: Classes) -> str | None:
    """What differs, if anything does."""
    if one.form != other.form:
        return "its structure"
    for a, b in zip(one.leaves, other.leaves, strict=True):
        # MONAI's history of a tensor holds the addresses of its transforms.
        if not a.name.endswith("._applied_operations") and not _agree(a, b, classes):
            return f"field {a.name!r}"
    return None


def _agree(a: Leaf, b: Leaf, classes: Classes) -> bool:
    if a.kind != b.kind or isinstance(a.value, str):
        return a.kind == b.kind and a.value == b.value
    if np.array_equal(a.value, b.value):
        return True
    if a.pickled:
        return len({Fingerprint(classes.loads(leaf.value.tobytes())).whole for leaf in (a, b)}) == 1
    if a.kind.dtype not in _TOLERANCES or a.value.shape != b.value.shape:
        return False
    bands = (slice(start, start + _BAND) for start in range(0, a.value.size, _BAND))
    return all(_close(a.value.reshape(-1)[band], b.value.reshape(-1)[band], a.kind.dtype) for band in bands)


def _close(a: Array, b: Array, dtype: str) -> bool:
    if dtype == "bfloat16":
        a, b = ((bits.astype(np.int32) << 16).view(np.float32) for bits in (a, b))
    a, b = a.astype(np.float64), b.astype(np.float64)
    # Noise in a sum is relative to its terms, not to a result near zero. The typical size stands for those:
    # the largest may be a marker for "no data", and the median of a triangular matrix may be noise.
    sizes = np.abs(a[np.isfinite(a) & (a != 0) & (np.abs(a) < 1e30)])
    typical = float(np.quantile(sizes, 0.9, method="higher")) if sizes.size else 0.0
    tolerance, least_step = _TOLERANCES[dtype], 2.0**-23 if dtype == "float16" else 0.0
    return np.allclose(a, b, rtol=tolerance, atol=max(tolerance * typical, least_step), equal_nan=True)
