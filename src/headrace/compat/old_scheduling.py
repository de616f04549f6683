"""What Airflow 1.10 and 2 called datasets, and their spellings for sensors and for triggering other DAGs."""

from collections.abc import Callable
from typing import Any

from headrace.sdk.asset_events import AssetEvent, TriggeringEvents
from headrace.sdk.assets import Asset
from headrace.sdk.context import Context
from headrace.sdk.loading import Old, Unsupported
from headrace.sdk.timetables import AssetOrTimeSchedule, Timetable


class _AnyAsset(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Asset) if cls is Dataset else super().__instancecheck__(instance)


class Dataset(Asset, metaclass=_AnyAsset):
    """An asset that is given by its URI."""

    def __init__(self, uri: Any = None, extra: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(uri=uri, extra=extra, **options)


class DatasetOrTimeSchedule(AssetOrTimeSchedule):
    """`AssetOrTimeSchedule`, with Airflow 2's name for the assets."""

    def __init__(self, *, timetable: Timetable, datasets: Any) -> None:
        super().__init__(timetable=timetable, assets=datasets)


ARGUMENTS: dict[type, dict[str, Old | Unsupported]] = {}
CONTEXT_KEYS: dict[str, Callable[[Context], Any]] = {
    "triggering_dataset_events": lambda context: TriggeringEvents(context.ti.run, lambda asset: asset.uri),
}
ATTRIBUTES: dict[type, dict[str, Any]] = {AssetEvent: {"dataset": property(lambda self: self.asset)}}
