"""The root fork server, which has only Headrace imported. All other fork servers descend from it."""

import os
import socket
import sys
from functools import partial
from typing import NoReturn

from headrace.settings import Settings
from headrace.system import process_usage
from headrace.worker.forkserver import huge_pages, immortal, process

#: About the bytes that the SDK's small objects take.
_SDK_OBJECTS = (10 if sys.version_info < (3, 12) else 12) << 20


def start(settings: Settings, to_owner: socket.socket, held: list[int]) -> tuple[int, socket.socket]:
    """Fork the root fork server. Returns its id and the socket that takes its requests."""
    ours, theirs = socket.socketpair()
    huge_pages.align_heap()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    ours.close()
    to_owner.close()
    serve(settings, theirs, held)


def serve(settings: Settings, control: socket.socket, held: list[int]) -> NoReturn:
    """Become the root fork server."""
    huge_pages.reserve(_SDK_OBJECTS)
    # Imported after the fork, so that the supervisor starts without waiting for the SDK, and never holds it.
    from headrace.sdk.core import runtime
    from headrace.worker.runner.process import main, prepare

    # Otherwise the SDK would read headrace.toml, which a team's Unix user cannot.
    runtime.use_settings(settings)
    state = prepare(settings, held)
    immortal.immortalize()
    huge_pages.collapse(own_share=0)
    state.shared_memory = process_usage.own_anonymous_memory()
    process.serve(control, partial(main, state), settings.home)
