"""Whether the scheduler is running, and whether it can work."""

import os
from contextlib import closing, suppress

from headrace.executors.locks import Lock
from headrace.settings import Settings

#: The lock that a scheduler holds for as long as it runs.
SERVICE = "service"
#: The file keeps its size, so that it can still be written when the disk is full.
_SIZE = 1024


def report(settings: Settings, fault: str) -> None:
    """Say what keeps the scheduler from working, or with no text that nothing does."""
    with suppress(OSError), open(os.open(settings.path("health"), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(fault.encode(errors="replace")[:_SIZE].ljust(_SIZE))


def is_running(settings: Settings) -> bool:
    """Whether a scheduler is running."""
    return is_alive(settings, SERVICE)


def is_alive(settings: Settings, owner: str) -> bool:
    """Whether a process holds an owner's lock."""
    with closing(Lock(settings.home)) as lock:
        return lock.is_held(owner)


def fault(settings: Settings) -> str | None:
    """What keeps a running scheduler from working."""
    with suppress(FileNotFoundError):
        if is_running(settings):
            return settings.path("health").read_text(errors="replace").strip() or None
    return None
