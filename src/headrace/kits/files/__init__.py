"""Transforming every line of a ZIP, gzip or text file, in parallel and in constant memory.

`sources` cuts a file into blocks of whole lines, `lines` turns each into a compressed piece that needs no other, and
`targets` joins the pieces. `transform_lines` does the three at once, and `chunks` with files between them.
"""

from headrace.kits.files.api import TransformLinesGroup, transform_lines
from headrace.kits.files.options import Counts, TransformError

__all__ = ["Counts", "TransformError", "TransformLinesGroup", "transform_lines"]
