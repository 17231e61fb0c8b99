"""Makes the frozen sample files, and their expected contents as JSON.

This is a writer of its own, following SPEC.md and sharing no code with reelstore. The tests check that it
still makes the frozen bytes, and that reelstore's writer makes the same.

    python make_samples.py FOLDER
"""

import hashlib
import json
import math
import struct
import sys
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
PAGE = 4096
NONE = 2**64 - 1
INTEGERS = ["u8", "i8", "u16", "i16", "u32", "i32", "i64"]
NUMPY = {name: f"<{name[0]}{int(name[1:]) // 8}" for name in [*INTEGERS, "f16", "f32", "f64"]}
NUMPY |= {"bool": "u1", "bf16": "<f4"}


@dataclass
class Field:
    name: str
    dtype: str
    role: str
    ndim: int
    samples: list[Any]
    edge: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    encoding: str = "raw"

    def __post_init__(self) -> None:
        def as_array(sample: Any) -> Array:
            return np.array(list(sample.encode()) if self.role == "text" else sample, NUMPY[self.dtype])

        self.arrays = [None if sample is None else as_array(sample) for sample in self.samples]
        self.present = [array for array in self.arrays if array is not None]
        sizes = [{array.shape[axis] for array in self.present} for axis in range(self.ndim)]
        self.dims = [min(size) if len(size) == 1 else None for size in sizes]

    def frames(self, array: Array) -> Array:
        """An image or mask as THWC."""
        array = array[..., None] if self.role == "mask" else array
        return array[None] if array.ndim == 3 else array

    def tiles(self, array: Array) -> list[Array]:
        frames, edge = self.frames(array), self.edge
        rows, columns = (range(0, side, edge) for side in frames.shape[1:3])
        return [frame[y : y + edge, x : x + edge] for frame in frames for y in rows for x in columns]

    def stored(self, array: Array) -> bytes:
        if self.dtype == "bf16":
            array = (array.view("<u4") >> 16).astype("<u2")
        if not self.edge:
            return array.tobytes()
        return b"".join(
            np.pad(tile, [(0, self.edge - tile.shape[0]), (0, self.edge - tile.shape[1]), (0, 0)]).tobytes()
            for tile in self.tiles(array)
        )

    def tallies(self, mask: Array | None) -> list[Counter[int]] | None:
        """How often each block holds each value, unless the sample goes without a value index."""
        if self.role != "mask" or mask is None or not np.all(np.isfinite(mask) & (mask == np.floor(mask))):
            return None
        flat = [frame.ravel() for frame in self.frames(mask)]
        plain = [frame[start : start + 4096] for frame in flat for start in range(0, frame.size, 4096)]
        blocks = [Counter(map(int, block.ravel())) for block in (self.tiles(mask) if self.edge else plain)]
        return blocks if all(len(block) <= 128 for block in blocks) else None

    def value_index(self, mask: Array | None) -> bytes:
        if (blocks := self.tallies(mask)) is None:
            return b""
        values = sorted({value for block in blocks for value in block})
        directory, rows = words(len(values)), b""
        for value in values:
            total, start = 0, len(rows)
            for number, block in enumerate(blocks):
                if block[value]:
                    rows += words(total << 26 | number)
                    total += block[value]
            directory += words(value & NONE, total, 8 + 32 * len(values) + start, (len(rows) - start) // 8)
        return directory + rows

    def all_attributes(self, splits: list[str]) -> dict[str, Any]:
        attributes = dict(self.attributes)
        if self.role == "mask" and all(self.tallies(mask) is not None for mask in self.present):
            totals = Counter(int(value) for mask in self.present for value in mask.ravel())
            attributes["values"] = [list(pair) for pair in sorted(totals.items())]
        for split in sorted(set(splits)) if self.role == "image" else []:
            images = [a for a, s in zip(self.arrays, splits, strict=True) if s == split and a is not None]
            if pixels := [image.reshape(-1, image.shape[-1]) for image in images if image.size]:
                channels = [
                    channel[np.isfinite(channel)] for channel in np.concatenate(pixels).astype(float).T
                ]
                sums = [{"count": c.size, "sum": c.sum(), "sum_of_squares": c @ c} for c in channels]
                attributes.setdefault("stats", {})[split] = sums
        return attributes

    def describe(self, array: Array | None) -> dict[str, Any] | None:
        if array is None:
            return None
        if self.role == "text":
            return {"shape": list(array.shape), "text": array.tobytes().decode()}
        elements = [value if np.isfinite(value) else json.dumps(value) for value in array.ravel().tolist()]
        description = {"shape": list(array.shape), "elements": elements}
        if (blocks := self.tallies(array)) is not None:
            description["value_index"] = []
            for value in sorted({value for block in blocks for value in block}):
                pixels = np.argwhere(self.frames(array)[..., 0] == value).tolist()
                if self.edge:
                    pixels.sort(key=lambda pixel: (pixel[0], pixel[1] // self.edge, pixel[2] // self.edge))
                listed = {"value": value, "total": len(pixels), "middle": pixels[len(pixels) // 2]}
                description["value_index"].append(listed)
        return description


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def write(path: Path, count: int, fields: list[Field], extra: bytes = b"", **more: Any) -> None:
    """Writes a store and its description. `extra` lengthens header, entries and rows."""
    reserved = extra[:1] or b"\0"
    names = [f.name.encode() for f in fields]
    start = -(-((256 + len(extra)) * (1 + len(fields)) + sum(map(len, names))) // PAGE) * PAGE
    body = bytearray()

    def region(content: bytes, align: int) -> bytes:
        if not content:
            return words(0, 0)
        body.extend(bytes(-len(body) % align) + content)
        return words(start + len(body) - len(content), len(content))

    def back_to_back(parts: list[bytes]) -> list[bytes]:
        return [words(sum(map(len, parts[:i])), len(part)) for i, part in enumerate(parts)]

    entries = {}
    stored = [[b"" if array is None else f.stored(array) for array in f.arrays] for f in fields]
    for number in sorted(range(len(fields)), key=lambda number: -sum(map(len, stored[number]))):
        f = fields[number]
        row_len = 16 + 8 * f.ndim + len(extra) if None in f.dims or len(f.present) < count else 0
        rows = [
            (words(NONE, 0, *[0] * f.ndim) if array is None else place + words(*array.shape)) + extra
            for array, place in zip(f.arrays, back_to_back(stored[number]), strict=True)
        ]
        indexes = [f.value_index(array) for array in f.arrays]
        tags = [tag.encode() for tag in (f.dtype, f.role, "tiled" if f.edge else "plain", f.encoding)]
        name = (sum(map(len, names[:number])), len(names[number]))
        entry = struct.pack("<8s8s8s8s4I2Q", *tags, *name, f.ndim, f.edge, row_len, len(f.present))
        entry += words(*[NONE if dim is None else dim for dim in f.dims]).ljust(64, b"\0")
        entry += region(b"".join(stored[number]), PAGE) + region(b"".join(rows) if row_len else b"", 8)
        entry += region(b"".join(back_to_back(indexes)) if any(indexes) else b"", 8)
        entries[number] = entry + region(b"".join(indexes), 8) + reserved * 64 + extra
    table = b"".join(entries[number] for number in range(len(fields))) + b"".join(names)

    by_name = {f.name: f for f in fields}
    keys = by_name["key"].samples if "key" in by_name else []
    order = sorted(range(len(keys)), key=lambda sample: keys[sample].encode())
    splits = [""] * count
    if split := by_name.get("split"):
        splits = ["" if i is None else split.attributes["names"][i] for i in split.samples]
    described = {name: f.all_attributes(splits) for name, f in sorted(by_name.items())}
    attributes: dict[str, Any] = {"fields": {name: found for name, found in described.items() if found}}
    attributes |= {"options": {}, "skipped": [], "user": {}} | more
    regions = region(words(*order), PAGE) + region(compact(attributes).encode(), 8)
    body.extend(bytes(-len(body) % PAGE))

    checksums = b"".join(
        struct.pack("<I", zlib.crc32(body[page : page + PAGE])) for page in range(0, len(body), PAGE)
    )
    fingerprint = hashlib.sha256(words(count) + table + checksums)
    lengths = (256 + len(extra), 256 + len(extra), len(fields), sum(map(len, names)))
    head = bytearray(b"\x89REL\r\n\x1a\n" + struct.pack("<2IQ4I", 1, 0, 0, *lengths))
    head += words(count, start + len(body) + len(checksums)) + regions
    head += words(start + len(body), len(checksums)) + fingerprint.digest() + reserved * 120 + extra + table
    head[12:16] = struct.pack("<I", zlib.crc32(head))
    path.with_suffix(".reel").write_bytes(head.ljust(start, b"\0") + body + checksums)

    summary = {"samples": count, "fingerprint": fingerprint.hexdigest(), "attributes": attributes}
    summary |= {"samples_by_key": [[i for i, other in enumerate(keys) if other == key] for key in keys]}
    summary |= {"unreadable": [f.name for f in fields if f.encoding != "raw"]}
    lines = [f'"{name}":{compact(value)},' for name, value in summary.items()] + ['"fields":[']
    lines.append(",\n".join(describe(f) for f in fields if f.encoding == "raw"))
    path.with_suffix(".json").write_text("{\n" + "\n".join(lines) + "\n]}\n", encoding="utf-8")


def describe(f: Field) -> str:
    entry = {"name": f.name, "dtype": f.dtype, "role": f.role, "tile_edge": f.edge, "dims": f.dims}
    return compact(entry | {"samples": [f.describe(array) for array in f.arrays]})


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def ramp(*shape: int, levels: int = 251) -> Array:
    return np.reshape(np.arange(math.prod(shape)) * 7 % levels, shape)


def patches(*shape: int) -> Array:
    """A mask of 0 to 3 in patches that line up with neither tiles nor blocks."""
    return np.array(sum(axis // 29 if axis.max() > 9 else axis for axis in np.indices(shape)) % 4)


def main(folder: Path) -> None:
    tiny = [
        Field("key", "u8", "text", 1, ["b", "a"]),
        Field("frames", "u8", "image", 4, [10 + ramp(2, 2, 2, 1), 100 + ramp(1, 2, 2, 1)]),
        Field("mask", "u8", "mask", 2, [[[0, 1], [1, 1]], None]),
    ]
    write(folder / "tiny", 2, tiny)
    write(folder / "empty", 0, [])
    write(folder / "no_samples", 0, [Field(f.name, f.dtype, f.role, f.ndim, []) for f in tiny])

    extremes: dict[str, list[Any]] = {"bool": [0, 1, 1]}
    extremes |= {name: [np.iinfo(NUMPY[name]).min, 1, np.iinfo(NUMPY[name]).max] for name in INTEGERS}
    extremes |= {"f16": [-65504, 2**-24, 0.333251953125], "bf16": [-(2.0**127), 2**-133, 3.140625]}
    extremes |= {"f32": [-3.4e38, 2**-149, 0.1], "f64": [-1.7e308, 5e-324, 0.1]}
    rest = {name: [np.inf, -np.inf, np.nan] if "f" in name else [1, 0, 1] for name in extremes}
    write(folder / "dtypes", 2, [Field(d, d, "tensor", 1, [extremes[d], rest[d]]) for d in extremes])

    names = {"names": ["background", "", "cell"], "ignore": 255}
    roles = [
        Field("key", "u8", "text", 1, ["zebra", "Äpfel/1", "zebra", "", "a"]),
        Field("split", "i64", "category", 0, [1, 0, 0, 1, None], attributes={"names": ["train", "val"]}),
        Field("label", "u8", "category", 0, [1, 0, 1, 1, 0], attributes={"names": ["cat", "dog"]}),
        Field("video", "u8", "image", 4, [ramp(t, 3, 4, 3) for t in (2, 1, 0, 3, 1)]),
        Field("photo", "f16", "image", 3, [ramp(h, 6 - h, 1) / 256 for h in (1, 2, 3, 4)] + [None]),
        Field("mask", "u8", "mask", 2, [[[0, 2], [255, 2]], None, np.zeros((0, 2)), [[0]], [[2]]], 0, names),
        Field("poids (kg), net", "f64", "tensor", 0, [1.5, None, -2.25, 0, None]),
        Field("deep", "i16", "tensor", 8, [ramp(1, 2, 1, 1, n, 1, 1, 2) for n in (1, 2, 0, 1, 1)]),
        Field("说明", "u8", "text", 1, ['say "hi"\n\\', None, "", "日本語 🎞", "\0"]),
        Field("nobody", "f32", "tensor", 2, [None] * 5),
    ]
    skipped = [{"input": "broken", "reason": "the file is truncated"}]
    write(folder / "roles", 5, roles, options={"every": 2}, skipped=skipped, user={"by": ["me", {"n": 1.5}]})

    layouts = [
        Field("image", "u8", "image", 3, [ramp(3, 70, 2), ramp(65, 2, 2)], 64),
        Field("tiled_mask", "u8", "mask", 3, [patches(1, 66, 67), patches(2, 5, 4)], 64),
        Field("plain_mask", "i8", "mask", 3, [patches(2, 60, 70) - 1, None]),
        Field("depth", "u16", "mask", 2, [ramp(10, 13) * 200, ramp(10, 13, levels=3)]),
        Field("soft_mask", "f32", "mask", 2, [[[0, 1, -3]], [[0, 0.5, 1]]]),
    ]
    write(folder / "layouts", 2, layouts)

    later = [
        Field("key", "u8", "text", 1, ["one", "three"]),
        Field("packed", "u8", "tensor", 1, [[1, 2], [3]], encoding="example"),
        Field("image", "u16", "image", 4, [ramp(2, 4, 5, 3), None], 3, {"unknown": [1]}),
        Field("mask", "u8", "mask", 2, [ramp(7, 6, levels=3), ramp(7, 6, levels=4)], 5),
    ]
    write(folder / "later_writer", 2, later, extra=b"\xee" * 8, unknown={"later": True})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
