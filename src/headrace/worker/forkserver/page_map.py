"""Reads from Linux which pages of its memory this process has, and which of those it shares."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from headrace.system import host

PAGE = os.sysconf("SC_PAGE_SIZE")
#: The states of a page that is in memory and is no file's: only this process has it, or another does too.
OWN, SHARED = b"\x81", b"\x80"
#: A larger mapping is mostly address space that an allocator has reserved.
_LARGEST_MAPPING = 1 << 30


def mappings() -> bytes:
    """This process's mappings, if the system tells."""
    if host.IS_LINUX:
        with suppress(OSError), open("/proc/self/maps", "rb") as file:
            return file.read()
    return b""


def shared_mappings() -> set[bytes]:
    """The writable mappings that stay shared after a fork, such as a lock of `multiprocessing`."""
    return set(re.findall(rb"(?m)^\S+ .w.s .*", mappings()))


def states(within: bytes, kind: bytes) -> Iterator[tuple[int, bytes]]:
    """For each of these `mappings` whose permissions match `kind`: its address, and a byte for each page's state."""
    with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as file:
        for start, end in re.findall(rb"(?m)^(\w+)-(\w+) " + kind, within):
            if (size := int(end, 16) - (low := int(start, 16))) <= _LARGEST_MAPPING:
                yield low, os.pread(file.fileno(), size // PAGE * 8, low // PAGE * 8)[7::8]
