"""The page cache, memory and disk of this Linux machine."""

import functools
import mmap
import os
import platform
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import THREADS
from .contest import Figures, at_once

DISK_DEPTH = 32

# Holds memory until its input closes. It is the first to be killed if the machine runs out.
_HOLDER = """
import mmap, sys
open("/proc/self/oom_score_adj", "w").write("1000")
held = []
for line in sys.stdin:
    held.append(mmap.mmap(-1, int(line), mmap.MAP_PRIVATE))
    held[-1].madvise(mmap.MADV_HUGEPAGE)
    held[-1][::4096] = bytes(len(range(0, int(line), 4096)))
    print(flush=True)
"""


def _figure(path: str, name: str) -> int:
    """Bytes, from a file whose lines are names and KiB."""
    lines = map(str.split, Path(path).read_text().splitlines())
    return 1024 * next((int(words[1]) for words in lines if words[0].rstrip(":") == name), 0)


def total_memory() -> int:
    return _figure("/proc/meminfo", "MemTotal")


def private_memory(process: int | str = "self") -> int:
    """What a process holds apart from mapped files."""
    return sum(_figure(f"/proc/{process}/status", name) for name in ("RssAnon", "RssShmem"))


def bytes_read() -> int:
    """From all disks by all processes, so that a peer's workers count too."""
    return _figure("/proc/vmstat", "pgpgin")


def describe(folder: Path) -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": next(names, platform.machine()),
        "cores": f"{THREADS} of {os.cpu_count()}",
        "memory": f"{total_memory() / 1e9:.1f} GB",
        "kernel": platform.release(),
        "file system": subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1],
    }


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]


def evict(*paths: Path) -> None:
    """Drops files and folders from the page cache, except for pages that a process maps."""
    for path in _files(paths):
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(*paths: Path, share: float = 1.0) -> None:
    """Reads files and folders, or the first share of each file, into the page cache."""
    with open(os.devnull, "wb") as nowhere:
        for path in _files(paths):
            with path.open("rb", buffering=0) as file:
                left = int(path.stat().st_size * share)
                while left > 0 and (sent := os.sendfile(nowhere.fileno(), file.fileno(), None, left)):
                    left -= sent


@functools.cache
def _holder() -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", _HOLDER], stdin=pipe, stdout=pipe, text=True)


def hold_memory(leave: int) -> None:
    """Has a child process take memory until only `leave` bytes are available, and keep it until we exit."""
    while (spare := _figure("/proc/meminfo", "MemAvailable") - leave) > 50e6:
        print(min(spare, 1 << 30), file=_holder().stdin, flush=True)
        if not _holder().stdout.readline():
            raise RuntimeError("the process that holds memory has died")


def direct_read_rate(path: Path, start: int, size: int, count: int, seconds: float) -> float:
    """Records a second that the disk gives to many direct reads at once, of `count` records from `start`."""

    def read(number: int, wait: Callable[[], object]) -> Figures:
        file, draw, page = os.open(path, os.O_RDONLY | os.O_DIRECT), random.Random(), mmap.PAGESIZE
        buffer = memoryview(mmap.mmap(-1, size + 2 * page, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
        wait()
        began, done = time.monotonic(), 0
        while (now := time.monotonic()) < began + seconds:
            offset = start + draw.randrange(count) * size
            length = -(-(offset % page + size) // page) * page
            os.preadv(file, [buffer[:length]], offset - offset % page)
            done += 1
        return {"done": done, "began": began, "ended": now}

    parts = at_once(DISK_DEPTH, read)
    elapsed = max(part["ended"] for part in parts) - min(part["began"] for part in parts)
    return sum(part["done"] for part in parts) / elapsed
