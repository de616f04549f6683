"""`headrace api-server`, also called `headrace webserver`."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from headrace.model.errors import HeadraceError
from headrace.settings import Settings, load_settings

_PATIENCE = 10.0

Port = Annotated[int | None, typer.Option("--port", "-p", min=0, max=65535, help="To listen on. [default: 8080]")]
Host = Annotated[str | None, typer.Option("--host", "--hostname", "-H", help="To listen on. [default: 127.0.0.1]")]


def command(
    port: Port = None,
    host: Host = None,
    inherited: Annotated[int | None, typer.Option("--inherited-socket", hidden=True)] = None,
) -> None:
    """Serve the pages and the REST API, without a scheduler."""
    settings = load_settings(port=port, host=host)
    if inherited is None:
        listener = _listen(settings)
    else:
        from headrace.worker.processes import die_with_parent

        die_with_parent()
        # Where cores are short, tasks come before browsing.
        os.nice(5)
        listener = socket.socket(fileno=inherited)
        listener.set_inheritable(False)
    from headrace.web.server import serve

    with listener, suppress(KeyboardInterrupt):
        serve(settings, listener)


@contextmanager
def beside(settings: Settings) -> Iterator[None]:
    """Serve from a child process, which ends with this one. A port that is taken is an error here and now."""
    with _listen(settings) as listener:
        argv = [sys.executable, "-P", "-m", "headrace", "api-server", "--inherited-socket", str(listener.fileno())]
        # Its own group keeps Ctrl-C from it, so the pages stay up while the scheduler drains.
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=[listener.fileno()], process_group=0)
    try:
        yield
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_PATIENCE)
        child.kill()
        child.wait()


def _listen(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise HeadraceError(
            f"cannot listen on {settings.host}:{settings.port}: {str(error.strerror).partition(' (while')[0]}; "
            "give another --port or --host"
        ) from None
    # Accepted sockets inherit this. Without it, a reply that is written in two parts waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
