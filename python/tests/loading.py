"""Makes stores to load from, and says in numpy what their batches should be."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import reelstore as rs

ROLES = {"image": "image", "frames": "image", "mask": "mask"}


def write(path, samples, roles=ROLES, **options):
    """A store of these dicts. Fields named `image`, `frames` and `mask` have those roles."""
    names = {name for sample in samples for name in sample}
    with rs.Writer(path, {name: role for name, role in roles.items() if name in names}, **options) as writer:
        for sample in samples:
            writer.add(sample)
    return rs.open(path)


def pixels(shape, seed=0, dtype="uint8", top=None):
    """Noise over the dtype's range, or up to `top`; floats lie in 0..1."""
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(0, top or np.iinfo(dtype).max, shape, dtype, endpoint=True)


def pairs(shapes, channels=3, dtype="uint8"):
    """An image, or frames, and a mask of four classes for each `[T]HW`."""
    return [
        {
            "frames" if len(shape) == 3 else "image": pixels((*shape, channels), number, dtype),
            "mask": pixels(shape, number, top=3),
            "number": number,
        }
        for number, shape in enumerate(shapes)
    ]


def column(batches, name="_index"):
    """One column of all batches, as a list."""
    return [row for batch in batches for row in np.asarray(batch[name]).tolist()]


def same_batches(actual, expected):
    actual, expected = list(actual), list(expected)
    assert [list(batch) for batch in actual] == [list(batch) for batch in expected]
    for one, other in zip(actual, expected, strict=True):
        for name in one:
            np.testing.assert_array_equal(np.asarray(one[name]), np.asarray(other[name]), name, strict=True)


def cut(array, batch, item, *, sequence=False, resize=None):
    """What the batch's reports say that an item took of a picture. `resize` gets the box before the flips."""
    if sequence and "_frames" in batch:
        array = array[batch["_frames"][item]]
    array = array if sequence else array[None]
    if "_box" in batch:
        y, x, height, width = batch["_box"][item]
        array = array[:, y : y + height, x : x + width]
    if resize:
        array = np.stack([resize(frame) for frame in array])
    if "_flip" in batch:
        horizontal, vertical = batch["_flip"][item]
        array = array[:, :: -1 if vertical else 1, :: -1 if horizontal else 1]
    return array if sequence else array[0]


def padded(array, shape, value=0):
    widths = [(0, whole - part) for whole, part in zip(shape, array.shape, strict=True)]
    return np.pad(array, widths, constant_values=value)


def check_cuts(batches, samples, ignore=0):
    """Every picture equals its source, cut as reported and padded."""
    checked = 0
    for batch in batches:
        for item, index in enumerate(batch["_index"]):
            for name in ROLES.keys() & batch.keys():
                source, actual = samples[index][name], batch[name][item]
                expected = cut(source, batch, item, sequence=source.ndim == (3 if name == "mask" else 4))
                filler = ignore if name == "mask" else 0
                np.testing.assert_array_equal(actual, padded(expected, actual.shape, filler), strict=True)
                if f"{name}_shape" in batch:
                    assert tuple(batch[f"{name}_shape"][item]) == expected.shape
                    assert batch[f"{name}_length"][item] == len(expected)
                else:
                    assert actual.shape == expected.shape
                checked += 1
    assert checked


def check_frequencies(values, weights):
    """A chi-square test that the numbers from 0 come in proportion to their weights."""
    from scipy import stats  # slow to import, and subprocesses do without

    weights = np.asarray(weights, np.float64).ravel()
    counts, possible = np.bincount(values, minlength=len(weights)), weights > 0
    assert len(counts) == len(weights) and not counts[~possible].any()
    assert stats.chisquare(counts[possible], weights[possible] / weights.sum() * counts.sum()).pvalue > 1e-4


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def damage(path, array):
    """Flips a byte in the middle of where the file holds this array."""
    content, wanted = Path(path).read_bytes(), array.tobytes()
    offset = content.index(wanted) + len(wanted) // 2
    overwrite(path, offset, bytes([content[offset] ^ 1]))


def run_python(*args, **variables):
    """Runs Python in a new process that can import these modules, and returns what it printed."""
    paths = [str(Path(rs.__file__).parents[1]), str(Path(__file__).parent)]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}
    done = subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, env=env, timeout=240
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def loader_threads():
    """The names of this process's threads that belong to loaders."""
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            names.append((task / "comm").read_text())
    return [name for name in names if name.startswith("reelstore")]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
