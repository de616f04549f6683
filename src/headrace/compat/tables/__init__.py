"""Airflow's names, by subject.

Each module has `MODULES` (what each of Airflow's modules offers), `OLD_PATHS` (the same, for paths that Airflow 3 no
longer has) and `UNSUPPORTED` (names left out on purpose, with what to use instead). `compat.names` merges them.
"""

Table = dict[str, dict[str, str]]


def offer(source: str, names: str) -> dict[str, str]:
    """Names from one of Headrace's modules. `Theirs=Ours` offers one under another name."""
    pairs = (name.partition("=") for name in names.split())
    return {theirs: f"{source}:{ours or theirs}" for theirs, _, ours in pairs}


def standard(table: Table) -> Table:
    """Modules that are under `airflow` in 2, and under `airflow.providers.standard` in 3."""
    return {
        f"{root}.{name}": names for root in ("airflow", "airflow.providers.standard") for name, names in table.items()
    }
