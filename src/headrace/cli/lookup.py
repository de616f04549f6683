"""Finding what a command names, and showing it as rows."""

import sys
from contextlib import suppress
from typing import Any

from msgspec import json

from headrace.cli import inputs
from headrace.cli.auditing import AuditedClient
from headrace.model.calls import FindRuns
from headrace.model.errors import HeadraceError, NotFoundError
from headrace.model.moments import iso_or_none, parse_moment
from headrace.model.records import InstanceRecord, RunRecord, map_index
from headrace.scheduler.commands.client import Client
from headrace.scheduler.views import health
from headrace.settings import load_settings
from headrace.store import dags, runs


def connect() -> Client:
    """A client of the home."""
    return AuditedClient(load_settings())


def find_dags(client: Client, text: str, as_regex: bool) -> list[dags.StoredDag]:
    """The DAG with this id, or those in the folder in whose id this regular expression is found."""
    if not as_regex:
        return [client.dag(text)]
    wanted = inputs.pattern(text)
    if not (found := [dag for dag in client.folder_dags() if wanted.search(dag.spec.dag_id)]):
        raise NotFoundError(f'no DAG\'s id matches "{text}"')
    return found


def find_run(client: Client, dag_id: str, name: str) -> RunRecord:
    """The run with this id, or else the newest with this logical date."""
    client.dag(dag_id)
    if not runs.get_run(client.connection, dag_id, name):
        with suppress(HeadraceError):
            date = parse_moment(name, client.settings.default_timezone)
            for run in runs.find_runs(client.connection, FindRuns((dag_id,), logical_dates=(date,), limit=1)):
                return run
    return runs.need_run(client.connection, dag_id, name)


def latest_run(client: Client, dag_id: str) -> RunRecord:
    """A DAG's run with the latest date."""
    client.dag(dag_id)
    for run in runs.find_runs(client.connection, FindRuns((dag_id,), limit=1)):
        return run
    raise NotFoundError(f'DAG "{dag_id}" has no runs')


def note(text: str) -> None:
    """Say something beside a command's output."""
    print(f"note: {text}", file=sys.stderr)


def note_obstacles(client: Client, dag_id: str, obeys_pause: bool = True) -> None:
    """Say so if a DAG's runs will not move."""
    if obeys_pause and client.dag(dag_id).paused:
        note(f'DAG "{dag_id}" is paused, so its runs wait; run: headrace dags unpause {dag_id}')
    if not health.is_running(client.settings):
        note("no scheduler is running, so nothing starts yet; run: headrace standalone")


def run_row(run: RunRecord) -> dict[str, Any]:
    """A run, under Airflow's column names."""
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "state": run.state.value,
        "run_type": run.run_type.value,
        "run_after": iso_or_none(run.run_after),
        "logical_date": iso_or_none(run.logical_date),
        "start_date": iso_or_none(run.started_at),
        "end_date": iso_or_none(run.ended_at),
    }


def new_run_row(run: RunRecord) -> dict[str, Any]:
    """A run, with what Airflow shows of one that has just been triggered."""
    interval = {
        "data_interval_start": iso_or_none(run.interval_start),
        "data_interval_end": iso_or_none(run.interval_end),
    }
    return run_row(run) | {"dag_run_id": run.run_id, "conf": json.decode(run.conf), **interval}


def instance_row(run: RunRecord, record: InstanceRecord) -> dict[str, Any]:
    """A task instance. Within nested mappings, `map_index` is a list."""
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "task_id": record.task_id,
        "map_index": list(record.index) if len(record.index) > 1 else map_index(record.index),
        "state": record.state and record.state.value,
        "try_number": record.try_number,
        "start_date": iso_or_none(record.started_at),
        "end_date": iso_or_none(record.ended_at),
    }
