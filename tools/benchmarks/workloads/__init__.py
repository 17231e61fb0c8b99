"""The workloads, in the order in which they run. A family is a file with a `WORKLOADS` of its own."""

from . import access, convert, disk, foreground, images, small, videos

_FAMILIES = (videos, images, small, access, convert, foreground, disk)
WORKLOADS = {name: define for family in _FAMILIES for name, define in family.WORKLOADS.items()}
