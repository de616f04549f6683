"""The calls that only Linux has. `portable` has the same names."""

import fcntl
import os
import resource
import select
import signal
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

IS_LINUX = True
#: A clock that goes on while the machine sleeps.
LEASE_CLOCK = time.CLOCK_BOOTTIME
#: Two signals that tasks have no use for.
SPARE_SIGNALS = signal.SIGRTMAX, signal.SIGRTMIN
#: A socket of this type delivers each write of up to `PACKET_SIZE` bytes whole, to one read.
PACKET_TYPE, PACKET_SIZE = socket.SOCK_SEQPACKET, 1 << 16
read_packet, write_packet = os.read, os.write
Poller = select.epoll
#: The options of `Popen` for a process group of its own, whose orphans can still be found.
OWN_GROUP: dict[str, Any] = {"start_new_session": True}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MFD_CLOEXEC = 1
#: The fields of `/proc/PID/stat`, counted from after the command's name.
_STATE, _PARENT, _THREADS = 0, 1, 17


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def adopt_orphans(wanted: bool = True) -> None:
    """Become the parent of any descendant whose own parent dies, so that not even a daemon escapes."""
    _libc().prctl(_PR_SET_CHILD_SUBREAPER, int(wanted), 0, 0, 0)


def adopt_session(leader: int) -> None:
    """Count a descendant's session as this process's children from now on. `adopt_orphans` has seen to that."""


def has_orphans() -> bool:
    """Whether this process answers for any that it cannot wait for."""
    return False


def living_parents() -> dict[int, int]:
    """The parent of every living process. That of an orphan is whoever answers for it."""
    statuses = ((pid, _status(pid)) for pid in process_ids())
    # A process whose main thread has ended looks dead while its other threads go on.
    return {pid: int(it[_PARENT]) for pid, it in statuses if it and (it[_STATE] != b"Z" or int(it[_THREADS]) > 1)}


def die_with_parent(wanted: bool = True) -> None:
    """Be killed when the parent process dies. It starts no thread, so a process that forks may ask for it."""
    _libc().prctl(_PR_SET_PDEATHSIG, 9 * wanted, 0, 0, 0)


#: The same, for a process that may have threads.
watch_parent = die_with_parent


def process_ids() -> set[int]:
    """Those of all processes."""
    with suppress(OSError):
        return {int(name) for name in os.listdir("/proc") if name.isdecimal()}
    return set()


def parent_of(pid: int) -> int | None:
    """The id of a process's parent, or None if it has ended."""
    return int(status[_PARENT]) if (status := _status(pid)) else None


def _status(pid: int) -> list[bytes]:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read(4096).rpartition(b")")[2].split()
    return []


def other_threads() -> set[str]:
    """The names of this process's other threads, native ones too."""
    names = set()
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError):
            names.add(Path("/proc/self/task", thread, "comm").read_text().strip())
    return names


def peek_exit_code(pid: int) -> int | None:
    """Wait for a child without reaping it. The code is negative for a signal, and None if it cannot be known."""
    end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    return end and (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)


def core_count() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0))


def boot_id() -> str:
    """A text that changes when the machine restarts."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def raise_file_limit() -> None:
    """Let this process open as many files as it may."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def set_file_limit(pid: int, limit: tuple[int, int]) -> None:
    """Limit the open files of another process."""
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limit)


def unnamed_file() -> int:
    """A new file that only this user can read, and that goes with its last descriptor."""
    # A Python that is built for old systems, such as Conda's, has no `os.memfd_create`.
    if (file := int(_libc().memfd_create(b"headrace", _MFD_CLOEXEC))) < 0:
        raise OSError("no file could be made in memory; too many may be open")
    os.fchmod(file, 0o600)
    return file


def shared_path(file: int) -> str:
    """A path by which this user's other processes can read an `unnamed_file`, while this one lives."""
    return f"/proc/{os.getpid()}/fd/{file}"


def lock_byte(file: int, offset: int, wait: bool) -> None:
    """Take a lock that belongs to the open file, and so to every process that inherits it."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, _range(offset))


def is_byte_locked(file: int, offset: int) -> bool:
    """Whether another open file has that lock."""
    return bool(struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_OFD_GETLK, _range(offset)))[0] != fcntl.F_UNLCK)


def _range(offset: int) -> bytes:
    return struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)


def lockable_for(stream: int) -> int:
    """A descriptor for `lockf`, by which a process and its forks take turns on a socket."""
    return stream


def receive_descriptors(stream: socket.socket, size: int, space: int) -> tuple[bytes, bytes]:
    """A message, and the packed descriptors that came with it. Programs that are started do not inherit them."""
    data, passed, _, _ = stream.recvmsg(size, space, socket.MSG_CMSG_CLOEXEC)
    return data, passed[0][2] if passed else b""


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Another name for a socket file, which fits in the hundred bytes or so of an address."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


@contextmanager
def reply_address() -> Iterator[str]:
    """What to bind a Unix datagram socket to, so that it can be answered."""
    yield ""


def limit_send_time(stream: socket.socket, seconds: int) -> None:
    """End a TCP connection whose peer takes nothing in for so long."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, seconds * 1000)
