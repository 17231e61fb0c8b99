"""Users' arrays, tensors, pictures and numbers as numpy arrays in the stored order of axes."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_STORED_AXES = {"image": "THWC", "mask": "THW"}
_AXES = ("HW", "THW", "HWC", "CHW", "THWC", "TCHW", "CTHW")
_MOST_COLOURS = 4
_LEAST_SIDE = 16
# numpy takes microseconds to work out a dtype's name.
_NAMES = {dtype: dtype.name for dtype in map(np.dtype, "?BbHhIiqefd")}


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a library that may not be installed. Nothing is imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_picture(value: object) -> bool:
    return is_instance(value, "PIL.Image", "Image")


def element_name(array: Array) -> str:
    return _NAMES.get(array.dtype) or array.dtype.name


def as_array(value: Any) -> tuple[Array, str]:
    """A value's elements, shared if they can be, and their dtype's name. bfloat16 comes as bits."""
    if is_tensor(value):
        torch = sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return value.detach().view(torch.int16).numpy(force=True), "bfloat16"
        value = value.numpy(force=True)
    elif is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError("a masked array would lose its mask; store array.filled() and array.mask")
    array = np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray) else np.asarray(value)
    name = element_name(array)
    if array.dtype.kind not in "biufc" and name != "bfloat16":
        if isinstance(value, int):
            raise ValueError(f"{value} does not fit in 64 bits")
        kind = type(value).__name__ + (f" of {name}" if array.ndim else "")
        raise TypeError(f"cannot store a {kind}; give an array of numbers, a picture, a number or text")
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (np.abs(array) >= 2.0**53).any():
        rounded = (np.array(value, object) != array.astype(object)) & ~np.isnan(array)
        if rounded.any():
            raise ValueError("the list holds integers that floats cannot hold exactly")
    return array, name


def in_colours(picture: Any) -> Any:
    """A Pillow image whose elements are grey, RGB and alpha, not indices or another colour space."""
    if picture.mode in ("L", "LA", "RGB", "RGBA", "F") or picture.mode.startswith("I"):
        return picture
    if picture.mode == "1":
        return picture.convert("L")
    return picture.convert("RGBA" if picture.mode == "PA" or "transparency" in picture.info else "RGB")


def check_axes(axes: str) -> None:
    if axes not in _AXES:
        raise ValueError(f"axes must be one of {', '.join(_AXES)}, not {axes!r}")


def image_axes(shape: tuple[int, ...], *, torch: bool) -> str:
    """The axes of an image of this shape, by the habits of torch or of everybody else, unless in doubt."""
    if len(shape) == 2:
        return "HW"
    if len(shape) not in (3, 4):
        raise ValueError(f"an image has 2 to 4 dimensions, but this one has the shape {shape}")
    time = "T" * (len(shape) - 3)
    first, last = shape[-3], shape[-1]
    if not torch:
        if last <= _MOST_COLOURS or not {1, 3} & {first, shape[0] if shape[0] == 3 else first}:
            return time + "HWC"
    elif last <= _MOST_COLOURS and (first > _MOST_COLOURS or (last in (1, 3) and first not in (1, 3))):
        return time + "HWC"
    elif first <= _MOST_COLOURS and (not time or first in (1, 3)):
        return time + "CHW"
    elif time and shape[0] in (1, 3):
        return "CTHW"
    raise ValueError(
        f"it is not clear where the channels are in an image of shape {shape}; "
        f'pass axes="{time}CHW" or axes="{time}HWC"'
    )


def refuse_channels(shape: tuple[int, ...], *, picture: bool) -> None:
    """Raises for a mask that is an `HWC` picture, which would pass for `THW` frames a few pixels wide."""
    if len(shape) == 3 and (picture or (shape[2] <= _MOST_COLOURS and min(shape[:2]) >= _LEAST_SIDE)):
        raise ValueError(
            f"a mask is HW or THW, but the shape {shape} ends in channels; give one value a pixel, "
            "as mask[..., 0] does, or name the axes THW if these are frames"
        )


def _stored(axes: str, role: str) -> str:
    return _STORED_AXES[role][0 if "T" in axes else 1 :]


def to_stored_axes(array: Array, axes: str, role: str) -> Array:
    """A view of an image or a mask that has these axes, with those of a store."""
    if array.ndim != len(axes):
        raise ValueError(f"an array of shape {array.shape} cannot have the axes {axes}")
    if role == "mask" and "C" in axes and array.shape[axes.index("C")] != 1:
        raise ValueError(f"a mask has one channel, but this one is {axes} of shape {array.shape}")
    return _rearranged(array, axes, _stored(axes, role))


def from_stored_axes(array: Array, axes: str, role: str) -> Array:
    """Undoes `to_stored_axes`."""
    return _rearranged(array, _stored(axes, role), axes)


def _rearranged(array: Array, axes: str, wanted: str) -> Array:
    if "C" in axes and "C" not in wanted:
        array, axes = array.squeeze(axes.index("C")), axes.replace("C", "")
    elif "C" in wanted and "C" not in axes:
        array, axes = array[..., None], axes + "C"
    return array if axes == wanted else array.transpose([axes.index(axis) for axis in wanted])
