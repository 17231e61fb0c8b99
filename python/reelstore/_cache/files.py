"""The files that samples come from: those that a dataset names, and those that computing a sample opens."""

import base64
import hashlib
import json
import os
import re
import stat
import sys
import threading
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

from reelstore._cache.code import is_installed

_MEDIA = re.compile(
    r"\.(png|jpe?g|tiff?|bmp|webp|gif|exr|p[bgp]m|jp2|svs|mp4|avi|mov|mkv|webm|wav|flac|mp3|ogg"
    r"|h5|hdf5|nii|nii\.gz|dcm|mha|nrrd|np[yz]|mat|mdb)$",
    re.IGNORECASE,
)
_NO_DATA = re.compile(r"^/(proc|sys|dev|etc)/|^/dev$|\.(py|pyc|so)$|\.reel(\.partial)?$|__pycache__")
_SHARED_MEMORY = "/dev/shm/"
_LONGEST_PATH = 4096
_LEAST_SEARCHED = 100_000
"""Entries of a dataset's folders that are looked at, besides 20 for each sample."""
_CHANGES = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_CREAT


def _may_be_data(path: str) -> bool:
    return not (_NO_DATA.search(path.removeprefix(_SHARED_MEMORY)) or is_installed(path))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        shown = (entry for entry in entries if not entry.name.startswith(".") and _may_be_data(entry.path))
        return sorted(shown, key=lambda entry: entry.name)
    return []


def _digest(lines: Iterable[tuple[str, str]]) -> str:
    digest = hashlib.sha256()
    for path, mark in lines:
        digest.update(os.fsencode(f"{path}\0{mark}\0"))
    return digest.hexdigest()[:32]


def _file_stamp(status: os.stat_result | None) -> str:
    return f"{status.st_size} {status.st_mtime_ns}" if status and stat.S_ISREG(status.st_mode) else ""


def stamp(path: str) -> str:
    """Changes when a file is written, or when a folder's pictures, recordings or arrays change."""
    status = _status(path)
    if status and stat.S_ISDIR(status.st_mode):
        media = (entry for entry in _entries(path) if _MEDIA.search(entry.name))
        return _digest((entry.name, _file_stamp(_status(entry.path))) for entry in media)
    return _file_stamp(status)


def _beneath(folders: Iterable[str]) -> Iterator[os.DirEntry[str]]:
    """Everything in these folders, the upper levels first."""
    waiting, seen = deque(folders), set()
    while waiting:
        status = _status(folder := waiting.popleft())
        if status and (status.st_dev, status.st_ino) not in seen:
            seen.add((status.st_dev, status.st_ino))
            for entry in _entries(folder):
                if os.path.isdir(entry):
                    waiting.append(entry.path)
                yield entry


def _answers_to(name: str, names: set[str]) -> bool:
    """Whether a file is `a.txt` for the text `a.txt`, `a_mask.png` for `a`, or `12.png` for an index."""
    if name in names:
        return True
    if not _MEDIA.search(name):
        return False
    return name.partition(".")[0].isdigit() or any(
        name[: cut.start()] in names for cut in re.finditer("[._-]", name)
    )


def named_files(texts: Iterable[str], more_folders: Iterable[str], samples: int) -> dict[str, str]:
    """The stamps of the files that texts name, on their own or within a folder that another text names."""
    found, folders, names = {}, {text for text in more_folders if os.path.isdir(text)}, set()
    for text in texts:
        if 0 < len(text) < _LONGEST_PATH and _may_be_data(text):
            status = _status(text)
            if status and stat.S_ISDIR(status.st_mode):
                folders.add(text)
            elif mark := _file_stamp(status):
                found[text] = mark
            else:
                names.add(text.rpartition("/")[2])
    searched = _beneath(sorted(folder for folder in folders if folder.strip("/") and _may_be_data(folder)))
    for entry in islice(searched, _LEAST_SEARCHED + 20 * samples):
        if entry.path not in found and _answers_to(entry.name, names):
            found[entry.path] = _file_stamp(_status(entry.path))
    return {path: mark for path, mark in found.items() if mark}


def digest_of(stamps: dict[str, str], outputs: Collection[str]) -> str:
    """One digest for all of these files but the outputs."""
    names = {os.path.basename(path) for path in outputs}
    return _digest(
        (path, mark)
        for path, mark in sorted(stamps.items())
        if not (names and os.path.basename(path) in names and os.path.abspath(path) in outputs)
    )


@dataclass
class Opened:
    """The files that were opened from Python, and the folders that were listed."""

    inputs: dict[str, str] = field(default_factory=dict)
    """Stamps by path, from before the reading."""
    outputs: set[str] = field(default_factory=set)
    """Absolute paths of files that were written, such as logs."""

    def update(self, other: "Opened", known: Collection[str]) -> None:
        """Adds another's files, other than those that are watched already."""
        self.outputs |= other.outputs
        for path, mark in other.inputs.items():
            if path not in known:
                self.inputs.setdefault(path, mark)

    def first_changed(self) -> str | None:
        return next((path for path, mark in self.inputs.items() if stamp(path) != mark), None)

    def pack(self) -> str:
        """The inputs as compact text."""
        inputs = [
            item for item in sorted(self.inputs.items()) if os.path.abspath(item[0]) not in self.outputs
        ]
        return base64.b64encode(zlib.compress(json.dumps(inputs).encode(), 1)).decode()

    @classmethod
    def unpack(cls, text: str) -> "Opened":
        return cls(dict(json.loads(zlib.decompress(base64.b64decode(text)))))


_watching: list[Opened] = []
_in_hook = threading.local()


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching or event not in ("open", "os.listdir", "os.scandir") or getattr(_in_hook, "set", False):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path, opened = os.fsdecode(arguments[0]), _watching[-1]
    if path in opened.inputs or not _may_be_data(path):
        return
    if event == "open" and arguments[2] & _CHANGES:
        opened.outputs.add(os.path.abspath(path))
    elif not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
        _in_hook.set = True
        try:
            if event != "open" or not os.path.isdir(path):
                opened.inputs[path] = stamp(path)
        finally:
            _in_hook.set = False


@cache
def _install_hook() -> None:
    sys.addaudithook(_hook)


@contextmanager
def watching() -> Iterator[Opened]:
    """Notes what this process opens meanwhile."""
    _install_hook()
    _watching.append(opened := Opened())
    try:
        yield opened
    finally:
        _watching[:] = [other for other in _watching if other is not opened]
