"""Times a file's own top-level code, leaving out library imports and time spent waiting for a CPU."""

import sys
import time
from typing import Any

from headrace.worker.cpu_wait import seconds_waited


class LoadTimer:
    """Starts when it is made. It changes the import system, so the process must do nothing else afterwards."""

    def __init__(self) -> None:
        self._in_libraries = 0.0
        # Every first import of a module goes through this function, whichever statement or call asks for it.
        bootstrap: Any = sys.modules["_frozen_importlib"]
        self._import, bootstrap._find_and_load = bootstrap._find_and_load, self._timed_import
        self._began = _clock()

    @property
    def seconds(self) -> float:
        """The time so far."""
        return max(_clock() - self._began - self._in_libraries, 0.0)

    def _timed_import(self, name: str, importer: Any) -> Any:
        before, began = self._in_libraries, _clock()
        module = self._import(name, importer)
        if _is_library(name, module):
            self._in_libraries = before + _clock() - began
        return module


def _is_library(name: str, module: Any) -> bool:
    top = name.partition(".")[0]
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return top in sys.stdlib_module_names or top in ("airflow", "headrace") or "-packages/" in file


def _clock() -> float:
    """A clock that stands still while this thread is ready to run and the machine is busy with others."""
    return time.monotonic() - seconds_waited("thread-self")
