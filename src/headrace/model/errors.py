"""Errors that are meant for people."""

from collections.abc import Iterable


class HeadraceError(Exception):
    """A fault that the user can mend. The message names the thing, the cause and the way out."""


class NotFoundError(HeadraceError):
    """The DAG, run, task or other named thing does not exist."""


class ConflictError(HeadraceError):
    """The thing exists already."""


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: `; did you mean "x"?`, or nothing."""
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    return f'; did you mean "{close[0]}"?' if close else ""
