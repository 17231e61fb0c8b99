"""Decode images and video once into one memory-mapped file, and train from it."""

from reelstore._cache import CachedDataset, cache
from reelstore._loader import Loader
from reelstore._native import CorruptError, Error, FormatError, __version__
from reelstore._store import Field, Store, open
from reelstore._transforms import (
    CenterCrop,
    Clip,
    ForegroundCrop,
    GridCrop,
    RandomCrop,
    RandomResizedCrop,
    Resize,
)
from reelstore._writer import Writer

__all__ = [
    "CachedDataset",
    "CenterCrop",
    "Clip",
    "CorruptError",
    "Error",
    "Field",
    "ForegroundCrop",
    "FormatError",
    "GridCrop",
    "Loader",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Store",
    "Writer",
    "__version__",
    "cache",
    "open",
]
