"""Making files survive a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def sync_folder(folder: "str | os.PathLike[str]") -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_in_place(draft: Path, final: Path, *, overwrite: bool = True) -> None:
    """Give a finished file its name, durably. Without `overwrite`, a name that is taken raises FileExistsError."""
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    (os.replace if overwrite else os.link)(draft, final)
    sync_folder(final.parent)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            yield file
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)
