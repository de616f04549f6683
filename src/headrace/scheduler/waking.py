"""Waking an owner: each listens for datagrams on a socket in the home."""

import hashlib
import socket
from contextlib import suppress
from pathlib import Path

from headrace.executors.locks import at_socket
from headrace.settings import Settings

#: What a datagram says: that there are commands, or that asset events have been stored.
COMMANDS, ASSETS = b"c", b"a"


def wake(settings: Settings, owner: str, bell: socket.socket, word: bytes = COMMANDS) -> None:
    """Wake an owner if it is there. One that is not reads everything when it starts."""
    with suppress(FileNotFoundError, ConnectionRefusedError, TimeoutError):
        at_socket(socket_path(settings, owner), lambda address: bell.sendto(word, address))


def socket_path(settings: Settings, owner: str) -> Path:
    """Where an owner listens."""
    return settings.path("sockets", hashlib.blake2b(owner.encode(), digest_size=8).hexdigest())
