"""Carries out one job of any kind, inside its own process."""

import time
from functools import partial
from typing import assert_never

from headrace.model import jobs
from headrace.model.errors import HeadraceError
from headrace.model.load_report import StartCost
from headrace.model.outcomes import Postponed, Report
from headrace.sdk import DAG
from headrace.sdk.core import runtime
from headrace.sdk.definitions.executor_config import mutate_pod
from headrace.sdk.exceptions import AirflowTaskTerminated, AirflowTaskTimeout
from headrace.sdk.task_runtime import failures
from headrace.system import process_usage
from headrace.worker import process_tree
from headrace.worker.forkserver import prefault
from headrace.worker.messages import (
    Done,
    Hints,
    Refused,
    Stale,
    Work,
    failure_of,
)
from headrace.worker.runner import attempt, kept_load, loader, preloaded_description, system_jobs
from headrace.worker.runner.client import TaskClient
from headrace.worker.runner.state import ProcessState


def result_of(state: ProcessState, client: TaskClient, work: Work) -> jobs.Result:
    """Do the job. Only `OutOfDate` is raised; any other error becomes the result."""
    try:
        return _perform(state, client, work)
    except kept_load.OutOfDate:
        raise
    except loader.FileFault as fault:
        if fault.__cause__:
            failures.print_traceback(fault.__cause__)
        is_attempt = isinstance(work.job, jobs.Attempt)
        return Report(Postponed(str(fault), True)) if is_attempt else jobs.JobFailed(str(fault), is_file_fault=True)
    except BaseException as error:
        failures.print_traceback(error)
        return failure_of(work.job, str(error) if isinstance(error, HeadraceError) else failures.reason_for(error))


def send_result(state: ProcessState, client: TaskClient, result: jobs.Result | Refused | Stale | None) -> bool:
    """Send the result with what was measured, and say whether processes that the job started are still alive."""
    has_descendants = process_tree.has_children()
    used = process_usage.own_counters(), state.shared_memory
    pages = prefault.used_pages(state.mappings) if state.mappings and isinstance(result, Report) else None
    try:
        client.send(Done(result, kept_load.measurements(state), has_descendants, used, pages))
    except HeadraceError as error:
        client.send(Done(failure_of(state.job, str(error)) if state.job else None, has_descendants=has_descendants))
    return has_descendants


def _perform(state: ProcessState, client: TaskClient, work: Work) -> jobs.Result:
    job = work.job
    assert not isinstance(job, jobs.AwaitTrigger)
    if isinstance(job, jobs.Describe):
        return _describe(state, client, job, work.hints)
    if isinstance(job, jobs.Attempt):
        return attempt.run(state, client, job, _find_dag(state, client, work, job.dag, job.instance.task_id))
    if isinstance(job, jobs.DigestTasks):
        from headrace.worker.runner.task_digests import digest_tasks

        return digest_tasks(state.settings, job)
    if isinstance(job, jobs.MutatePod):
        return jobs.PodMutated(mutate_pod(job.pod))
    if job.dag is None:
        assert isinstance(job, jobs.Notify)
        return system_jobs.notify(job, None)
    dag = _find_dag(state, client, work, job.dag)
    match job:
        case jobs.MeasureStart():
            return StartCost(state.load_seconds, "none")
        case jobs.Measure():
            return system_jobs.measure(job, dag)
        case jobs.Place():
            return system_jobs.place(job, dag)
        case jobs.AskTimetable():
            return system_jobs.ask_timetable(job, dag)
        case jobs.AskMappers():
            return system_jobs.ask_mappers(job, dag)
        case jobs.Notify():
            return system_jobs.notify(job, dag)
        case _:
            assert_never(job)


def _describe(state: ProcessState, client: TaskClient, job: jobs.Describe, hints: Hints) -> jobs.Described:
    if hints.asks_for_libraries:
        preloaded_description.ask_for_first_libraries(state, job.file)
    elif hints.common:
        preloaded_description.ask_for_libraries(job.file, hints.common)
    state.yaml.known, began = {}, time.perf_counter()
    kept_load.check(state, client)
    load = partial(system_jobs.describe, client, job)
    described = preloaded_description.describe(state, load) if state.preloaded else load()
    state.load_seconds = time.perf_counter() - began
    return described


def _find_dag(state: ProcessState, client: TaskClient, work: Work, ref: jobs.DagRef, task_id: str | None = None) -> DAG:
    runtime.parsing = runtime.ParsingContext(ref.dag_id, task_id)
    try:
        loaded = kept_load.load(state, client, ref.file, work.hints)
    except (AirflowTaskTerminated, AirflowTaskTimeout, kept_load.OutOfDate):
        raise
    except BaseException as error:
        raise loader.FileFault(f"its file did not load: {loader.load_error(ref.file, error)}") from error
    if (dag := loaded.find(ref.dag_id)) is None:
        raise loader.FileFault(f'{ref.file} no longer has the DAG "{ref.dag_id}"')
    if ref.checksum and ref.checksum != loaded.checksum and isinstance(work.job, jobs.Attempt | jobs.Measure):
        raise loader.FileFault(f"{ref.file} has been edited, and the run has yet to take the new version")
    dag.airflow_version = ref.airflow_version
    return dag
