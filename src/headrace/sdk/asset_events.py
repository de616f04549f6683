"""Asset events as a task sees them: those that it sends, those of its inlets, and those that started its run."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from headrace.model import assets as model
from headrace.model.calls import FindAssetEvents, FindRuns, GetXComs
from headrace.model.records import RETURN_KEY, RunRecord, map_index
from headrace.model.states import RunType
from headrace.sdk import runtime, values
from headrace.sdk.assets import Asset, AssetAlias, Metadata, NamedAsset, named_assets, normal_uri
from headrace.sdk.exceptions import AirflowException
from headrace.sdk.instances import DagRun
from headrace.sdk.timezone import coerce_datetime, from_timestamp


class SourceTaskInstance(NamedTuple):
    """The task instance that sent an event."""

    dag_run: DagRun
    dag_id: str
    run_id: str
    task_id: str
    map_index: int

    def xcom_pull(self, task_ids: str | None = None, *, key: str = RETURN_KEY, default: Any = None) -> Any:
        """An XCom of this task instance, or of another task in its run."""
        entries = runtime.current.call(GetXComs(self.dag_run.id, (task_ids or self.task_id,), key))
        mine = (values.load(each.value) for each in entries if map_index(each.index) in (-1, self.map_index))
        return next(mine, default)


class AssetEvent:
    """One update of an asset."""

    def __init__(self, record: model.AssetEvent) -> None:
        update = record.update
        self.record, self.id, self.timestamp = record, record.id, from_timestamp(record.at)
        self.asset = Asset(update.asset.name or None, update.asset.uri or None)
        self.name, self.uri = self.asset.name, self.asset.uri
        self.extra: dict[str, Any] = json.loads(update.extra)
        self.source_aliases = [AssetAlias(name) for name in update.aliases]
        self.source_dag_id, self.source_run_id = record.dag_id, record.run_id
        self.source_task_id, self.source_map_index = record.task_id, record.map_index

    @cached_property
    def source_dag_run(self) -> DagRun | None:
        """The run that sent it, if one did and is still stored."""
        if self.source_dag_id is None or self.source_run_id is None:
            return None
        return next(map(DagRun, runtime.current.call(FindRuns((self.source_dag_id,), (self.source_run_id,)))), None)

    @property
    def source_task_instance(self) -> SourceTaskInstance | None:
        """The task instance that sent it, if one did and is still stored."""
        run = self.source_dag_run
        if run is None or self.source_task_id is None:
            return None
        return SourceTaskInstance(run, run.dag_id, run.run_id, self.source_task_id, self.source_map_index)

    def __repr__(self) -> str:
        return f"<AssetEvent {self.name} at {self.timestamp.isoformat()} {self.extra}>"


def _find(wanted: NamedAsset | str, among: Sequence[NamedAsset]) -> NamedAsset | None:
    """The first of `among` that an asset, a reference, a name or a URI stands for."""
    if isinstance(wanted, str):
        names = (wanted, normal_uri(wanted))
        return next((each for each in among if each.key.name in names or each.key.uri in names), None)
    if wanted.key.alias:
        return wanted if wanted in among else None
    plain = (each for each in among if not each.key.alias)
    return next((each for each in plain if _covers(wanted.key, each.key) or _covers(each.key, wanted.key)), None)


def _covers(reference: model.AssetKey, asset: model.AssetKey) -> bool:
    return model.AssetUpdate(asset).matches(reference)


class TriggeringEvents(Mapping[Any, list[AssetEvent]]):
    """The events that started a run, by asset, oldest first. An asset that has none gives an empty list."""

    def __init__(self, run: RunRecord, key_of: Callable[[Asset], Any] = lambda asset: asset) -> None:
        self._run, self._key_of = run, key_of

    @cached_property
    def events(self) -> list[AssetEvent]:
        """All of them."""
        if self._run.run_type is not RunType.ASSET_TRIGGERED:
            return []
        return [AssetEvent(each) for each in runtime.current.call(FindAssetEvents(self._run.id))]

    def __getitem__(self, wanted: NamedAsset | str) -> list[AssetEvent]:
        return [event for event in self.events if _find(wanted, [event.asset, *event.source_aliases])]

    def __contains__(self, wanted: Any) -> bool:
        return bool(self[wanted])

    def get(self, wanted: NamedAsset | str, default: Any = None) -> Any:
        """The events of an asset, or the default if it has none."""
        return self[wanted] or default

    def __iter__(self) -> Iterator[Any]:
        return iter(dict.fromkeys(self._key_of(event.asset) for event in self.events))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


class EventHistory(list[AssetEvent]):
    """An asset's events, oldest first. The methods narrow it, and can be chained."""

    def after(self, moment: datetime | str) -> "EventHistory":
        """Those from this moment on."""
        first = coerce_datetime(moment)
        return EventHistory(event for event in self if event.timestamp >= first)

    def before(self, moment: datetime | str) -> "EventHistory":
        """Those up to this moment."""
        last = coerce_datetime(moment)
        return EventHistory(event for event in self if event.timestamp <= last)

    def ascending(self, ascending: bool = True) -> "EventHistory":
        """The oldest first, or the newest."""
        return EventHistory(sorted(self, key=lambda event: (event.timestamp, event.id), reverse=not ascending))

    def limit(self, count: int) -> "EventHistory":
        """The first few."""
        return EventHistory(self[:count])


