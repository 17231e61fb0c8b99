"""Sizes, types and options that nothing was tuned to, beside the plain torch way on data in RAM."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import reelstore as rs

from .. import THREADS, sources
from ..contest import OURS, Contender, Ratio, Timings, Workload
from ..data import memmap
from ..timing import Bench, Output, Source, warm

STORE_BYTES = 100e6


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    batch: int
    stored: str = "uint8"
    dtype: str = "float16"
    axes: str = "CHW"
    flip: bool = True
    resize: int | None = None
    role: str = "image"
    threads: int = THREADS

    @property
    def normalizes(self) -> bool:
        return self.role == "image" and self.dtype.startswith("float")

    @property
    def output_shape(self) -> tuple[int, ...]:
        letters = "HW" if self.role == "mask" else "THWC"[-len(self.shape) :]
        sizes = dict(zip(letters, self.shape, strict=True))
        sizes |= dict.fromkeys("HW", self.resize) if self.resize else {}
        return (self.batch, *(sizes[letter] for letter in self.axes))

    def store(self, bench: Bench) -> Path:
        sample_bytes = math.prod(self.shape) * np.dtype(self.stored).itemsize
        count = max(2 * self.batch, bench.data.scaled(STORE_BYTES, 1e6) // sample_bytes)
        frames, (height, width) = (
            (1, self.shape[:2]) if len(self.shape) < 4 else (self.shape[0], self.shape[1:3])
        )

        def sample(number: int) -> dict:
            pixels = bench.data.video(number, frames, height, width)
            if self.role == "mask":
                return {"x": pixels[0, ..., 0] // 32 + 1}
            pixels = pixels[..., np.arange(self.shape[-1]) % 3].reshape(self.shape)
            white = 1 if self.stored.startswith("float") else np.iinfo(self.stored).max
            return {"x": pixels if white == 255 else (pixels * np.float32(white / 255)).astype(self.stored)}

        name = f"shape-{'x'.join(map(str, self.shape))}-{self.stored}-{count}.reel"
        return bench.data.store(name, count * sample_bytes, map(sample, range(count)), x=self.role)

    def ours(self, path: Path) -> Source:
        return sources.ours(
            rs.open(path),
            ["x"],
            self.batch,
            crop=rs.Resize((self.resize, self.resize)) if self.resize else None,
            hflip=0.5 * self.flip,
            dtype={"x": self.dtype},
            normalize=(0.5, 0.25) if self.normalizes else None,
            axes=self.axes if self.role == "image" else None,
            threads=self.threads,
        )

    def plain(self, path: Path) -> Source:
        torch.set_num_threads(self.threads)
        data = torch.from_numpy(np.array(memmap(path, "x")))
        letters = "HW" if self.role == "mask" else "THWC"[-len(self.shape) :]
        white = 1 if self.stored.startswith("float") else np.iinfo(self.stored).max
        # torch can index and flip only the signed type of this size.
        bits = data.view(torch.int16) if self.stored == "uint16" else data

        def batch(indices: np.ndarray) -> tuple[torch.Tensor]:
            x = bits.index_select(0, torch.from_numpy(indices))
            if self.flip:
                x[::2] = x[::2].flip(1 + letters.index("W"))
            x = x.view(data.dtype)
            if self.resize and self.role == "mask":
                x = torch.nn.functional.interpolate(x[:, None], self.resize, mode="nearest-exact")[:, 0]
            elif self.resize:
                x = (x if self.stored == "uint8" else x.float()).permute(0, 3, 1, 2)
                x = torch.nn.functional.interpolate(x, self.resize, mode="bilinear", antialias=True)
                x = x.permute(0, 2, 3, 1)
            x = x.permute(0, *(1 + letters.index(letter) for letter in self.axes))
            wide = torch.float32 if self.normalizes and white > 255 else getattr(torch, self.dtype)
            x = x.to(wide, memory_format=torch.contiguous_format).contiguous()
            x = x.mul_(4 / white).sub_(2) if self.normalizes else x
            return (x.to(getattr(torch, self.dtype)),)

        return lambda: map(batch, sources.shuffled(len(data), self.batch))


CASES = {
    "28px": Case((28, 28, 1), 256, dtype="float32", flip=False),
    "32px": Case((32, 32, 3), 1024),
    "odd": Case((227, 227, 3), 64),
    "odd-hwc": Case((227, 227, 3), 64, axes="HWC"),
    "odd-one": Case((227, 227, 3), 1),
    "odd-one-thread": Case((227, 227, 3), 64, threads=1),
    "odd-f32": Case((227, 227, 3), 64, dtype="float32"),
    "odd-u8": Case((227, 227, 3), 64, dtype="uint8"),
    "grey": Case((512, 512, 1), 32),
    "rgba": Case((320, 320, 4), 32),
    "6-channel": Case((120, 120, 6), 64),
    "tchw": Case((8, 112, 112, 3), 16, axes="TCHW"),
    "thwc": Case((8, 112, 112, 3), 16, axes="THWC", dtype="uint8"),
    "4k": Case((2160, 3840, 3), 2),
    "4k-resized": Case((2160, 3840, 3), 2, resize=512),
    "enlarged": Case((32, 32, 3), 128, resize=224),
    "u16": Case((512, 512, 1), 32, stored="uint16"),
    "u16-rgb": Case((256, 256, 3), 64, stored="uint16"),
    "u16-resized": Case((512, 512, 1), 32, stored="uint16", resize=224),
    "f16": Case((256, 256, 3), 64, stored="float16"),
    "f16-resized": Case((256, 256, 3), 64, stored="float16", resize=224),
    "f32": Case((256, 256, 3), 32, stored="float32", dtype="float32"),
    "mask": Case((512, 512), 32, role="mask", dtype="int64", axes="HW"),
    "mask-resized": Case((512, 512), 32, role="mask", dtype="uint8", axes="HW", resize=224),
}


def workload(case: Case, bench: Bench) -> Workload:
    shape, brief = case.output_shape, replace(bench, seconds=bench.seconds / 4)
    output = Output([(shape, case.dtype)], worth=math.prod(shape[1:]) * np.dtype(case.dtype).itemsize / 1e9)

    def timings(source) -> Timings:
        path = case.store(bench)
        yield from warm(brief, output, source(path), path)

    contenders = [
        Contender(OURS, partial(timings, case.ours)),
        Contender("torch", partial(timings, case.plain)),
    ]
    about = f"{case.stored} {case.role}s of {case.shape} to {case.dtype} {case.axes} batches of {shape}"
    return Workload(about, "GB/s written", contenders, [Ratio(1)])


WORKLOADS = {f"shape-{name}": partial(workload, case) for name, case in CASES.items()}
