"""Decides whether a load that has just run may be forked for several attempts.

Each attempt must be as if it had loaded the file itself. That is not so if the load left something that forks would
share or lose (a thread, a process, an open file, shared memory, an exit handler), or drew random numbers that each
would then repeat.
"""

import atexit
import fcntl
import os
import random
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, TypeVar

from headrace.system import host
from headrace.worker import process_tree
from headrace.worker.forkserver import page_map

T = TypeVar("T")
#: Files whose content changes without their time stamps.
KERNEL_FILES = ("/proc/", "/sys/", "/dev/")
#: Its import notes an id and the time. `reseed` renews both.
DBT_INVOCATION = "dbt_common.invocation"
#: Where `uuid`, `secrets`, `random.Random()` and NumPy's generators get their seeds.
_ENTROPY: list[tuple[Any, str]] = [(os, "urandom"), (random, "_urandom"), (random.Random, "seed")]


def load_if_shareable(load: Callable[[], T], may_draw: bool = False) -> T | None:
    """What `load` returns, or None if it must not be forked. With `may_draw`, it may ask the system for entropy."""
    before = _state()
    drawn: list[object] = []
    with ExitStack() as stack:
        for owner, name in () if may_draw else _ENTROPY:
            stack.enter_context(observed(owner, name, None, drawn.append))
        loaded = load()
    return None if drawn or _state() != before or process_tree.has_children() else loaded


def reseed(generators: Iterable[random.Random]) -> None:
    """In a new process, seed the libraries' generators again, as Python does for `random`."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if dbt := sys.modules.get(DBT_INVOCATION):
        dbt.reset_invocation_id()
    for each in generators:
        each.seed()


@contextmanager
def observed(
    owner: Any, name: str, before: Callable[..., object] | None, after: Callable[[Any], object] | None
) -> Iterator[None]:
    """Pass the arguments of each call of a function to `before`, and its result to `after`."""
    original, is_on = getattr(owner, name), True

    @wraps(original)
    def observing(*args: Any, **options: Any) -> Any:
        # A module may have imported this function by name, and then keeps it.
        if is_on and before:
            before(*args, **options)
        result = original(*args, **options)
        if is_on and after:
            after(result)
        return result

    setattr(owner, name, observing)
    try:
        yield
    finally:
        is_on = False
        setattr(owner, name, original)


def open_files() -> set[tuple[int, int]]:
    """This process's descriptors and their inodes, without devices such as /dev/null, which forks can share."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if not stat.S_ISCHR((status := os.fstat(descriptor)).st_mode):
                found.add((descriptor, status.st_ino))
    return found


def may_be_reopened(descriptor: int) -> bool:
    """Whether a descriptor only reads a regular file and holds no lock, so that `reopen` can give a fork its own."""
    with suppress(OSError), open(f"/proc/self/fdinfo/{descriptor}", "rb") as info:
        is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        return is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode) and b"lock:" not in info.read()
    return False


def reopen(files: Iterable[tuple[int, int]]) -> None:
    """In a new process, stop sharing the position in each of these `open_files`, unless it has since been closed."""
    for descriptor, inode in files:
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                position = os.lseek(descriptor, 0, os.SEEK_CUR)
                own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(own, position, os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)


def _state() -> tuple[object, ...]:
    numpy_random, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    return (
        # A fork of a process with an OpenMP pool waits for ever for that pool.
        host.other_threads(),
        open_files(),
        page_map.shared_mappings(),
        atexit._ncallbacks(),
        random.getstate(),
        numpy_random and repr([getattr(part, "tolist", lambda part=part: part)() for part in numpy_random.get_state()]),
        torch and torch.default_generator.get_state().tolist(),
    )
