"""Descriptions of the clips, crops and resizes that a loader draws. The loader checks their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Size: TypeAlias = int | Sequence[int]
"""One number for both sides, or `(height, width)`."""


@dataclass(frozen=True)
class Clip:
    """`frames` frames of each sequence, `step` apart. A short sequence repeats its last frame.

    The mode is by default `"random"` when shuffling, else `"center"`. `"spread"` runs from the first frame to
    the last. `"all"` makes each window an item, `hop` frames apart (by default `frames * step`).
    """

    frames: int
    step: int = 1
    mode: Literal["random", "center", "spread", "all"] | None = None
    hop: int | None = None


@dataclass(frozen=True)
class Resize:
    """Resizes the shorter side to one number, or the picture to `(height, width)`."""

    size: Size


@dataclass(frozen=True)
class RandomCrop:
    """A crop placed anywhere, uniformly."""

    size: Size


@dataclass(frozen=True)
class CenterCrop:
    """A crop from the middle."""

    size: Size


@dataclass(frozen=True)
class RandomResizedCrop:
    """A box of random area and proportions, resized; drawn as torchvision draws it."""

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)


@dataclass(frozen=True)
class GridCrop:
    """Makes each window of a grid an item, `hop` pixels apart (by default `size`), up to the far edges."""

    size: Size
    hop: Size | None = None


@dataclass(frozen=True)
class ForegroundCrop:
    """With probability `p`, a crop and clip that hold a pixel drawn uniformly from the mask's foreground.

    Foreground is any of `values`; by default all but 0 and the ignore value. `balance` chooses the class
    first. `size=None` keeps the whole frame.
    """

    size: Size | None
    mask: str = "mask"
    p: float = 1.0
    values: Sequence[int] | None = None
    balance: bool = False


Crop: TypeAlias = RandomCrop | CenterCrop | RandomResizedCrop | GridCrop | ForegroundCrop
Crops: TypeAlias = Crop | Resize | Sequence[Crop | Resize]


def transform_options(clip: Clip | None, crop: Crops | None) -> dict[str, Any]:
    """The `clip`, `resize` and `crop` entries of the extension's options."""
    if clip is not None and not isinstance(clip, Clip):
        raise TypeError(f"clip must be a reelstore.Clip, not {clip!r}")
    steps = [] if crop is None else list(crop) if isinstance(crop, Sequence) else [crop]
    resize = steps.pop(0) if steps and isinstance(steps[0], Resize) else None
    if len(steps) > 1 or not all(isinstance(step, Crop) for step in steps):
        raise TypeError(f"crop must be one of reelstore's crops, a Resize, or [Resize, crop], not {crop!r}")
    return {
        "clip": clip and vars(clip),
        "resize": resize and vars(resize),
        "crop": {"kind": type(steps[0]).__name__, **vars(steps[0])} if steps else None,
    }
