"""Recording what asset watchers see."""

import time

from headrace.model.assets import AssetEvent
from headrace.model.calls import RecordSighting
from headrace.model.changes import WatchStateSet
from headrace.scheduler.keeper import Keeper
from headrace.store import assets


def record(keeper: Keeper, call: RecordSighting) -> None:
    """Add an event, and what the watcher remembers of it, to one commit. What is remembered already is a repeat."""
    if call.remember:
        key, value = call.remember
        keeper.flush()
        if assets.watch_state_of(keeper.desk.connection, call.asset, key).get(key) == value:
            return
        keeper.change(WatchStateSet(call.asset, key, value))
    if call.update:
        keeper.change(AssetEvent(next(keeper.ids), call.update, time.time()))
