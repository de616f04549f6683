"""Asset events, and their delivery to the DAGs that are scheduled on them."""

from collections import defaultdict
from collections.abc import Collection

from msgspec import json
from sqlalchemy import Connection, and_, bindparam, delete, func, insert, or_, select, update

from headrace.model.assets import AssetEvent, AssetKey, asset_keys
from headrace.model.spec import DagSpec
from headrace.store.prepared import Prepared
from headrace.store.rows import as_json
from headrace.store.tables import asset_event, delivery, subscription

_EVENT = json.Decoder(AssetEvent)
_SUBSCRIBERS = select(subscription.c.dag_id).where(
    or_(
        and_(
            ~subscription.c.alias,
            or_(subscription.c.name == bindparam("name"), subscription.c.name == ""),
            or_(subscription.c.uri == bindparam("uri"), subscription.c.uri == ""),
        ),
        and_(subscription.c.alias, subscription.c.name.in_(bindparam("aliases", expanding=True))),
    )
)
_UNSUBSCRIBE = Prepared(lambda _: delete(subscription).where(subscription.c.dag_id == bindparam("id")), "id")


def subscribe(connection: Connection, dag_id: str, spec: DagSpec) -> None:
    """Set the assets whose events a DAG hears of."""
    _UNSUBSCRIBE.run(connection, dag_id)
    if spec.assets:
        keys = set(asset_keys(spec.assets))
        rows = [{"dag_id": dag_id, "name": key.name, "uri": key.uri, "alias": key.alias} for key in keys]
        connection.execute(insert(subscription), rows)


def record_event(connection: Connection, event: AssetEvent) -> set[str]:
    """Store an event and queue it for each DAG that hears of it. Gives those DAGs."""
    names = {"name": event.update.asset.name, "uri": event.update.asset.uri}
    connection.execute(insert(asset_event), {"id": event.id, "at": event.at, "body": as_json(event), **names})
    dag_ids = set(connection.scalars(_SUBSCRIBERS, {"aliases": list(event.update.aliases), **names}))
    if dag_ids:
        connection.execute(insert(delivery), [{"dag_id": dag_id, "event": event.id} for dag_id in dag_ids])
    return dag_ids


def consume(connection: Connection, dag_id: str, run: int, events: tuple[int, ...]) -> None:
    """Take events out of a DAG's queue, for a run."""
    mine = (delivery.c.dag_id == dag_id, delivery.c.event == bindparam("taken"))
    connection.execute(update(delivery).where(*mine).values(run=run), [{"taken": event} for event in events])


def queued_events(connection: Connection, dag_ids: Collection[str] | None = None) -> dict[str, list[AssetEvent]]:
    """The events that wait for each of these DAGs, or for any, oldest first."""
    query = select(delivery.c.dag_id, asset_event.c.body).join(asset_event, asset_event.c.id == delivery.c.event)
    query = query.where(delivery.c.run.is_(None)).order_by(asset_event.c.at, asset_event.c.id)
    found = defaultdict(list)
    for dag_id, body in connection.execute(query if dag_ids is None else query.where(delivery.c.dag_id.in_(dag_ids))):
        found[dag_id].append(_EVENT.decode(body))
    return found


def find_events(connection: Connection, run: int | None = None, asset: AssetKey | None = None) -> list[AssetEvent]:
    """The events that a run consumed, or those of one asset or alias, oldest first."""
    query = select(asset_event.c.body).order_by(asset_event.c.at, asset_event.c.id)
    if run is not None:
        query = query.join(delivery, delivery.c.event == asset_event.c.id).where(delivery.c.run == run)
    if asset and not asset.alias:
        query = query.where(asset_event.c.name == asset.name if asset.name else asset_event.c.uri == asset.uri)
    events = map(_EVENT.decode, connection.scalars(query))
    return [event for event in events if asset is None or event.update.matches(asset)]


def latest_updates(connection: Connection) -> dict[AssetKey, float]:
    """When each asset that has had an event last did."""
    query = select(*asset_event.c["name", "uri"], func.max(asset_event.c.at)).group_by(*asset_event.c["name", "uri"])
    return {AssetKey(row[0], row[1]): row[2] for row in connection.execute(query)}
