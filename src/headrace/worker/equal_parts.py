"""Saves memory where thousands of similar jobs are held, such as the triggers of one mapped task."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple

T = TypeVar("T")


def sharing(new: T, held: T | None) -> T:
    """An immutable value that equals `new`, and uses the objects of `held` for the parts that are the same in both."""
    if held is None or type(new) is not type(held):
        return new
    if new == held:
        return held
    if isinstance(new, Struct) and isinstance(held, Struct):
        return type(new)(*map(sharing, astuple(new), astuple(held)))
    return new
