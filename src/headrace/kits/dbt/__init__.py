"""dbt projects as DAGs: a task for each seed, snapshot, model and test. dbt itself is never imported here."""

from headrace.kits.dbt.dags import dbt_dags
from headrace.kits.dbt.group import DbtTaskGroup

__all__ = ["DbtTaskGroup", "dbt_dags"]
