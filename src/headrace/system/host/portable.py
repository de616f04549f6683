"""The names of `linux`, which documents them, on POSIX and psutil alone. This is the form for macOS.

Without a subreaper, a job's orphans are known by their session. One that starts a session of its own, and outlives its
parent, escapes.
"""

import atexit
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

IS_LINUX = False
#: On macOS this one goes on during sleep.
LEASE_CLOCK = time.CLOCK_MONOTONIC
SPARE_SIGNALS = signal.SIGVTALRM, signal.SIGXCPU
#: A stream does not split a write this small, so packets that are padded to one size stay whole.
_PADDED = 1024
PACKET_TYPE, PACKET_SIZE = socket.SOCK_STREAM, _PADDED - 2
OWN_GROUP = {"process_group": 0}
#: macOS has no hard limit on open files, but may refuse a soft one above this.
_MOST_FILES = 10240
#: Locks of an open file: the commands, which Python does not name on macOS, and the fields of `struct flock`.
if sys.platform == "darwin":
    _SET, _WAIT, _GET, _FLOCK, _FIELDS = 90, 91, 92, "qqihh", ("start", "length", "pid", "type", "whence")
else:
    _SET, _WAIT, _GET, _FLOCK, _FIELDS = 37, 38, 36, "hhqqi4x", ("type", "whence", "start", "length", "pid")
#: When each adopted session was last known to be ours. Its id is used again once it has ended.
_adopted: dict[int, float] = {}


def read_packet(stream: int, _: int) -> bytes:
    data = os.read(stream, _PADDED)
    return data[2 : 2 + int.from_bytes(data[:2])]


def write_packet(stream: int, data: bytes) -> int:
    return os.write(stream, (len(data).to_bytes(2) + data).ljust(_PADDED))


class Poller:
    def __init__(self) -> None:
        self._poll = select.poll()
        self.register, self.modify, self.unregister = self._poll.register, self._poll.modify, self._poll.unregister

    def poll(self, seconds: float | None, _: int) -> list[tuple[int, int]]:
        return self._poll.poll(seconds and seconds * 1000)

    def close(self) -> None:
        """It holds no descriptor."""


def adopt_orphans(wanted: bool = True) -> None:
    """The leader of a session answers for it without asking."""


def adopt_session(leader: int) -> None:
    _adopted[leader] = time.time()


def has_orphans() -> bool:
    me = os.getpid()
    return bool(_adopted) or any(pid != me and _session(pid) == me and _start(pid) for pid in psutil.pids())


def living_parents() -> dict[int, int]:
    parents: dict[int, int] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                parents[pid] = process.ppid()
    _reparent(parents)
    return parents


def _reparent(parents: dict[int, int]) -> None:
    now, sessions = time.time(), {pid: _session(pid) for pid in parents}
    ours = {it for pid, it in sessions.items() if it in _adopted and 0 < _start(pid) <= _adopted[it]}
    _adopted.clear()
    _adopted.update(dict.fromkeys(ours, now))
    for pid, session in sessions.items():
        if sessions.get(parents[pid]) != session:
            if session in ours:
                parents[pid] = os.getpid()
            elif session != pid and session in parents:
                parents[pid] = session


def _session(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return -1


def _start(pid: int) -> float:
    """When a process started, or 0 if it has ended."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return process.create_time()
    return 0


def die_with_parent(wanted: bool = True) -> None:
    """The supervisor ends the jobs of a fork server that has died, and fork servers those of the supervisor."""


def watch_parent() -> None:
    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def process_ids() -> set[int]:
    return set(psutil.pids())


def parent_of(pid: int) -> int | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).ppid()
    return None


def other_threads() -> set[str]:
    return {f"thread {number}" for number in range(1, psutil.Process().num_threads())}


def peek_exit_code(pid: int) -> int | None:
    return None


def core_count() -> int:
    return os.cpu_count() or 1


def boot_id() -> str:
    return str(psutil.boot_time())


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _MOST_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _MOST_FILES else _MOST_FILES, hard))


def set_file_limit(pid: int, limit: tuple[int, int]) -> None:
    """The process keeps the limit that it inherited."""


def _new_name() -> str:
    # TMPDIR on macOS is too long for a socket's address.
    return f"/tmp/headrace-{os.urandom(8).hex()}"


def _create(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)


def unnamed_file() -> int:
    file = _create(path := _new_name())
    os.unlink(path)
    return file


def shared_path(file: int) -> str:
    owner, path = os.getpid(), _new_name()
    with open(_create(path), "wb") as copy:
        copy.write(os.pread(file, os.fstat(file).st_size, 0))
    atexit.register(lambda: os.unlink(path) if os.getpid() == owner else None)
    return path


def lock_byte(file: int, offset: int, wait: bool) -> None:
    fcntl.fcntl(file, _WAIT if wait else _SET, _range(offset))


def is_byte_locked(file: int, offset: int) -> bool:
    found = struct.unpack(_FLOCK, fcntl.fcntl(file, _GET, _range(offset)))
    return bool(found[_FIELDS.index("type")] != fcntl.F_UNLCK)


def _range(offset: int) -> bytes:
    given = {"type": fcntl.F_WRLCK, "start": offset, "length": 1}
    return struct.pack(_FLOCK, *(given.get(name, 0) for name in _FIELDS))


def lockable_for(stream: int) -> int:
    return unnamed_file()


def receive_descriptors(stream: socket.socket, size: int, space: int) -> tuple[bytes, bytes]:
    data, passed, _, _ = stream.recvmsg(size, space)
    packed = passed[0][2] if passed else b""
    for (descriptor,) in struct.iter_unpack("i", packed):
        os.set_inheritable(descriptor, False)
    return data, packed


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    with reply_address() as link:
        os.symlink(path.parent.absolute(), link)
        yield f"{link}/{path.name}"


@contextmanager
def reply_address() -> Iterator[str]:
    path = _new_name()
    try:
        yield path
    finally:
        Path(path).unlink(missing_ok=True)


def limit_send_time(stream: socket.socket, seconds: int) -> None:
    """The system's own limit applies."""
