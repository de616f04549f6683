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
    and (3, 12) <= sys.version_info < (3, 15)
    and (sys.maxsize, sys.byteorder, sys.abiflags) == (2**63 - 1, "little", "")
)
#: An object begins with its count. From 3.14 that word also has a flag.
_IMMORTAL = 3 << 30 | 1 << 48 if sys.version_info >= (3, 14) else 2**32 - 1


def immortalize() -> None:
    """Keep all containers, and the functions' code, for ever."""
    if not IS_SUPPORTED:
        return
    gc.unfreeze()
    objects = gc.get_objects()
    gc.freeze()
    # The collector does not list code.
    objects += [each.__code__ for each in objects if type(each) is FunctionType]
    memory = memoryview((ctypes.c_uint64 * (1 << 55)).from_address(0)).cast("B").cast("Q")
    for address in map(id, objects):
        memory[address >> 3] = _IMMORTAL
