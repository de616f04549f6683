"""`headrace assets`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated

import typer
from msgspec import json

from headrace.cli import inputs, lookup
from headrace.cli.output import Format, Output, print_rows
from headrace.model.assets import AssetEvent, AssetKey, AssetUpdate, asset_keys
from headrace.model.calls import TriggerRun
from headrace.model.commands import EmitAssetEvent
from headrace.model.errors import HeadraceError, NotFoundError, nearest
from headrace.model.moments import iso, iso_or_none
from headrace.scheduler.client import Client
from headrace.store import assets

app = typer.Typer(help="List assets and their events, and say that one has changed.", no_args_is_help=True)

Asset = Annotated[str, typer.Argument(metavar="ASSET", help="Its name or URI.")]


class _Assets:
    """Every asset that a DAG names or that has had an event."""

    def __init__(self, client: Client) -> None:
        specs = [dag.spec for dag in client.folder_dags()]
        outlets = [(key, spec.dag_id) for spec in specs for task in spec.tasks for key in task.outlets]
        awaited = [(key, spec.dag_id) for spec in specs if spec.assets for key in asset_keys(spec.assets)]
        self.updated = assets.latest_updates(client.connection)
        named = {key for key, _ in outlets + awaited if not key.alias} | self.updated.keys()
        whole = {key for key in named if key.name and key.uri}
        # A reference gives only a name or only a URI.
        self._meant = {half: key for key in whole for half in (AssetKey(name=key.name), AssetKey(uri=key.uri))}
        self.keys = sorted(named - self._meant.keys(), key=lambda key: (key.name, key.uri))
        self.producers, self.consumers = self._by_asset(outlets), self._by_asset(awaited)

    def find(self, text: str) -> AssetKey:
        """The one asset with this name or URI."""
        found = [key for key in self.keys if text in (key.name, key.uri)]
        if not found:
            names = [name for key in self.keys for name in (key.name, key.uri)]
            raise NotFoundError(f'there is no asset "{text}"{nearest(text, names)}')
        if len(found) > 1:
            choices = ", ".join(key.uri if key.name == text else key.name for key in found)
            raise HeadraceError(f'"{text}" names {len(found)} assets; choose one of: {choices}')
        return found[0]

    def _by_asset(self, pairs: Iterable[tuple[AssetKey, str]]) -> dict[AssetKey, set[str]]:
        found = defaultdict(set)
        for key, dag_id in pairs:
            found[self._meant.get(key, key)].add(dag_id)
        return found


@app.command("list")
def list_assets(output: Output = Format.TABLE) -> None:
    """List assets, with the DAGs that update each and those that it starts."""
    with lookup.connect() as client:
        known = _Assets(client)
    rows = (
        {
            "name": key.name,
            "uri": key.uri,
            "producers": sorted(known.producers[key]),
            "consumers": sorted(known.consumers[key]),
            "last_updated": iso_or_none(known.updated.get(key)),
        }
        for key in known.keys
    )
    print_rows(rows, output, "No assets")


@app.command()
def events(asset: Asset, output: Output = Format.TABLE) -> None:
    """List an asset's events, oldest first."""
    with lookup.connect() as client:
        found = assets.find_events(client.connection, asset=_Assets(client).find(asset))
    print_rows(map(_event_row, found), output, "No events")


@app.command()
def emit(
    asset: Asset,
    extra: Annotated[str | None, typer.Option(metavar="JSON", help="The event's metadata.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Record that an asset has changed, which starts the DAGs that are scheduled on it."""
    with lookup.connect() as client:
        update = AssetUpdate(_Assets(client).find(asset), inputs.conf_json(extra, "--extra"))
        print_rows([_event_row(client.submit(EmitAssetEvent(update)))], output)


@app.command()
def materialize(
    asset: Annotated[str, typer.Option("--name", "--uri", metavar="ASSET", help="Its name or URI.")],
    output: Output = Format.TABLE,
) -> None:
    """Start a run of the DAG that updates an asset."""
    with lookup.connect() as client:
        known = _Assets(client)
        producers = sorted(known.producers[known.find(asset)])
        if len(producers) != 1:
            which = f"{', '.join(producers)} all update" if producers else "no DAG updates"
            raise HeadraceError(f'{which} asset "{asset}"; use: headrace dags trigger')
        print_rows([lookup.new_run_row(client.trigger(TriggerRun(producers[0])))], output)
        lookup.note_obstacles(client, producers[0])


def _event_row(event: AssetEvent) -> dict[str, object]:
    return {
        "id": event.id,
        "name": event.update.asset.name,
        "uri": event.update.asset.uri,
        "timestamp": iso(event.at),
        "extra": json.decode(event.update.extra),
        "source_dag_id": event.dag_id,
        "source_run_id": event.run_id,
        "source_task_id": event.task_id,
    }
