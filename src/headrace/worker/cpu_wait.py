"""Extends the time limit of a load by what its process has waited for a CPU, so that a busy machine fails no file."""

from contextlib import suppress

#: A shorter wait, in seconds, extends nothing.
_LEAST = 0.1
#: With its extensions, a limit is at most this many times as long.
_MOST_TIMES = 10


def seconds_waited(pid: int | str) -> float:
    """How long a process's main thread, or "thread-self", has been ready to run while the CPUs ran others."""
    # Only Linux has this file, and only with scheduler statistics.
    with suppress(OSError), open(f"/proc/{pid}/schedstat", "rb") as file:
        return int(file.read().split()[1]) / 1e9
    return 0.0


class Extensions:
    """Those of one limit."""

    def __init__(self, limit: float) -> None:
        self._most, self._given = (_MOST_TIMES - 1) * limit, 0.0

    def take(self, pid: int) -> float:
        """When the limit has passed: the seconds to add to it, if any."""
        added = min(seconds_waited(pid), self._most) - self._given
        if added < _LEAST:
            return 0.0
        self._given += added
        return added
