"""`headrace version`."""

from headrace import __version__


def command() -> None:
    """Print Headrace's version."""
    print(__version__)
