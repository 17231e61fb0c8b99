"""The workloads, in the order in which they run. A family is a file with a `WORKLOADS` of its own."""

from . import access, convert, disk, foreground, images, shapes, small, videos, writing

_FAMILIES = (videos, images, small, shapes, access, convert, writing, foreground, disk)
WORKLOADS = {name: define for family in _FAMILIES for name, define in family.WORKLOADS.items()}
