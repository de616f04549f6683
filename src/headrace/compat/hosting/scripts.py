"""The script through which `@task.docker` calls a function in a container."""

from pathlib import Path
from typing import Any

_SCRIPT = """\
from __future__ import annotations
import sys
import {pickling_library} as _pickling

{python_callable_source}

with open(sys.argv[1], "rb") as _file:
    _given = _file.read()
_call = _pickling.loads(_given) if _given else {{"args": (), "kwargs": {{}}}}
_result = {python_callable}(*_call["args"], **_call["kwargs"])
with open(sys.argv[2], "wb") as _file:
    _pickling.dump(_result, _file)
"""


def write_python_script(jinja_context: dict[str, Any], filename: str, **_: Any) -> None:
    """Write a script that reads arguments from the file that it is given first, and the result to the second."""
    Path(filename).write_text(_SCRIPT.format(**jinja_context), encoding="utf-8")
