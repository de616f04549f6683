"""Puts a fork server's memory in transparent huge pages, which a fork and its exit each handle in one step.

A huge page needs a whole, aligned stretch of one mapping. Python and `malloc` map their memory in smaller pieces,
between native libraries, so `reserve` has them take it in one. With huge pages off, nothing changes.
"""

import ctypes
import sys
from contextlib import suppress

#: In bytes: a huge page, one of Python's arenas, and the largest object in an arena.
_HUGE_PAGE, _ARENA, _BLOCK = 2 << 20, 1 << 20, 512
_MADV_COLLAPSE, _MAP_PRIVATE_ANONYMOUS = 25, 0x22
_BLOCK_CONTENT = _BLOCK - sys.getsizeof(b"")
#: One object in an arena keeps it mapped.
_kept: list[bytes] = []
_libc = ctypes.CDLL(None)


def _are_available() -> bool:
    folder = "/sys/kernel/mm/transparent_hugepage"
    with suppress(OSError), open(f"{folder}/enabled", "rb") as mode, open(f"{folder}/hpage_pmd_size", "rb") as size:
        return b"[never]" not in mode.read() and int(size.read()) == _HUGE_PAGE
    return False


ARE_AVAILABLE = _are_available()


def reserve(size: int) -> None:
    """Have Python map this many bytes for its next small objects in one piece, and `malloc` begin a new huge page."""
    if not ARE_AVAILABLE:
        return
    align_heap()
    # The kernel aligns a mapping of this size, and puts the next ones directly below it.
    top = _call("mmap", 0, _HUGE_PAGE, 0, _MAP_PRIVATE_ANONYMOUS, -1, 0)
    blocks: list[bytes] = []
    # Older arenas fill up first, and gaps higher up may take new ones.
    while len(blocks) * _BLOCK < size + 3 * _ARENA and not (blocks and 0 <= id(blocks[-1]) - top + size < _ARENA):
        blocks += [bytes(_BLOCK_CONTENT) for _ in range(_ARENA // _BLOCK // 4)]
        _kept.append(blocks[-1])
    _call("munmap", top, _HUGE_PAGE)


def collapse(own_share: float) -> None:
    """Make a huge page of each well-used stretch of the heap, if this process has written that share of its pages.

    A huge page is a whole new copy, of the pages that it shared with its parent too.
    """
    if not ARE_AVAILABLE:
        return
    # Not imported above, so that its objects come after `reserve`.
    from headrace.worker.forkserver import page_map

    align_heap()
    count = _HUGE_PAGE // page_map.PAGE
    for address, states in page_map.states(page_map.mappings(), rb"rw-p 0+ 00:00 0 "):
        for first in range(-address % _HUGE_PAGE // page_map.PAGE, len(states) - count + 1, count):
            own, shared = (states.count(each, first, first + count) for each in (page_map.OWN, page_map.SHARED))
            if own + shared >= count / 2 and own >= own_share * count:
                _call("madvise", address + first * page_map.PAGE, _HUGE_PAGE, _MADV_COLLAPSE)


def align_heap() -> None:
    """End `malloc`'s heap at a huge page's boundary. It passes over memory that another has taken in this way."""
    if ARE_AVAILABLE:
        _call("sbrk", -_call("sbrk", 0) % _HUGE_PAGE)


def _call(name: str, *arguments: int) -> int:
    function = getattr(_libc, name)
    function.restype = ctypes.c_ssize_t
    return int(function(*map(ctypes.c_ssize_t, arguments)))
