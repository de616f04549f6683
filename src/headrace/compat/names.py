"""Which of Headrace's objects each of Airflow's modules offers, and why some names are not offered."""

from headrace.compat.tables import Table, core, providers, scheduling
from headrace.model.errors import nearest


MODULES: Table = {}
UNSUPPORTED: dict[str, str] = {}
_OLD_PATHS: set[str] = set()
for _subject in (core, scheduling, providers):
    for _module, _names in (*_subject.MODULES.items(), *_subject.OLD_PATHS.items()):
        MODULES.setdefault(_module, {}).update(_names)
    UNSUPPORTED |= _subject.UNSUPPORTED
    _OLD_PATHS |= _subject.OLD_PATHS.keys()


def is_old_path(name: str) -> bool:
    """Whether importing this shows that a file is not for Airflow 3."""
    return name in _OLD_PATHS or name == "airflow.utils.dates.days_ago"


def why_missing(name: str) -> str:
    """The message for a module or a name that is not offered."""
    if name in UNSUPPORTED:
        return f"{name}: {UNSUPPORTED[name]}"
    parent, _, last = name.rpartition(".")
    return f"Headrace has no {name}{nearest(last, MODULES.get(parent, ())) or nearest(name, MODULES)}"
