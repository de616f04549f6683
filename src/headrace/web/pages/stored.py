"""Workers, pools, Variables and Connections."""

from fastapi import APIRouter
from starlette.responses import Response

from headrace.model.errors import HeadraceError
from headrace.model.records import ConnectionRecord, PoolRecord, Rate
from headrace.store import pools
from headrace.web import actions, masking, workforce
from headrace.web.api import shapes
from headrace.web.pages import fields
from headrace.web.pages.live import watching
from headrace.web.rendering import go_to, page
from headrace.web.visits import AsOp, AsViewer

router = APIRouter()
_ROWS = 100
_CONNECTION_TEXTS = ("conn_type", "description", "host", "login", "password", "schema", "extra")


@router.get("/workers")
def list_workers(visit: AsViewer, number: fields.PageNumber = 1) -> Response:
    """The schedulers, the workers and their queues, and what they are running."""
    live, force = watching(visit, work=True), workforce.survey(visit.site, visit.db)
    return page(
        visit.request,
        "workers.html",
        force=force,
        attempts=fields.part(force.attempts, number, _ROWS),
        paging=(number, _ROWS, len(force.attempts)),
        parallelism=visit.site.settings.parallelism,
        **live,
    )


@router.get("/pools")
def list_pools(visit: AsViewer, edit: str = "") -> Response:
    """Each pool's use."""
    live, used, known = watching(visit, work=True), visit.site.slots_in_use(visit.db), pools.known_pools(visit.db)
    return page(
        visit.request,
        "pools.html",
        pools=[shapes.pool(pool, used[name]) for name, pool in known.items()],
        unknown=sorted(used.keys() - known.keys()),
        edited=known.get(edit),
        **live,
    )


@router.post("/pools")
def set_pool(visit: AsOp) -> Response:
    """Make or change a pool."""
    name, description, deferred = (fields.text(visit.request, it) for it in ("name", "description", "include_deferred"))
    if (slots := fields.number(visit.request, "slots", -1)) is None:
        raise HeadraceError("a pool needs a number of slots; -1 means no limit")
    rate = fields.text(visit.request, "rate")
    actions.set_pool(visit, PoolRecord(name, slots, description, bool(deferred), Rate.parse(rate) if rate else None))
    return go_to("/pools")


@router.post("/pools/delete")
def delete_pool(visit: AsOp) -> Response:
    """Delete a pool."""
    actions.delete_pool(visit, fields.text(visit.request, "name"))
    return go_to("/pools")


@router.get("/variables")
def list_variables(visit: AsOp, edit: str = "", q: str = "", number: fields.PageNumber = 1) -> Response:
    """The Variables whose key holds some text."""
    vault = visit.site.vault
    found = [it for it in vault.variables(visit.db) if q.casefold() in it[0].casefold()]
    shown, edited = (
        [(key, masking.shown_variable(key, value), description) for key, value, description in rows]
        for rows in (fields.part(found, number, _ROWS), vault.variables(visit.db, edit))
    )
    paging = (number, _ROWS, len(found))
    return page(visit.request, "variables.html", variables=shown, edited=edited, paging=paging, q=q)


@router.post("/variables")
def set_variable(visit: AsOp) -> Response:
    """Make or change a Variable."""
    key, value, description = (fields.text(visit.request, name) for name in ("name", "value", "description"))
    old = visit.site.vault.get_variable(visit.db, key)
    actions.set_variable(visit, key, masking.edited_variable(key, value, old), description)
    return go_to("/variables")


@router.post("/variables/delete")
def delete_variable(visit: AsOp) -> Response:
    """Delete a Variable."""
    actions.delete_variable(visit, fields.text(visit.request, "name"))
    return go_to("/variables")


@router.get("/connections")
def list_connections(visit: AsOp, edit: str = "", q: str = "", number: fields.PageNumber = 1) -> Response:
    """The stored Connections whose id holds some text."""
    vault = visit.site.vault
    found = [it for it in vault.connections(visit.db) if q.casefold() in it.conn_id.casefold()]
    return page(
        visit.request,
        "connections.html",
        connections=map(masking.shown_connection, fields.part(found, number, _ROWS)),
        edited=next(map(masking.shown_connection, vault.connections(visit.db, edit)), None),
        paging=(number, _ROWS, len(found)),
        q=q,
    )


@router.post("/connections")
def set_connection(visit: AsOp) -> Response:
    """Make or change a Connection."""
    request, conn_id = visit.request, fields.text(visit.request, "name")
    old = next(iter(visit.site.vault.connections(visit.db, conn_id)), ConnectionRecord(conn_id))
    given = {name: fields.text(request, name) or None for name in _CONNECTION_TEXTS}
    actions.set_connection(
        visit, masking.edited_connection(old, {**given, "port": fields.number(request, "port", 0, 65535)})
    )
    return go_to("/connections")


@router.post("/connections/delete")
def delete_connection(visit: AsOp) -> Response:
    """Delete a Connection."""
    actions.delete_connection(visit, fields.text(visit.request, "name"))
    return go_to("/connections")
