"""A job's line to the supervisor. It is the `Runtime` that users' code reaches the world through."""

import fcntl
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import ValidationError

from headrace.model.calls import Call
from headrace.model.errors import HeadraceError
from headrace.settings import Settings
from headrace.worker.link import CHUNK, frame, unframe
from headrace.worker.messages import FROM_CHILD, TO_CHILD, Asking, FromChild, Mask

T = TypeVar("T")


class Channel:
    """Safe to use from the task's threads and from processes that it forks: one exchange goes on at a time."""

    def __init__(self, settings: Settings, descriptor: int) -> None:
        self.settings = settings
        self.descriptor = descriptor
        self._serial = 0
        self._lock = threading.Lock()
        self._user: int | None = None
        self._postponed: Callable[[], object] | None = None

    def receive(self) -> Any:
        """The next message. If the supervisor has gone, this process ends."""
        received = bytearray()
        while not (messages := unframe(received, TO_CHILD)):
            data = os.read(self.descriptor, CHUNK)
            if not data:
                os._exit(1)
            received += data
        return messages[0]

    def send(self, message: FromChild) -> None:
        """Send a message that has no reply."""
        self._exchange(message, False)

    def call(self, request: Call[T]) -> T:
        """Ask the run's owner."""
        self._serial += 1
        result: T = self._exchange(Asking(self._serial, request), True).answer.to(request)  # type: ignore[arg-type]
        return result

    def mask(self, secrets: list[str]) -> None:
        """Keep these out of the log."""
        self._exchange(Mask(0, secrets), True)

    def is_in_exchange(self) -> bool:
        """Whether this thread was interrupted in the middle of one."""
        return self._user == threading.get_ident()

    def when_free(self, action: Callable[[], object]) -> None:
        """For a signal handler: act now, or if it has interrupted an exchange, as soon as that is over."""
        if self.is_in_exchange():
            self._postponed = action
        else:
            action()

    def after_fork(self) -> None:
        """In a forked copy, forget an exchange that another thread was in."""
        self._lock, self._user = threading.Lock(), None

    def _exchange(self, message: FromChild, has_reply: bool) -> Any:
        unsent = framed(message)
        with self._lock:
            self._user = threading.get_ident()
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            try:
                while unsent:
                    del unsent[: os.write(self.descriptor, unsent)]
                reply = self.receive() if has_reply else None
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)
                self._user = None
        if self._postponed and threading.current_thread() is threading.main_thread():
            action, self._postponed = self._postponed, None
            action()
        return reply


def framed(message: FromChild) -> bytearray:
    """A message's bytes. Only reading checks types, and one that the supervisor cannot read would end all its jobs."""
    data = bytearray()
    try:
        frame(message, data)
        unframe(data[:], FROM_CHILD)
    except (ValidationError, TypeError, OverflowError, UnicodeEncodeError) as error:
        raise HeadraceError(f"Headrace cannot use a value that it was given: {error}") from None
    return data