class InletEvents(Mapping[Any, EventHistory]):
    """The past events of each of a task's inlets, by asset, name, URI or position."""

    def __init__(self, inlets: Any) -> None:
        self._inlets = named_assets(inlets)

    def __getitem__(self, wanted: NamedAsset | str | int) -> EventHistory:
        inlet = self._inlets[wanted] if isinstance(wanted, int) else _find(wanted, self._inlets)
        if inlet is None:
            raise KeyError(f"{wanted!r} is not among the task's inlets")
        return EventHistory(map(AssetEvent, runtime.current.call(FindAssetEvents(asset=inlet.key))))

    def __iter__(self) -> Iterator[NamedAsset]:
        return iter(self._inlets)

    def __len__(self) -> int:
        return len(self._inlets)

    def __repr__(self) -> str:
        return f"<InletEvents of {self._inlets}>"


class OutletEvent:
    """What a task will say of one outlet if it succeeds. Set `extra` for an asset; call `add` for an alias."""

    def __init__(self, outlet: NamedAsset | str) -> None:
        self.outlet = outlet
        self.extra: dict[str, Any] = {}
        self.added: list[tuple[NamedAsset, dict[str, Any]]] = []

    def add(self, asset: NamedAsset | str, extra: dict[str, Any] | None = None) -> None:
        """Send an update of this asset through the alias."""
        self.added.append((Asset(asset) if isinstance(asset, str) else asset, extra or {}))


class OutletEvents(Mapping[Any, OutletEvent]):
    """The events that a task will send, by asset, alias, name or URI."""

    def __init__(self, outlets: Callable[[], Any]) -> None:
        #: Asked each time, since an operator may add outlets as it runs.
        self._outlets: Callable[[], list[NamedAsset]] = lambda: named_assets(outlets())
        self._events: dict[NamedAsset | str, OutletEvent] = {}

    def __getitem__(self, wanted: NamedAsset | str) -> OutletEvent:
        outlet = _find(wanted, self._outlets()) or wanted
        return self._events.setdefault(outlet, OutletEvent(outlet))

    def __contains__(self, wanted: Any) -> bool:
        return _find(wanted, self._outlets()) is not None

    def __iter__(self) -> Iterator[NamedAsset]:
        return iter(self._outlets())

    def __len__(self) -> int:
        return len(self._outlets())

    def __repr__(self) -> str:
        return f"<OutletEvents of {self._outlets()}>"

    def take(self, metadata: Metadata) -> None:
        """Note what the task yielded."""
        if metadata.alias is not None:
            self[metadata.alias].add(metadata.asset, metadata.extra)
        if metadata.alias is None or metadata.asset in self:
            self[metadata.asset].extra.update(metadata.extra)

    def updates(self) -> list[model.AssetUpdate]:
        """One for each asset among the outlets, and one for each different thing that was sent through aliases."""
        outlets = self._outlets()
        for stray in self._events.keys() - set(outlets):
            runtime.task_log.warning("%r is not among the task's outlets, so no event is sent for it", stray)
        direct, aliased = [], dict[tuple[model.AssetKey, str], list[str]]()
        for outlet in outlets:
            event = self._events.get(outlet) or OutletEvent(outlet)
            if outlet.key.alias:
                for asset, extra in event.added:
                    aliased.setdefault((asset.key, _as_json(asset, extra)), []).append(outlet.key.name)
            else:
                direct.append(model.AssetUpdate(outlet.key, _as_json(outlet, event.extra)))
        return direct + [model.AssetUpdate(*sent, tuple(sorted(set(names)))) for sent, names in aliased.items()]


def _as_json(asset: NamedAsset, extra: dict[str, Any]) -> str:
    try:
        return json.dumps(dict(extra), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AirflowException(f'the extra for asset "{asset.key}" must be a dict of JSON values: {error}') from None
