"""Which of Headrace's objects each of Airflow's modules offers, and why some names are not offered."""

from headrace.model.errors import nearest


def _from(source: str, names: str) -> dict[str, str]:
    """Names from one of Headrace's modules. `Theirs=Ours` offers one under another name."""
    pairs = (name.partition("=") for name in names.split())
    return {theirs: f"{source}:{ours or theirs}" for theirs, _, ours in pairs}


_EXCEPTIONS = _from(
    "sdk.exceptions",
    """AirflowException AirflowFailException AirflowSkipException AirflowSensorTimeout AirflowNotFoundException
    AirflowBadRequest AirflowConfigException AirflowDagCycleException AirflowTimetableInvalid DuplicateTaskIdFound
    TaskNotFound ParamValidationError XComNotFound TaskDeferralError TaskDeferralTimeout AirflowTaskTimeout
    AirflowTaskTerminated AirflowRescheduleException TaskDeferred""",
)
_OLD_DAG = _from("compat.old", "DAG dag")
_WIRING = _from("sdk.wiring", "chain chain_linear cross_downstream")
_OPERATOR = _from("sdk.operator", "BaseOperator BaseOperatorLink") | _WIRING
_MAPPING = _from("sdk.mapping", "MappedOperator OperatorPartial")
_PARAMS = _from("sdk.params", "Param ParamsDict DagParam")
_NOTSET = _from("sdk.params", "NOTSET ArgNotSet")
_CONTEXT = _from("sdk.context", "Context get_current_context context_merge context_to_airflow_vars")
_INSTANCE = _from("sdk.instances", "TaskInstance TaskInstanceKey") | _from("sdk.context", "Context")
_XCOM_ARG = _from("sdk.xcom_args", "XComArg PlainXComArg")
_RETURN_KEY = _from("model.records", "XCOM_RETURN_KEY=RETURN_KEY")
_GROUPS = _from("sdk.groups", "TaskGroup task_group")
_LABELS = _from("sdk.wiring", "Label EdgeModifier")
_DECORATORS = _from("sdk.decorators", "task setup teardown") | _from("sdk.groups", "task_group")
_DECORATOR_BASE = _from("sdk.decorators", "DecoratedOperator TaskDecorator task_decorator_factory")
_HOOK = _from("sdk.connections", "BaseHook")
_CONNECTION = _from("sdk.connections", "Connection")
_SENSOR = _from("sdk.sensor", "BaseSensorOperator PokeReturnValue")
_SKIPPING = _from("sdk.operators.flow", "SkipMixin BranchMixIn BaseBranchOperator")
_PYTHON = _from("sdk.operators.python", "PythonOperator BranchPythonOperator ShortCircuitOperator") | _CONTEXT
_BASH = _from("sdk.operators.bash", "BashOperator")
_EMPTY = _from("sdk.operators.flow", "EmptyOperator")
_DUMMY = _from("sdk.operators.flow", "DummyOperator=EmptyOperator EmptyOperator")
_RULES = _from("model.states", "TriggerRule")
_STATES = _from("model.states", "TaskInstanceState=TaskState DagRunState=RunState") | _from("compat.old", "State")
_MASK = _from("sdk.runtime", "mask_secret redact")
_MACROS = _from("sdk.macros", "ds_add ds_format datetime_diff_for_humans datetime timedelta dateutil random time uuid")
_TIMEZONE = _from(
    "sdk.timezone",
    """utc UTC utcnow utc_epoch datetime parse parse_timezone is_localized is_naive make_aware make_naive
    coerce_datetime convert_to_utc from_timestamp""",
)
_TRIGGER_TIMETABLES = _from("sdk.timetables", "CronTriggerTimetable MultipleCronTriggerTimetable DeltaTriggerTimetable")
_INTERVAL_TIMETABLES = _from("sdk.timetables", "CronDataIntervalTimetable DeltaDataIntervalTimetable")
_VERSION = _from("compat.old", "version __version__=version")

