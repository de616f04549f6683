"""The small functions that providers import from `airflow.utils` and `airflow.settings`."""

import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from headrace.sdk.core import registry, runtime
from headrace.sdk.core.arguments import ArgNotSet
from headrace.sdk.core.configuration import secrets_backends
from headrace.sdk.core.importing import import_string
from headrace.sdk.exceptions import AirflowException, AirflowTaskTimeout

AIRFLOW_HOME = runtime.current.settings.airflow_folder
DAGS_FOLDER = str(runtime.current.settings.dags_path)


def get_airflow_home() -> str:
    """The setting `airflow_home`, or else Headrace's home."""
    return AIRFLOW_HOME


class _SetDuringExecution(ArgNotSet):
    def __repr__(self) -> str:
        return "(set as the task runs)"


SET_DURING_EXECUTION = _SetDuringExecution()


def is_arg_set(value: object) -> bool:
    """Whether an argument was given."""
    return not isinstance(value, ArgNotSet)


def exactly_one(*args: object) -> bool:
    """Whether just one of them is true."""
    return sum(map(bool, args)) == 1


def at_most_one(*args: object) -> bool:
    """Whether no more than one of them is given and true."""
    return sum(is_arg_set(each) and bool(each) for each in args) <= 1


DEFAULT_FORMAT_PREFIX, ENV_VAR_FORMAT_PREFIX = "airflow.ctx.", "AIRFLOW_CTX_"
#: The two names of each fact about the running task, which Hive, Presto and Trino pass on to their servers.
AIRFLOW_VAR_NAME_FORMAT_MAPPING = {
    f"AIRFLOW_CONTEXT_{fact}": {
        "default": DEFAULT_FORMAT_PREFIX + fact.lower(),
        "env_var_format": ENV_VAR_FORMAT_PREFIX + fact,
    }
    for fact in ("DAG_ID", "TASK_ID", "LOGICAL_DATE", "EXECUTION_DATE", "TRY_NUMBER", "DAG_RUN_ID", "DAG_OWNER")
}


def prune_dict(val: Any, mode: str = "strict") -> Any:
    """Nested dicts and lists without their Nones, or in the mode "truthy", without anything that is false."""
    if mode not in ("strict", "truthy"):
        raise ValueError(f'mode must be "strict" or "truthy", not {mode!r}')

    def stays(item: Any) -> bool:
        return item is not None if mode == "strict" else bool(item)

    if isinstance(val, dict):
        return {key: pruned for key, item in val.items() if stays(pruned := prune_dict(item, mode))}
    if isinstance(val, list):
        return [pruned for item in val if stays(pruned := prune_dict(item, mode))]
    return val


def merge_dicts(dict1: dict[Any, Any], dict2: Mapping[Any, Any]) -> dict[Any, Any]:
    """The first overlaid with the second, at every depth."""
    nested = {key for key, item in dict2.items() if isinstance(item, dict) and isinstance(dict1.get(key), dict)}
    return dict1 | {key: merge_dicts(dict1[key], item) if key in nested else item for key, item in dict2.items()}


def chunks(items: Sequence[Any], chunk_size: int) -> Iterator[Sequence[Any]]:
    """Consecutive slices of this size."""
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def validate_key(k: str, max_length: int = 250) -> None:
    """Refuse a name that could not be a task's id."""
    if not re.fullmatch(rf"[\w.-]{{1,{max_length}}}", k):
        raise AirflowException(f"{k!r} must be 1 to {max_length} letters, digits, dashes, dots and underscores")


def convert_camel_to_snake(camel_str: str) -> str:
    """`someName` as `some_name`."""
    return re.sub(r"(?<!^)[A-Z]+", r"_\g<0>", camel_str).lower()


def to_boolean(astring: str | None) -> bool:
    """Whether a text says yes."""
    return (astring or "").strip().lower() in ("1", "on", "t", "true", "y", "yes")


def md5(data: bytes = b"") -> Any:
    """An MD5 hash, for naming things."""
    import hashlib

    return hashlib.md5(data, usedforsecurity=False)


@contextmanager
def patch_environ(new_env_variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    before = {name: os.environ[name] for name in new_env_variables if name in os.environ}
    os.environ.update(new_env_variables)
    try:
        yield
    finally:
        for name in new_env_variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def timeout(seconds: float = 1, error_message: str = "Timeout", *, again_after: float = 0) -> Iterator[None]:
    """Raise `AirflowTaskTimeout` in a block, of the main thread, that takes longer than this.

    With `again_after` it is raised repeatedly, since Python drops an exception that falls in a finalizer.
    """

    def expire(*_: object) -> None:
        raise AirflowTaskTimeout(error_message)

    began, handler = time.monotonic(), signal.signal(signal.SIGALRM, expire)
    outer, _ = signal.setitimer(signal.ITIMER_REAL, seconds, again_after)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if outer:
            signal.setitimer(signal.ITIMER_REAL, max(outer - (time.monotonic() - began), 1e-3))


def pod_mutation_hook(pod: Any) -> None:
    """Let the cluster policies change a pod before it is made."""
    for mutate in registry.policies_named("pod_mutation_hook"):
        mutate(pod)


def add_deprecated_classes(moved: Mapping[str, Mapping[str, str]], package: str) -> None:
    """Keep a package's old modules importable, each of their names leading to its new place."""
    for name, places in moved.items():
        full = package if name == package else f"{package}.{name}"
        module = sys.modules.setdefault(full, ModuleType(full))

        def find(attribute: str, places: Mapping[str, str] = places) -> Any:
            if attribute not in places:
                raise AttributeError(attribute)
            return import_string(places[attribute])

        module.__dict__["__getattr__"] = find


def configure_orm(*_: Any, **__: Any) -> None:
    """Do nothing. Packages call it after a fork, and a session here holds no database connection to renew."""


def initialize_secrets_backends(*_: Any, **__: Any) -> list[Any]:
    """Return the configured secrets backends. The environment and the database are not backends here."""
    return list(secrets_backends())
