"""A worker's process: `python -m headrace.worker SOCKET [HELD...]`, where each is an inherited descriptor.

With `--fork-server` before them, it is only a new root fork server, for a supervisor that is running already.
The settings come as JSON on standard input: they hold passwords, and anyone can read a command line.
"""

import gc
import os
import sys

from headrace.worker.forkserver import huge_pages

#: About the bytes that the small objects take which the supervisor and the root fork server both need.
_SHARED_OBJECTS = 4 << 20


def main() -> None:
    """Fork the root fork server while this one is still small, then supervise."""
    gc.disable()
    huge_pages.reserve(_SHARED_OBJECTS)
    import socket

    import msgspec

    from headrace.model.environment import RUN_AS
    from headrace.model.masking import add_secret_names
    from headrace.settings import Settings
    from headrace.system import host
    from headrace.system.credentials import publish_withheld
    from headrace.worker.forkserver import root

    settings = msgspec.json.decode(sys.stdin.buffer.read(), type=Settings)
    publish_withheld()
    add_secret_names(settings.sensitive_var_conn_names)
    descriptor, *held = (int(each) for each in sys.argv[1:] if each != "--fork-server")
    peer = socket.socket(fileno=descriptor)
    if sys.argv[1] == "--fork-server":
        root.serve(settings, peer, held)
    host.adopt_orphans()
    # A team's Unix user gets a new process, which has never held what this one knows.
    first = None if RUN_AS in os.environ else root.start(settings, peer, held)
    from headrace.worker.forkserver.restart import Roots
    from headrace.worker.supervisor import Supervisor

    gc.freeze()
    gc.enable()
    Supervisor(settings, peer, Roots(settings, held, first)).run()


main()
