"""Reads .reel files with the standard library and numpy, following SPEC.md.

store = Reel("data.reel")
frames = store.field("frames").read(store.find("video7")[0])
"""

import json
import math
import mmap
import struct
import zlib
from bisect import bisect_left, bisect_right
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
PAGE = 4096
NONE = 2**64 - 1
DTYPES = {"bool": "u1", "u8": "u1", "i8": "i1", "u16": "<u2", "i16": "<i2", "u32": "<u4", "i32": "<i4"}
DTYPES |= {"i64": "<i8", "f16": "<f2", "bf16": "<u2", "f32": "<f4", "f64": "<f8"}
NDIMS = {"image": (3, 4), "mask": (2, 3), "tensor": tuple(range(9)), "text": (1,), "category": (0,)}


class ReelError(Exception):
    """The file is not a store, is damaged, or needs a newer reader."""


def check(holds: object, problem: str) -> None:
    if not holds:
        raise ReelError(problem)


def part(region: range, offset: int, length: int) -> range:
    check(offset + length <= region.stop - region.start, "an offset points outside its region")
    return region[offset : offset + length]


class Reel:
    """A mapped file. `fields` has those it can read, and `unreadable` the names of the others."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            header = file.read(256)
            check(header[:8] == b"\x89REL\r\n\x1a\n", "not a .reel file")
            check(len(header) == 256, "the file is truncated")
            self.map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        version, crc, features, header_len, entry_len, count, names_len = struct.unpack_from(
            "<2IQ4I", header, 8
        )
        check(version <= 1, "the file needs a newer reader")
        bounded = 256 <= header_len <= PAGE and 256 <= entry_len <= PAGE and names_len <= PAGE * count
        check(version == 1 and bounded and count <= 65536, "the header is damaged")
        names = header_len + count * entry_len
        head = self.map[: names + names_len]
        check(len(head) == names + names_len, "the file is truncated")
        check(zlib.crc32(head[:12] + bytes(4) + head[16:]) == crc, "the header is damaged")
        check(features == 0, "the file needs a newer reader")
        self.samples, file_len, *_, body_end, checksums_len = struct.unpack_from("<8Q", header, 40)
        check(file_len == len(self.map) >= self.samples, "the file is truncated or too long")
        self.body = range(-(-len(head) // PAGE) * PAGE, body_end)
        fitting = body_end % PAGE == 0 and checksums_len * PAGE == 4 * (body_end - self.body.start)
        check(fitting and body_end + checksums_len == file_len, "the checksums are misplaced")
        self.verified: set[int] = set()
        self.fingerprint = header[104:136].hex()
        self.key_order, self.attribute_region = self.region(header, 56), self.region(header, 72)

        self.fields: dict[str, Field] = {}
        self.unreadable: list[str] = []
        for start in range(header_len, names, entry_len):
            entry = head[start : start + 256]
            place = part(range(names, len(head)), *struct.unpack_from("<2I", entry, 32))
            name = head[place.start : place.stop].decode()
            dtype, role, layout, encoding = (
                entry[i : i + 8].rstrip(b"\0").decode("latin-1") for i in (0, 8, 16, 24)
            )
            if dtype in DTYPES and role in NDIMS and layout in ("plain", "tiled") and encoding == "raw":
                self.fields[name] = Field(self, entry, dtype, role, layout == "tiled")
            else:
                self.unreadable.append(name)

    def region(self, source: bytes, at: int) -> range:
        offset, length = struct.unpack_from("<2Q", source, at)
        inside = self.body.start <= offset and offset + length <= self.body.stop
        check(length == 0 or inside, "a region lies outside the body")
        return range(offset, offset + length) if length else range(0)

    def read(self, region: range) -> bytes:
        """Bytes of the body, verified."""
        for page in range(region.start // PAGE * PAGE, region.stop, PAGE) if region else ():
            if page not in self.verified:
                (crc,) = struct.unpack_from("<I", self.map, self.body.stop + (page - self.body.start) // 1024)
                check(zlib.crc32(self.map[page : page + PAGE]) == crc, f"the page at {page} is damaged")
                self.verified.add(page)
        return self.map[region.start : region.stop]

    def words(self, region: range, offset: int, count: int) -> tuple[int, ...]:
        source = self.read(part(region, offset, 8 * count))
        return struct.unpack(f"<{count}Q", source)

    def attributes(self) -> Any:
        return json.loads(self.read(self.attribute_region))

    def field(self, name: str) -> "Field":
        check(name not in self.unreadable, f"field {name!r} needs a newer reader")
        return self.fields[name]

    def find(self, key: str) -> list[int]:
        """The samples with this key, in a file that has keys: one for each split that has it."""

        def sample_at(rank: int) -> int:
            return self.words(self.key_order, 8 * rank, 1)[0]

        def key_at(rank: int) -> bytes:
            found = self.field("key").read(sample_at(rank))
            return b"" if found is None else found.tobytes()

        ranks, wanted = range(self.samples), key.encode()
        found = ranks[bisect_left(ranks, wanted, key=key_at) : bisect_right(ranks, wanted, key=key_at)]
        return [sample_at(rank) for rank in found]


class Field:
    """One entry of the field table. `dims` has None where a dimension varies."""

    def __init__(self, store: Reel, entry: bytes, dtype: str, role: str, tiled: bool) -> None:
        self.store, self.dtype, self.role = store, dtype, role
        ndim, edge, self.row_len, _, *dims = struct.unpack_from("<2I10Q", entry, 40)
        check(ndim in NDIMS[role], "the dimensions do not suit the role")
        check(not tiled or (role in ("image", "mask") and 1 <= edge <= 4096), "the tiles are malformed")
        self.edge = edge if tiled else 0
        self.dims = [None if dim == NONE else dim for dim in dims[:ndim]]
        self.data, self.index, self.value_table, self.value_data = (
            store.region(entry, at) for at in (128, 144, 160, 176)
        )
        check(
            self.row_len >= 16 + 8 * ndim if self.row_len else None not in self.dims, "the index is malformed"
        )

    def thwc(self, shape: list[int]) -> list[int]:
        return [1, *shape, 1][-4:] if self.role == "mask" else [1, *shape][-4:]

    def stored_shape(self, shape: list[int]) -> list[int]:
        if not self.edge:
            return shape
        frames, height, width, channels = self.thwc(shape)
        return [frames, -(-height // self.edge), -(-width // self.edge), self.edge, self.edge, channels]

    def locate(self, sample: int) -> tuple[range, list[int]] | None:
        """Where a sample lies in the file, and its shape. None if it lacks the field."""
        check(0 <= sample < self.store.samples, "there is no such sample")
        offset, length, shape = None, None, [dim or 0 for dim in self.dims]
        if self.row_len:
            offset, length, *shape = self.store.words(self.index, sample * self.row_len, 2 + len(shape))
            if offset == NONE:
                return None
        stored = math.prod(self.stored_shape(shape)) * np.dtype(DTYPES[self.dtype]).itemsize
        check(length in (None, stored) and (stored or max(shape) <= 2**24), "an index row is malformed")
        return part(self.data, sample * stored if offset is None else offset, stored), shape

    def elements(self, region: range) -> Array:
        array = np.frombuffer(self.store.read(region), DTYPES[self.dtype])
        return (array.astype("<u4") << 16).view("<f4") if self.dtype == "bf16" else array

    def read(self, sample: int) -> Array | None:
        """A sample as an array: bf16 as float32, and bool and text as bytes. None if it lacks the field."""
        if (found := self.locate(sample)) is None:
            return None
        region, shape = found
        array = self.elements(region).reshape(self.stored_shape(shape))
        if self.edge:
            frames, down, across, edge, _, channels = array.shape
            _, height, width, _ = self.thwc(shape)
            array = array.swapaxes(2, 3).reshape(frames, down * edge, across * edge, channels)[
                :, :height, :width
            ]
        return array.reshape(shape)

    def values(self, sample: int) -> dict[int, tuple[int, range]] | None:
        """Each value of a mask, with its total and where its rows lie. None without a value index."""
        if not self.value_table:
            return None
        if not (index := part(self.value_data, *self.store.words(self.value_table, 16 * sample, 2))):
            return None
        directory = self.store.read(part(index, 8, 32 * self.store.words(index, 0, 1)[0]))
        rows = struct.iter_unpack("<q3Q", directory)
        return {value: (total, part(index, start, 8 * count)) for value, total, start, count in rows}

    def nth_pixel(self, sample: int, value: int, n: int) -> tuple[int, int, int]:
        """The frame, row and column of a value's nth pixel, found by reading one block."""
        found, values = self.locate(sample), self.values(sample)
        if found is None or values is None:
            raise ReelError("the sample has no value index")
        (region, shape), rows = found, values[value][1]
        _, height, width, _ = self.thwc(shape)

        def row(number: int) -> tuple[int, int]:
            return divmod(self.store.words(rows, 8 * number, 1)[0], 2**26)

        after = bisect_right(range(len(rows) // 8), n, key=lambda number: row(number)[0])
        check(after > 0 and region, "the value index is malformed")
        before, block = row(after - 1)
        if edge := self.edge:
            _, down, across, *_ = self.stored_shape(shape)
            frame, tile = divmod(block, down * across)
            first = block * edge * edge
            ys, xs = np.divmod(np.arange(edge * edge), edge)
            ys, xs = ys + tile // across * edge, xs + tile % across * edge
        else:
            frame, number = divmod(block, -(-height * width // 4096))
            first = frame * height * width + number * 4096
            ys, xs = np.divmod(np.arange(number * 4096, min((number + 1) * 4096, height * width)), width)
        size = np.dtype(DTYPES[self.dtype]).itemsize
        pixels = self.elements(part(region, first * size, len(ys) * size))
        hits = np.flatnonzero((pixels == value) & (ys < height) & (xs < width))
        check(n - before < len(hits), "the value index is malformed")
        return frame, int(ys[hits[n - before]]), int(xs[hits[n - before]])
