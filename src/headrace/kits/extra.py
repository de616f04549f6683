"""Saying how to get a kit's libraries."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.model.errors import HeadraceError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put it around imports of what only an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise HeadraceError(f"{error.name} is not installed; run: headrace extras add {extra}") from None
