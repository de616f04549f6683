"""Making files survive a power cut."""

import os


def sync_folder(folder: "str | os.PathLike[str]") -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
