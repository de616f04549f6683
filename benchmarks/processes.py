"""Starting, watching, measuring and ending the processes of one system."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
Argv = Sequence[str | Path]

#: Children that serve every system, and so are neither counted nor ended with one.
shared: set[int] = set()
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "SCARF_ANALYTICS": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false",
    "AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY": "false",
}


class BenchmarkError(Exception):
    """A row could not be measured, or its work was not done."""


class Processes:
    """The processes of the system being measured: every descendant of this one, but for the shared."""

    def __init__(self, folder: Path, env: dict[str, str], patience: float) -> None:
        self.folder, self.patience = folder, patience
        foreign = ("AIRFLOW", "HEADRACE_", "PREFECT_", "PYTHON")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self.env |= _NO_TELEMETRY | {"no_proxy": "127.0.0.1"} | env
        self._services: list[tuple[subprocess.Popen[str], Path]] = []
        self._count = 0

    def start(self, argv: Argv, env: dict[str, str] | None = None, **options: Any) -> "subprocess.Popen[str]":
        """Start a process. If it fails, so does the next wait."""
        self._count += 1
        log = self.folder / f"process-{self._count}.log"
        with log.open("w") as file:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options
            process = subprocess.Popen(argv, env=self.env | (env or {}), cwd=self.folder, text=True, **streams)
        self._services.append((process, log))
        return process

    def run(self, argv: Argv, env: dict[str, str] | None = None) -> str:
        """Run a command to its end, and give its standard output."""
        output: str = self.start(argv, env, stdout=subprocess.PIPE).communicate(timeout=self.patience)[0]
        self.check()
        return output

    def check(self) -> None:
        """Raise if a process has failed."""
        for process, log in self._services:
            if process.poll():
                last = " ".join(log.read_text(errors="replace").strip().splitlines()[-2:])
                raise BenchmarkError(f"exit status {process.returncode}: {last[-400:]} (see {log})")

    def wait(self, condition: Callable[[], T | None], what: str, every: float) -> T:
        """The first true value of `condition()`."""
        deadline = time.monotonic() + self.patience
        while not (value := condition()):
            self.check()
            if time.monotonic() > deadline:
                raise BenchmarkError(f"waited {self.patience:g} s for {what}")
            time.sleep(every)
        return value

    def megabytes(self) -> float:
        """Their memory, as the sum of proportional set sizes."""
        return _total(lambda process: process.memory_full_info().pss) / 1e6

    def cpu_seconds(self) -> float:
        """The processor time of those that live, and of the children that they have reaped."""
        return _total(lambda process: sum(process.cpu_times()[:4]))

    def kill(self, process: "subprocess.Popen[str]") -> None:
        """End one and its descendants, as the loss of its machine would."""
        self._services = [each for each in self._services if each[0] is not process]
        for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()

    def stop(self) -> None:
        """End them all. Their state is scratch, so none is given time to drain."""
        while found := descendants():
            for process in found:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(found, timeout=0.2)
        self._services.clear()


def free_port() -> int:
    """A loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
        return port


def listening(port: int) -> bool:
    """Whether a loopback port takes connections."""
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def descendants() -> list[psutil.Process]:
    """The processes under this one, but for the shared."""
    found = []
    for child in psutil.Process().children():
        if child.pid not in shared:
            with suppress(psutil.NoSuchProcess):
                found += [child, *child.children(recursive=True)]
    return found


def _total(measure: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in descendants():
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total
