"""The names that provider packages need from the core, and those that they have dropped."""

from headrace.compat.tables import Table

MODULES: Table = {}
OLD_PATHS: Table = {}
UNSUPPORTED: dict[str, str] = {}
