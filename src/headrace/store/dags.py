"""DAGs and their versions."""

import hashlib

from msgspec import Struct, json
from msgspec.structs import replace
from sqlalchemy import Connection, and_, insert, select, update

from headrace.model.errors import NotFoundError, nearest
from headrace.model.schedules import Tick
from headrace.model.spec import DagSpec
from headrace.store.rows import as_json
from headrace.store.tables import dag, dag_version

_SPEC = json.Decoder(DagSpec)
_TICK = json.Decoder(Tick)


class StoredDag(Struct, frozen=True):
    """A DAG at its current version."""

    spec: DagSpec
    version: str
    in_folder: bool
    paused: bool
    loaded_at: float
    last_tick: Tick | None
    next_tick: Tick | None


def version_of(spec: DagSpec, source: str) -> str:
    """A digest of a DAG and its file. The start date is left out, since many files compute it from the clock."""
    timeless = replace(spec, window=replace(spec.window, earliest=None))
    return hashlib.sha256(json.encode([timeless, source], order="sorted")).hexdigest()[:16]


def save_version(connection: Connection, spec: DagSpec, source: str, now: float) -> str:
    """Store a version unless it is there, and make the DAG known. One in the DAG folder keeps the folder's version."""
    version, dag_id = version_of(spec, source), spec.dag_id
    same = (dag_version.c.dag_id == dag_id, dag_version.c.version == version)
    if connection.scalar(select(dag_version.c.version).where(*same)) is None:
        row = {"dag_id": dag_id, "version": version, "created_at": now, "spec": as_json(spec), "source": source}
        connection.execute(insert(dag_version), row)
    current = {"version": version, "file": spec.file, "loaded_at": now}
    in_folder = connection.scalar(select(dag.c.in_folder).where(dag.c.dag_id == dag_id))
    if in_folder is None:
        paused = spec.paused_at_first is not False
        connection.execute(insert(dag), {"dag_id": dag_id, "in_folder": False, "paused": paused, **current})
    elif not in_folder:
        connection.execute(update(dag).where(dag.c.dag_id == dag_id).values(current))
    return version


def get_spec(connection: Connection, dag_id: str, version: str) -> DagSpec:
    """One version of a DAG."""
    query = select(dag_version.c.spec).where(dag_version.c.dag_id == dag_id, dag_version.c.version == version)
    return _SPEC.decode(connection.execute(query).scalar_one())


def find_dags(connection: Connection, dag_id: str | None = None) -> list[StoredDag]:
    """Every DAG, or the one of this id, in order of id."""
    current = and_(dag_version.c.dag_id == dag.c.dag_id, dag_version.c.version == dag.c.version)
    columns = dag.c["version", "in_folder", "paused", "loaded_at", "last_tick", "next_tick"]
    query = select(dag_version.c.spec, *columns).join(dag_version, current).order_by(dag.c.dag_id)
    rows = connection.execute(query if dag_id is None else query.where(dag.c.dag_id == dag_id))
    return [
        StoredDag(_SPEC.decode(spec), version, in_folder, paused, at, _tick(last), _tick(following))
        for spec, version, in_folder, paused, at, last, following in rows
    ]


def get_dag(connection: Connection, dag_id: str) -> StoredDag:
    """The DAG of this id, or an error with the nearest id."""
    for found in find_dags(connection, dag_id):
        return found
    raise NotFoundError(f'there is no DAG "{dag_id}"{nearest(dag_id, connection.scalars(select(dag.c.dag_id)))}')


def _tick(text: str | None) -> Tick | None:
    return None if text is None else _TICK.decode(text)
