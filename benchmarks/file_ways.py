"""The ways to add a suffix to each line in a ZIP: python file_ways.py WAY SOURCE TARGET SUFFIX LINES."""

import io
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

MEMBER = "orders.csv"
_CHUNKS = 6


def headrace(source: str, target: str, suffix: str, lines: int) -> None:
    """The kit, with a Python function for each line."""
    from headrace.kits.files import transform_lines

    transform_lines(source, target, lambda line: line + suffix)


def arrow(source: str, target: str, suffix: str, lines: int) -> None:
    """The kit's batch form."""
    from pyarrow.compute import binary_join_element_wise

    from headrace.kits.files import transform_lines

    transform_lines(source, target, lambda column: binary_join_element_wise(column, suffix, ""), batch="arrow")


def loop(source: str, target: str, suffix: str, lines: int) -> None:
    """One pass with the standard library, at zlib's default level."""
    with (
        ZipFile(target, "w", ZIP_DEFLATED) as new,
        io.TextIOWrapper(new.open(MEMBER, "w", force_zip64=True), "utf-8") as writer,
    ):
        _copy(source, lambda line: line + suffix, writer, 0, None)


def offsets(source: str, target: str, suffix: str, lines: int) -> None:
    """Six processes each read from the start to their own range of lines. Their files are merged in memory."""
    with tempfile.TemporaryDirectory(dir=Path(target).parent) as folder, ProcessPoolExecutor(_CHUNKS) as pool:
        parts = pool.map(partial(_chunk, source, suffix, -(-lines // _CHUNKS), Path(folder)), range(_CHUNKS))
        merged = b"".join(part.read_bytes() for part in parts)
    with ZipFile(target, "w", ZIP_DEFLATED) as new:
        new.writestr(MEMBER, merged)


def _chunk(source: str, suffix: str, size: int, folder: Path, index: int) -> Path:
    with (part := folder / str(index)).open("w", encoding="utf-8") as writer:
        _copy(source, lambda line: line + suffix, writer, index * size, (index + 1) * size)
    return part


def _copy(source: str, function: Callable[[str], str], writer: io.TextIOBase, start: int, end: int | None) -> None:
    with ZipFile(source) as old, io.TextIOWrapper(old.open(MEMBER), "utf-8") as reader:
        for line in reader if end is None else islice(reader, start, end):
            writer.write(function(line.rstrip("\n")) + "\n")


if __name__ == "__main__":
    way = {each.__name__: each for each in (headrace, arrow, loop, offsets)}[sys.argv[1]]
    way(sys.argv[2], sys.argv[3], sys.argv[4], int(sys.argv[5]))
