"""The names for sensors, assets, other DAGs and alerts."""

from headrace.compat.tables import Table

MODULES: Table = {}
OLD_PATHS: Table = {}
UNSUPPORTED: dict[str, str] = {}
