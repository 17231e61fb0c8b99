"""numpy's indexing of one sample, reading only the frames, rows and columns that it names."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Read = Callable[[tuple[int, int, int], tuple[int, int], tuple[int, int]], NDArray[Any]]
"""Reads frames (start, step, count), rows (start, count) and columns (start, count)."""


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _position(item: Any, length: int, axis: int) -> int:
    if not -length <= item < length:
        raise IndexError(f"index {item} is out of bounds for axis {axis} with size {length}")
    return int(item) % length


def read_slice(read: Read, shape: tuple[int, ...], axes: int, index: tuple[Any, ...]) -> Any:
    """`array[index]` for a sample whose first `axes` axes are the last of frames, rows and columns."""
    rest = list(index)
    if sum(item is ... for item in rest) == 1 and all(
        item is ... or isinstance(item, slice) or _is_integer(item) for item in rest
    ):
        at = rest.index(...)
        rest[at : at + 1] = [slice(None)] * (len(shape) - len(rest) + 1)

    spans = [range(1)] * (3 - axes) + [range(length) for length in shape[:axes]]
    chosen = None
    for axis, item in enumerate(rest[:axes]):
        slot = 3 - axes + axis
        if isinstance(item, slice):
            wanted = spans[slot][item]
            rising = (wanted if wanted.step > 0 else wanted[::-1]) or range(0)
            # Frames are read one by one; rows and columns as a block, from which the step then picks.
            spans[slot] = rising if slot == 0 or not rising else range(rising[0], rising[-1] + 1)
            rest[axis] = slice(None, None, wanted.step // spans[slot].step if rising else 1)
        elif _is_integer(item):
            start = _position(item, shape[axis], axis)
            spans[slot], rest[axis] = range(start, start + 1), 0
        elif slot == 0 and np.ndim(item) == 1 and np.asarray(item).dtype.kind in "iu" and len(item):
            chosen = [_position(frame, shape[0], 0) for frame in np.asarray(item)]
            rest[axis] = np.arange(len(chosen))
        else:
            break

    frames, rows, columns = spans
    area = (rows.start, len(rows)), (columns.start, len(columns))
    if chosen is None:
        block = read((frames.start, frames.step, len(frames)), *area)
    else:
        block = np.concatenate([read((frame, 1, 1), *area) for frame in chosen])
    part = block[tuple(rest)]
    if not isinstance(part, np.ndarray) or part.flags.owndata:
        return part
    if part.base is block and part.size == block.size and part.flags.c_contiguous:
        shape, part = part.shape, None
        block.resize(shape, refcheck=False)
        return block
    return part.copy()