#: Operators, sensors and hooks that are under `airflow` in 2, and under `airflow.providers.standard` in 3.
_STANDARD = {
    "operators.python": _PYTHON | _from("sdk.decorators", "task"),
    "operators.bash": _BASH,
    "operators.empty": _EMPTY,
    "operators.branch": _SKIPPING,
    "sensors.python": _from("sdk.sensor", "PythonSensor"),
    "hooks.subprocess": _from("sdk.operators.bash", "SubprocessHook SubprocessResult"),
}

#: Paths from Airflow 1.10 that 3 no longer has. A file that imports one is for Airflow 2.
_OLD_PATHS = {
    "airflow.operators.python_operator": _PYTHON,
    "airflow.operators.bash_operator": _BASH,
    "airflow.operators.dummy_operator": _DUMMY,
    "airflow.operators.dummy": _DUMMY,
    "airflow.operators.branch_operator": _SKIPPING,
    "airflow.operators.sensors": _SENSOR,
    "airflow.sensors.base_sensor_operator": _SENSOR,
    "airflow.contrib.sensors.python_sensor": _STANDARD["sensors.python"],
    "airflow.hooks.base_hook": _HOOK,
}

MODULES: dict[str, dict[str, str]] = {
    "airflow": _from("compat.old", "DAG __version__=version") | _XCOM_ARG | _from("sdk.exceptions", "AirflowException"),
    "airflow.decorators": _DECORATORS | _from("compat.old", "dag"),
    "airflow.decorators.base": _DECORATOR_BASE,
    "airflow.exceptions": _EXCEPTIONS,
    "airflow.hooks.base": _HOOK,
    "airflow.macros": _MACROS,
    "airflow.models": _from("compat.old", "DAG Variable")
    | _OPERATOR
    | _CONNECTION
    | _from("sdk.instances", "TaskInstance DagRun")
    | _from("sdk.params", "Param")
    | _from("sdk.operators.flow", "SkipMixin")
    | _from("sdk.mapping", "MappedOperator"),
    "airflow.models.abstractoperator": _from("sdk.operator", "AbstractOperator=BaseOperator"),
    "airflow.models.baseoperator": _OPERATOR,
    "airflow.models.baseoperatorlink": _from("sdk.operator", "BaseOperatorLink"),
    "airflow.models.connection": _CONNECTION,
    "airflow.models.dag": _OLD_DAG | _from("sdk.operator", "DagStateChangeCallback=Callbacks"),
    "airflow.models.dagrun": _from("sdk.instances", "DagRun"),
    "airflow.models.mappedoperator": _MAPPING,
    "airflow.models.param": _PARAMS,
    "airflow.models.skipmixin": _SKIPPING,
    "airflow.models.taskinstance": _INSTANCE,
    "airflow.models.taskinstancekey": _INSTANCE,
    "airflow.models.taskmixin": _from("sdk.wiring", "DAGNode=Node DependencyMixin=Node"),
    "airflow.models.variable": _from("compat.old", "Variable"),
    "airflow.models.xcom": _RETURN_KEY,
    "airflow.models.xcom_arg": _XCOM_ARG,
    "airflow.operators": _BASH | _from("sdk.operators.python", "PythonOperator BranchPythonOperator") | _DUMMY,
    "airflow.sdk": _from(
        "sdk",
        """DAG BaseBranchOperator BaseHook BaseOperator BaseOperatorLink BaseSensorOperator BranchMixIn Connection
        Context DagRunState EdgeModifier EventsTimetable Label Param ParamsDict PokeReturnValue SkipMixin TaskGroup
        TaskInstanceState TriggerRule Variable WeightRule XComArg chain chain_linear cross_downstream dag
        get_current_context get_parsing_context literal macros setup task task_group teardown""",
    )
    | _TRIGGER_TIMETABLES
    | _INTERVAL_TIMETABLES,
    "airflow.sdk.bases.branch": _SKIPPING,
    "airflow.sdk.bases.decorator": _DECORATOR_BASE,
    "airflow.sdk.bases.hook": _HOOK,
    "airflow.sdk.bases.operator": _OPERATOR | _MAPPING,
    "airflow.sdk.bases.sensor": _SENSOR,
    "airflow.sdk.bases.skipmixin": _SKIPPING,
    "airflow.sdk.definitions._internal.types": _NOTSET,
    "airflow.sdk.definitions.context": _CONTEXT,
    "airflow.sdk.definitions.dag": _from("sdk.dags", "DAG dag"),
    "airflow.sdk.definitions.decorators": _DECORATORS,
    "airflow.sdk.definitions.mappedoperator": _MAPPING,
    "airflow.sdk.definitions.param": _PARAMS,
    "airflow.sdk.definitions.taskgroup": _GROUPS,
    "airflow.sdk.definitions.xcom_arg": _XCOM_ARG,
    "airflow.sdk.exceptions": _EXCEPTIONS,
    "airflow.sdk.execution_time.macros": _MACROS,
    "airflow.sdk.execution_time.secrets_masker": _MASK,
    "airflow.sdk.log": _MASK,
    "airflow.sdk.timezone": _TIMEZONE,
    "airflow.sensors.base": _SENSOR,
    "airflow.task.trigger_rule": _RULES,
    "airflow.task.weight_rule": _from("model.states", "WeightRule"),
    "airflow.timetables.base": _from("sdk.timetables", "Timetable DataInterval DagRunInfo TimeRestriction"),
    "airflow.timetables.events": _from("sdk.timetables", "EventsTimetable"),
    "airflow.timetables.interval": _INTERVAL_TIMETABLES,
    "airflow.timetables.simple": _from("sdk.timetables", "NullTimetable OnceTimetable ContinuousTimetable"),
    "airflow.timetables.trigger": _TRIGGER_TIMETABLES,
    "airflow.triggers.base": _from("sdk.triggers", "BaseTrigger TriggerEvent"),
    "airflow.utils.context": _CONTEXT,
    "airflow.utils.dag_parsing_context": _from("sdk.runtime", "get_parsing_context"),
    "airflow.utils.dates": _from("compat.old", "days_ago") | _from("model.cron", "cron_presets=PRESETS"),
    "airflow.utils.decorators": _from("compat.old", "apply_defaults"),
    "airflow.utils.edgemodifier": _LABELS,
    "airflow.utils.helpers": _WIRING,
    "airflow.utils.log.logging_mixin": _from("sdk.runtime", "LoggingMixin"),
    "airflow.utils.log.secrets_masker": _MASK,
    "airflow.utils.operator_helpers": _CONTEXT | _from("sdk.callables", "determine_kwargs"),
    "airflow.utils.state": _STATES,
    "airflow.utils.task_group": _GROUPS,
    "airflow.utils.template": _from("sdk.templates", "literal"),
    "airflow.utils.timezone": _TIMEZONE,
    "airflow.utils.trigger_rule": _RULES,
    "airflow.utils.types": _NOTSET | _from("model.states", "DagRunType=RunType"),
    "airflow.utils.weight_rule": _from("model.states", "WeightRule"),
    "airflow.utils.xcom": _RETURN_KEY,
    "airflow.version": _VERSION,
    **{
        f"{root}.{name}": table
        for root in ("airflow", "airflow.providers.standard")
        for name, table in _STANDARD.items()
    },
    **_OLD_PATHS,
}

_NO_ORM = "Headrace does not offer Airflow's database session; use Variable, Connection, the context or the REST API"
_NO_SUBDAGS = "Headrace has no SubDAGs, which Airflow 3 also dropped; use a TaskGroup"
#: Names that are left out on purpose, with what to use instead.
UNSUPPORTED = {
    "airflow.settings": _NO_ORM,
    "airflow.utils.session": _NO_ORM,
    "airflow.utils.db": _NO_ORM,
    "airflow.operators.subdag": _NO_SUBDAGS,
    "airflow.operators.subdag_operator": _NO_SUBDAGS,
}


def is_old_path(name: str) -> bool:
    """Whether importing this shows that a file is not for Airflow 3."""
    return name in _OLD_PATHS or name == "airflow.utils.dates.days_ago"


def why_missing(name: str) -> str:
    """The message for a module or a name that is not offered."""
    if name in UNSUPPORTED:
        return f"{name}: {UNSUPPORTED[name]}"
    parent, _, last = name.rpartition(".")
    return f"Headrace has no {name}{nearest(last, MODULES.get(parent, ())) or nearest(name, MODULES)}"
