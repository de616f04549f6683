"""Files on a disk or at a URL, and what their names say of their format."""

import os
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from headrace.kits.files.options import TransformError
from headrace.sdk import ObjectStoragePath

Place = Path | ObjectStoragePath
Format = Literal["zip", "gzip", "text"]

#: Taking one of these for lines of text would spoil it without a word.
_OTHER_FORMATS = (".7z", ".bz2", ".lz4", ".rar", ".tar", ".tar.gz", ".tgz", ".xz", ".zst")


class _Url(ObjectStoragePath):
    """A URL that names no Connection. As in `output_file`, it is fsspec's alone, and no provider is loaded for it."""

    @cached_property
    def _path(self) -> Any:
        return import_module("upath").UPath(self.url)


def place(given: Any, role: str) -> Place:
    """A path, a URL or an `ObjectStoragePath`, as something with the methods of a path."""
    if not isinstance(given, str | os.PathLike) or not str(given):
        raise TransformError(f"the {role} must be a path or a URL, not {given!r}")
    if not isinstance(given, ObjectStoragePath) and "://" not in str(given):
        return Path(given).expanduser().absolute()
    found = ObjectStoragePath(given)
    if ":" in (found.conn_id or ""):
        raise TransformError(f"the {role} has a password in it, which logs would show; name a Connection before the @")
    if found.protocol in ("", "file", "local"):
        return Path(found).absolute()
    return found if found.conn_id or isinstance(given, ObjectStoragePath) else _Url(found)


def format_of(file: Place) -> Format:
    """The format that its name promises."""
    name = file.name.lower()
    if name.endswith(_OTHER_FORMATS):
        raise TransformError(f"{file} is in a format that is not supported; use ZIP, gzip or plain text")
    return "zip" if name.endswith(".zip") else "gzip" if name.endswith((".gz", ".gzip")) else "text"
