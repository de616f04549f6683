"""What Airflow 1.10 and 2 had and 3 does not: arguments, context keys and a few small functions."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Any, TypeVar

from headrace import sdk
from headrace.compat import old_scheduling
from headrace.model import schedules
from headrace.model.states import FAILURES, FINISHED, SUCCESSES, RunState, RunType, TaskState, TriggerRule
from headrace.sdk import loading, timezone
from headrace.sdk.context import Context, of_last_success
from headrace.sdk.dags import dag_decorator
from headrace.sdk.instances import DagRun, TaskInstance
from headrace.sdk.loading import Old, Unsupported
from headrace.sdk.params import NOTSET

T = TypeVar("T")

#: What providers see as `airflow.__version__`.
version = "3.4.1"

ARGUMENTS: dict[type, dict[str, Old | Unsupported]] = {
    sdk.DAG: {
        "schedule_interval": Old("schedule", removed_in_3=True),
        "timetable": Old("schedule", removed_in_3=True),
        "concurrency": Old("max_active_tasks", removed_in_3=True),
        "fail_stop": Old("fail_fast"),
        "default_view": Old(None),
        "orientation": Old(None),
        "full_filepath": Old(None),
        "access_control": Unsupported("remove it, and give users roles, which hold for every DAG"),
    },
    sdk.BaseOperator: {
        "provide_context": Old(None, removed_in_3=True),
        "task_concurrency": Old("max_active_tis_per_dag", removed_in_3=True),
        "xcom_push": Old("do_xcom_push", removed_in_3=True),
        "run_as_user": Unsupported("run the command through `sudo -u`"),
    },
    sdk.BashOperator: {"skip_exit_code": Old("skip_on_exit_code", removed_in_3=True)},
}
TRIGGER_RULES = {"none_failed_or_skipped": TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS, "dummy": TriggerRule.ALWAYS}


class _AnyDag(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, sdk.DAG) if cls is DAG else super().__instancecheck__(instance)


class DAG(sdk.DAG, metaclass=_AnyDag):
    """`DAG` from a path that both Airflow 2 and 3 have, and that therefore shows no version."""

    declared_version = None


dag = dag_decorator(DAG)


class Variable(sdk.Variable):
    """`Variable`, with Airflow 2's name for the default."""

    @classmethod
    def get(cls, key: str, default_var: Any = NOTSET, deserialize_json: bool = False, default: Any = NOTSET) -> Any:  # type: ignore[override]
        """The value, or the default."""
        return super().get(key, default if default_var is NOTSET else default_var, deserialize_json)


State = type(
    "State",
    (),
    {
        **TaskState.__members__,
        "NONE": None,
        "finished": FINISHED,
        "unfinished": frozenset({None, *TaskState}) - FINISHED,
        "failed_states": FAILURES,
        "success_states": SUCCESSES,
        "task_states": (None, *TaskState),
        "dag_states": tuple(RunState),
    },
)


def days_ago(n: int, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> datetime:
    """This time of day, `n` days ago."""
    loading.shows_version_2 = True
    today = datetime.now(timezone.default_timezone())
    return today.replace(hour=hour, minute=minute, second=second, microsecond=microsecond) - timedelta(days=n)


def apply_defaults(init: T) -> T:
    """Does nothing: every operator takes `default_args`."""
    return init


def _neighbour(owner: sdk.DAG, date: datetime, later: bool) -> datetime | None:
    beat = getattr(owner.timetable.as_schedule(), "beat", None)
    if not isinstance(beat, schedules.Cron | schedules.Every):
        return None
    return timezone.from_timestamp((beat.after if later else beat.before)(date.timestamp()))


def _neighbour_key(later: bool) -> Callable[[Context], Any]:
    def compute(context: Context) -> Any:
        date = context["logical_date"]
        return date if context.ti.run.run_type is RunType.MANUAL else _neighbour(context["dag"], date, later)

    return compute


def _day_keys(name: str, date: Callable[[Context], Any]) -> dict[str, Callable[[Context], Any]]:
    return {
        name: lambda context: (found := date(context)) and found.isoformat()[:10],
        f"{name}_nodash": lambda context: context[name] and context[name].replace("-", ""),
    }


CONTEXT_KEYS: dict[str, Callable[[Context], Any]] = {
    "execution_date": lambda context: context["logical_date"],
    "next_execution_date": _neighbour_key(later=True),
    "prev_execution_date": _neighbour_key(later=False),
    "prev_execution_date_success": of_last_success("logical_date"),
    **_day_keys("next_ds", lambda context: context["next_execution_date"]),
    **_day_keys("prev_ds", lambda context: context["prev_execution_date"]),
    **_day_keys("yesterday_ds", lambda context: context["logical_date"] - timedelta(days=1)),
    **_day_keys("tomorrow_ds", lambda context: context["logical_date"] + timedelta(days=1)),
}

#: Attributes that objects had under another name.
ATTRIBUTES: dict[type, dict[str, Any]] = {
    sdk.DAG: {
        "schedule_interval": sdk.DAG.schedule,
        "concurrency": property(lambda self: self.max_active_tasks),
        "following_schedule": lambda self, dttm: _neighbour(self, dttm, later=True),
        "previous_schedule": lambda self, dttm: _neighbour(self, dttm, later=False),
    },
    DagRun: {"execution_date": DagRun.logical_date},
    TaskInstance: {"execution_date": TaskInstance.logical_date},
    sdk.Connection: {"get_connection_from_secrets": sdk.Connection.get},
    TriggerRule: {name.upper(): rule for name, rule in TRIGGER_RULES.items()},
    RunType: {"DATASET_TRIGGERED": RunType.ASSET_TRIGGERED},
}


@cache
def teach() -> None:
    """Hand the tables to `sdk`."""
    for cls, table in (*ARGUMENTS.items(), *old_scheduling.ARGUMENTS.items()):
        loading.old_arguments[cls].update(table)
    for cls, attributes in (*ATTRIBUTES.items(), *old_scheduling.ATTRIBUTES.items()):
        for name, value in attributes.items():
            setattr(cls, name, value)
    loading.old_trigger_rules.update(TRIGGER_RULES)
    loading.old_context_keys.update(CONTEXT_KEYS | old_scheduling.CONTEXT_KEYS)
