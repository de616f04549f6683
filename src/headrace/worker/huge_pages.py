"""Keeping a warm process's memory in huge pages.

A fork copies a table entry for each page, and an exit drops each. With pages of 2 MB in place of 4 kB, that takes a
quarter off the cost of a small task. What a task writes to is still copied 4 kB at a time.
"""

import ctypes
import mmap
import re
from ctypes import c_size_t

_HUGE = 2 << 20
_MADV_COLLAPSE = 25
_ANONYMOUS = re.compile(rb"^(\w+)-(\w+) rw-p \w+ 00:00 0 *(?:\[heap\])?$", re.MULTILINE)
#: Python keeps objects of up to this size in arenas, which it maps a megabyte at a time and unmaps when they are empty.
_LARGEST_OBJECT = 512
_libc = ctypes.CDLL(None)
_anchors: list[bytes] = []


def reserve(megabytes: int) -> None:
    """Have Python map arenas now, side by side. Between libraries, as imports would leave them, none fills a page."""
    length, half_an_arena = _LARGEST_OBJECT - b"".__sizeof__(), (1 << 19) // _LARGEST_OBJECT
    filling = [[bytes(length) for _ in range(half_an_arena)] for _ in range(2 * megabytes)]
    _anchors.extend(objects[0] for objects in filling)


def gather() -> None:
    """Move each stretch of memory that is mostly in use to a huge page. Where Linux will not, only speed is lost."""
    with open("/proc/self/maps", "rb") as maps:
        mappings = _ANONYMOUS.findall(maps.read())
    is_resident = ctypes.create_string_buffer(_HUGE // mmap.PAGESIZE)
    for start, end in mappings:
        for address in range(-(-int(start, 16) // _HUGE) * _HUGE, int(end, 16) - _HUGE + 1, _HUGE):
            stretch = c_size_t(address), c_size_t(_HUGE)
            _libc.mincore(*stretch, is_resident)
            if is_resident.raw.count(0) <= len(is_resident) // 4:
                _libc.madvise(*stretch, _MADV_COLLAPSE)
