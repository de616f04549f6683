"""Builds and runs a dummy DAG in the root fork server.

The first use of anything in Python is slow: modules load, caches fill, bytecode is specialised. Done here, that happens
once instead of in every fork, which then also writes to fewer pages.
"""

import os
import socket
from collections.abc import Awaitable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from types import NoneType
from typing import Any, NoReturn, TypeVar, get_args

from headrace.compat.legacy import core
from headrace.model import calls, jobs
from headrace.model.records import InstanceRecord, RunRecord, XComValue
from headrace.model.states import RunType
from headrace.sdk import DAG, BaseOperator, BashOperator, PythonOperator, task
from headrace.sdk.core import loading, runtime
from headrace.sdk.data import outputs
from headrace.sdk.exceptions import AirflowSkipException
from headrace.sdk.task_runtime import context, shell_marks
from headrace.settings import Settings
from headrace.system import host
from headrace.worker.messages import Pages, ToChild, Work
from headrace.worker.runner import dispatch, loader, system_jobs
from headrace.worker.runner.client import TaskClient
from headrace.worker.runner.import_log import TASK_VARIABLES
from headrace.worker.runner.state import ProcessState
from headrace.worker.transport import CHUNK, frame, send_packet

T = TypeVar("T")
#: Python specialises a function's bytecode once it has been called about this often.
_ROUNDS = 10
#: Jinja's compiler is slow, and calls each of its functions many times in one round.
_JINJA_ROUNDS = 3
_RUN = RunRecord(1, "warm_up", "once", "", RunType.MANUAL, 0, 0, 0, 0, 0)


class _FakeRuntime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def call(self, request: calls.Call[T]) -> T:
        entries = [calls.XComEntry("give", (), "return_value", XComValue(b"[1]"), 0)]
        result = entries if isinstance(request, calls.GetXComs) else [] if isinstance(request, calls.FindRuns) else None
        return calls.Answer.of(result).to(request)

    def mask(self, secrets: list[str]) -> None:
        pass


def warm_up(settings: Settings) -> None:
    """Run the dummy DAG, and undo its effects on this process."""
    for kind in get_args(calls.AnyCall):
        calls.result_decoder(kind)
    shell_marks_before, runtime.current = shell_marks.current, _FakeRuntime(settings)
    supervisor, job = socket.socketpair(type=host.PACKET_TYPE)
    with supervisor, job, closing(TaskClient(settings, job.fileno())) as client:
        for number, cls in enumerate((DAG, core.DAG) * (_ROUNDS // 2)):
            state = ProcessState(settings, [])
            loading.checking = True
            dispatch.send_result(state, client, jobs.Described((system_jobs.spec_of(_build(cls)),)))
            host.read_packet(supervisor.fileno(), CHUNK)
            loading.checking = False
            state.load = loader.Loaded([dag := _build(cls)], b"")
            for each in [each for each in dag.tasks if number < _JINJA_ROUNDS or each.task_id != "compiled"]:
                _attempt(state, client, supervisor.fileno(), each)
    for name in [name for name in os.environ if name.startswith(TASK_VARIABLES)]:
        del os.environ[name]
    context.running.clear()
    loading.registered.clear()
    outputs.workspace, shell_marks.current, runtime.parsing = None, shell_marks_before, runtime.ParsingContext()


def cache_type_checks() -> None:
    """Have Python remember which built-in types are not a `Mapping`, a `Sequence` and so on.

    It forgets that whenever an import registers a class, and finding it out again visits every subclass.
    """
    for kind in (str, bytes, int, float, bool, NoneType, tuple, list, dict, set):
        for base in (Awaitable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence, os.PathLike):
            # A library's own subclass is asked too, and may refuse.
            with suppress(Exception):
                issubclass(kind, base)


def _attempt(state: ProcessState, client: TaskClient, supervisor: int, operator: BaseOperator) -> None:
    """Run a task as a fork would, from its order to its result."""
    record = InstanceRecord(1, operator.task_id, (0,) * len(operator.enclosing_scopes))
    ref = jobs.DagRef("", operator.dag_id, operator.dag.airflow_version)
    job = jobs.Attempt(1, ref, _RUN, record, 0, None, 0, 0, 0, False, tuple(operator.upstream_task_ids))
    orders: tuple[ToChild, ...] = Pages(), Work(job)
    for order in orders:
        frame(order, data := bytearray())
        send_packet(supervisor, data, 0)
        received = client.receive()
    dispatch.send_result(state, client, dispatch.result_of(state, client, received))
    host.read_packet(supervisor, CHUNK)


def _build(cls: type[DAG]) -> DAG:
    @task
    def give() -> list[int]:
        return [1]

    @task
    def take(value: Any, **context: Any) -> Any:
        return {"value": value}

    def skip(_: object) -> NoReturn:
        raise AirflowSkipException

    defaults = {"retries": 1, "retry_delay": timedelta(1)}
    # Checking this schedule imports croniter.
    with cls(
        "warm_up", schedule="*/5 * * * *", start_date=datetime(2000, 1, 1, tzinfo=UTC), default_args=defaults
    ) as dag:
        take(take.expand(value=give()).operator.task_id)
        templates = ["{{ ds }} {{ ti.task_id }}", "{{ macros.ds_add(ds, 1) | upper }}"]
        compiled = PythonOperator(task_id="compiled", python_callable=lambda *texts: texts, op_args=templates)
        plain = PythonOperator(task_id="plain", python_callable=lambda: None)
        take(give()) >> [compiled] >> plain >> BashOperator(task_id="bash", bash_command="{{ ds }}", pre_execute=skip)
    return dag
