"""Tokens, health, metrics and the audit log."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from headrace import __version__
from headrace.model.errors import HeadraceError
from headrace.model.moments import iso
from headrace.model.states import FINISHED, RunState, TaskState
from headrace.scheduler import health
from headrace.store import audit, browsing, pools
from headrace.web import accounts, guard
from headrace.web.api import shapes
from headrace.web.api.inputs import ListedPage
from headrace.web.api.shapes import collection, reply
from headrace.web.site import Site
from headrace.web.visits import AsAdmin, AsViewer, Visit

public, private, both = APIRouter(), APIRouter(), APIRouter()


class Login(BaseModel):
    """A user's name and password."""

    username: str
    password: str


class AuditQuery(ListedPage):
    """Which entries. They come latest first."""

    dag_id: str | None = None
    run_id: str | None = None
    owner: str | None = None
    event: str | None = None


@public.post("/auth/token", status_code=201)
def create_token(request: Request, body: Login) -> Response:
    """Give a token that lasts a day."""
    site: Site = request.app.state.site
    with site.client() as client:
        if not site.doorman.check(client.connection, body.username, body.password, guard.address(request)):
            raise HTTPException(401, "the username or the password is wrong")
    with site.database.writing() as connection:
        return reply({"access_token": accounts.issue(connection, body.username, "api", accounts.DAY, "login")}, 201)


@public.get("/health")
@public.get("/api/v1/health")
@public.get("/api/v2/monitor/health")
def get_health(request: Request) -> Response:
    """Whether the database and the scheduler work. As in Airflow, the status is 200 either way."""
    site: Site = request.app.state.site
    try:
        with site.client() as client:
            browsing.error_times(client.connection)
        database, works = "healthy", _scheduler_works(site)
    except (DBAPIError, HeadraceError):
        database, works = "unhealthy", False
    # A scheduler that has not been heard of for a few seconds counts as stopped, so its heartbeat is about now.
    status, beat = ("healthy", iso(time.time())) if works else ("unhealthy", None)
    parts = {
        name: {"status": status, f"latest_{name}_heartbeat": beat}
        for name in ("scheduler", "triggerer", "dag_processor")
    }
    return reply({"metadatabase": {"status": database}, **parts})


@both.get("/version")
def get_version(visit: AsViewer) -> Response:
    """The version of Airflow whose API this is. `git_version` has Headrace's own."""
    return reply({"version": "2.11.2" if visit.is_v1 else "3.4.1", "git_version": f"headrace {__version__}"})


@both.get("/eventLogs")
def get_event_logs(visit: AsAdmin, query: Annotated[AuditQuery, Query()]) -> Response:
    """Who did what."""
    limit, offset, order = query.paging(visit.is_v1)
    if order not in ([], ["-when"], ["-event_log_id"]):
        raise HTTPException(400, 'this list can only be ordered by "-when"')
    equal = {"dag_id": query.dag_id, "run_id": query.run_id, "username": query.owner, "action": query.event}
    found, total = audit.find_entries(visit.db, limit, offset, **equal)
    names = ("event_log_id", "when", "owner", "event", "dag_id", "run_id", "extra")
    return collection("event_logs", (dict(zip(names, it, strict=True)) | {"when": iso(it.at)} for it in found), total)


@private.get("/metrics", response_class=Response)
def get_metrics(visit: AsViewer) -> Response:
    """Gauges for Prometheus."""
    registry = CollectorRegistry()
    registry.register(_Gauges(visit))
    return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")


class _Gauges(Collector):
    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def collect(self) -> Iterator[Metric]:
        site, db = self._visit.site, self._visit.db
        dags = [each for each in browsing.standings(db) if each.in_folder]
        runs, tasks, used = browsing.run_counts(db), Counter[str](), site.slots_in_use(db)
        for *_, state, count in browsing.under_way(db):
            tasks[state] += count
        rows = [shapes.pool(pool, used[name]) for name, pool in pools.known_pools(db).items()]
        failing = {dag_id: state == "failed" for dag_id, state in browsing.latest_states(db).items() if state}
        yield GaugeMetricFamily("headrace_scheduler_up", "Whether the scheduler works.", _scheduler_works(site))
        yield GaugeMetricFamily("headrace_import_errors", "Files that do not load.", len(browsing.error_times(db)))
        by_label: dict[tuple[str, str, str], dict[str, int]] = {
            ("dags", "DAGs in the folder.", "paused"): {
                str(it).lower(): sum(dag.paused == it for dag in dags) for it in (False, True)
            },
            ("runs", "Stored runs.", "state"): {state: runs[state] for state in RunState},
            ("task_instances", "Unfinished task instances.", "state"): {
                it: tasks[it] for it in TaskState if it not in FINISHED
            },
            ("latest_run_failed", "Whether a DAG's latest run failed.", "dag_id"): dict(failing),
            ("pool_slots", "A pool's size; -1 is no limit.", "pool"): {it["name"]: it["slots"] for it in rows},
            ("pool_occupied_slots", "Slots in use.", "pool"): {it["name"]: it["occupied_slots"] for it in rows},
        }
        for (name, meaning, label), values in by_label.items():
            family = GaugeMetricFamily(f"headrace_{name}", meaning, labels=[label])
            for key, value in values.items():
                family.add_metric([str(key)], value)
            yield family


def _scheduler_works(site: Site) -> bool:
    return health.is_running(site.settings) and not health.fault(site.settings)
