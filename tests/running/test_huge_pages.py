"""Gathering a warm process's memory."""

import subprocess
import sys

SCRIPT = """
import mmap, psutil
from headrace.worker import huge_pages

dense, sparse = (mmap.mmap(-1, size << 20, mmap.MAP_PRIVATE) for size in (8, 256))
dense[:] = pattern = bytes(range(256)) * (len(dense) // 256)
sparse.madvise(mmap.MADV_NOHUGEPAGE)
sparse[:: 1 << 20] = b"x" * 256
sparse.madvise(mmap.MADV_HUGEPAGE)
before = psutil.Process().memory_info().rss
huge_pages.gather()
print((psutil.Process().memory_info().rss - before) >> 20, dense[:] == pattern)
"""


def test_gathering_changes_nothing_and_does_not_fill_what_a_library_has_only_reserved():
    grown, is_same = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    assert is_same == "True" and int(grown) < 64
