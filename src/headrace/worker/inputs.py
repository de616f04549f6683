"""What a fork server's state was built from. Each fork checks these again before it relies on that state."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import blake2b
from typing import Any

from msgspec import Struct, msgpack

from headrace.model.calls import AnyCall, Call

Observation = tuple[int | bytes, ...]
#: Two writes this close together, in seconds, can leave the same time stamp: on most file systems, and on coarse ones.
TICK, _COARSE_TICK = 0.02, 2.0
#: In every time zone, an hour or a day begins at a multiple of this many seconds.
QUARTER_HOUR = 900


class Input(Struct, frozen=True, array_like=True):
    """Something outside the process, and what was seen of it."""

    #: A key of `_OBSERVERS`, or "call".
    kind: str
    #: A path, a deadline, or an encoded call to the owner.
    subject: bytes
    seen: Observation


def of_path(kind: str, path: Any) -> Input:
    """Observe a path before it is read. After a recent write this waits, so that a further one changes the stamp."""
    subject = os.fsencode(path)
    found = Input(kind, subject, _observe(kind, subject))
    if changed := changed_at(found):
        tick = TICK if changed % 1 else _COARSE_TICK
        time.sleep(min(max(changed + tick - time.time(), 0), tick))
    return found


def of_call(call: Call[Any], result: object) -> Input:
    """A Variable or a Connection, as a digest of its value."""
    return Input("call", msgpack.encode(call), _digest(result))


def until(deadline: float) -> Input:
    """An input that changes at this time."""
    return Input("time", repr(deadline).encode(), (1,))


def changed_at(each: Input) -> float:
    """When a file had last changed as it was observed, or 0 if the input holds no time stamp."""
    return int(each.seen[-1]) / 1e9 if each.kind in ("content", "stat", "lstat") and len(each.seen) > 1 else 0


def are_unchanged(inputs: Iterable[Input], ask: Callable[[Any], object]) -> bool:
    """Whether all are as they were. `ask` makes a call to the owner."""
    for each in inputs:
        if each.kind != "call":
            if _observe(each.kind, each.subject) != each.seen:
                return False
        elif _digest(ask(_CALLS.decode(each.subject))) != each.seen:
            return False
    return True


def _observe(kind: str, subject: bytes) -> Observation:
    try:
        return _OBSERVERS[kind](subject)
    except OSError as error:
        return (-(error.errno or 0),)


def _digest(value: object) -> Observation:
    return (blake2b(msgpack.encode(value), digest_size=16).digest(),)


def _stamp(found: os.stat_result) -> Observation:
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _content(path: bytes) -> Observation:
    # NFS answers `stat` from a cache, and asks the server only when a file is opened.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return _stamp(os.fstat(descriptor))
    finally:
        os.close(descriptor)


def _listing(path: bytes) -> Observation:
    with os.scandir(path) as entries:
        return _digest([(each.name, each.is_dir(), each.is_file(), each.is_symlink()) for each in entries])


def _access(mode: int, path: bytes) -> Observation:
    return (int(os.access(path, mode)),)


_CALLS = msgpack.Decoder(AnyCall)
_OBSERVERS: dict[str, Callable[[bytes], Observation]] = {
    "content": _content,
    "listing": _listing,
    "stat": lambda path: _stamp(os.stat(path)),
    "lstat": lambda path: _stamp(os.lstat(path)),
    "stat type": lambda path: (stat.S_IFMT(os.stat(path).st_mode),),
    "lstat type": lambda path: (stat.S_IFMT(os.lstat(path).st_mode),),
    "readlink": lambda path: (os.readlink(path),),
    "time": lambda deadline: (int(time.time() < float(deadline)),),
    **{f"access {mode}": partial(_access, mode) for mode in range(8)},
}
