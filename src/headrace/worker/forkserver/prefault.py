"""Has a spare process copy the pages that its task will write to, while it has nothing else to do.

A fork copies each page of memory as it first writes to it, which Python does to every object that it uses. That is most
of what a small task costs. Tasks of one fork server use much the same pages, so one of them lists those for the next.
"""

import ctypes
import os
import re
from array import array
from collections.abc import Callable

from headrace.system import host
from headrace.worker.forkserver import page_map
from headrace.worker.forkserver.page_map import PAGE
from headrace.worker.messages import Pages

#: The kernel maps a file's pages this many at a time.
_FAULT_AROUND = max(1, (1 << 16) // PAGE)
#: A spare that holds more bytes than this saves its task less than it takes from others.
_MOST_BYTES = 12 << 20
#: How many pages are touched between two looks for an order.
_BATCH = 128
#: Among `page_map.states`: a page that has been copied, and those of a file that one fault maps.
_COPIED, _OF_A_FILE = re.compile(page_map.OWN), re.compile(rb"[\xa0\xa1].{0,%d}" % (_FAULT_AROUND - 1), re.DOTALL)
_ADDRESS = Pages.ADDRESS
if host.IS_LINUX:
    _copy_memory = ctypes.CDLL(None).process_vm_writev
    _copy_memory.argtypes = ctypes.c_int, *(ctypes.c_char_p, ctypes.c_ulong) * 2, ctypes.c_ulong
_scratch = array("B", bytes(_BATCH))
_SCRATCH_VECTOR = array(_ADDRESS, _scratch.buffer_info()).tobytes()


def used_pages(within: bytes) -> Pages | None:
    """The pages of these mappings that this process has used since it was forked, if the system tells."""
    written, read = array(_ADDRESS), array(_ADDRESS)
    for low, states in page_map.states(within, rb"r..p "):
        written.extend([low + each.start() * PAGE for each in _COPIED.finditer(states)])
        read.extend([low + each.start() * PAGE for each in _OF_A_FILE.finditer(states)])
    most = _MOST_BYTES // PAGE
    return Pages(written.tobytes(), read[:most].tobytes()) if 0 < len(written) <= most else None


def touch(pages: Pages, is_interrupted: Callable[[], object]) -> None:
    """Fault the pages in. No memory changes whatever the addresses are, since a byte is only ever copied onto itself.

    The kernel does the copying, so an address that is not mapped ends its batch and does no harm.
    """
    pid = os.getpid()
    for packed, is_written in ((pages.read, False), (pages.written, True)):
        addresses = array(_ADDRESS, packed)
        for first in range(0, len(addresses), _BATCH):
            if is_interrupted():
                return
            batch = addresses[first : first + _BATCH]
            pairs = array(_ADDRESS, (1,)) * (2 * len(batch))
            pairs[::2] = batch
            source = pairs.tobytes()
            target, count = (source, len(batch)) if is_written else (_SCRATCH_VECTOR, 1)
            _copy_memory(pid, source, len(batch), target, count, 0)
