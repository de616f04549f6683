"""Cluster policies: `dag_policy` and `task_policy` in the home's `config/airflow_local_settings.py`."""

import os
import sys
from importlib import import_module

from headrace.sdk import plugins, runtime
from headrace.sdk.dags import DAG
from headrace.sdk.exceptions import AirflowException

_MODULE = "airflow_local_settings"
_REFUSED = {
    "task_instance_mutation_hook": "set the queue or pool in task_policy",
    "get_airflow_context_vars": "set `env` in task_policy",
}


class AirflowClusterPolicyViolation(AirflowException):
    """A policy refuses the DAG, so its file does not load."""


class AirflowClusterPolicySkipDag(AirflowException):
    """A policy leaves the DAG out, without an error."""


def apply(dags: list[DAG]) -> list[DAG]:
    """Let the policies change or refuse the DAGs of a file that has just loaded. Gives those that are kept.

    The listeners come last, so that a policy that sets a callback cannot displace them.
    """
    kept = _by_policies(dags)
    plugins.add_listeners(kept)
    return kept


def _by_policies(dags: list[DAG]) -> list[DAG]:
    folder = f"{runtime.current.settings.home}/config"
    if not os.access(f"{folder}/{_MODULE}.py", os.F_OK):
        return dags
    if folder not in sys.path:
        sys.path.append(folder)
    policies = vars(import_module(_MODULE))
    for name in _REFUSED.keys() & policies.keys():
        raise AirflowException(f"Headrace does not support {name}, in {policies['__file__']}; {_REFUSED[name]}")
    dag_policy, task_policy = policies.get("dag_policy"), policies.get("task_policy") or policies.get("policy")
    kept = []
    for dag in dags:
        try:
            if dag_policy:
                dag_policy(dag)
            for task in dag.tasks if task_policy else ():
                task_policy(task)  # type: ignore[misc]
        except AirflowClusterPolicySkipDag:
            continue
        except AirflowClusterPolicyViolation as error:
            error.__dict__["place"] = dag.place
            raise
        kept.append(dag)
    return kept
