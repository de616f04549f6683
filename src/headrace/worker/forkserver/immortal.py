"""Makes the root fork server's objects immortal, so that a fork can use them without copying their pages.

From 3.12, Python does not count the references to an object whose count has a certain value (PEP 683). It has no public
call that sets this, so the count is written directly, and only on the versions whose layout is known.
"""

import ctypes
import gc
import sys
from types import FunctionType

IS_SUPPORTED = (
    sys.implementation.name == "cpython"
    and (3, 12) <= sys.version_info < (3, 14)
    and (sys.maxsize, sys.byteorder, sys.abiflags) == (2**63 - 1, "little", "")
)


def immortalize() -> None:
    """Keep all containers, and the functions' code, for ever."""
    if not IS_SUPPORTED:
        return
    gc.unfreeze()
    objects = gc.get_objects()
    gc.freeze()
    # The collector does not list code.
    objects += [each.__code__ for each in objects if type(each) is FunctionType]
    # An object's count is its first 32 bits.
    counts = memoryview((ctypes.c_uint32 * (1 << 56)).from_address(0)).cast("B").cast("I")
    immortal = counts[id(None) // 4]
    for address in map(id, objects):
        counts[address >> 2] = immortal
