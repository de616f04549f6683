"""The names for sensors, assets, other DAGs and alerts."""

from headrace.compat.tables import Table, offer

_ASSETS = offer("sdk.assets", "Asset AssetAlias AssetAll AssetAny AssetRef BaseAsset Metadata")
_DATASET = offer("compat.old_scheduling", "Dataset")
_DATASETS = _DATASET | offer(
    "sdk.assets", "DatasetAlias=AssetAlias DatasetAll=AssetAll DatasetAny=AssetAny BaseDataset=BaseAsset"
)
_METADATA = offer("sdk.assets", "Metadata")
_ASSET_DECORATOR = offer("sdk.asset_decorator", "asset")
_ASSET_TIMETABLES = offer("sdk.timetables", "AssetOrTimeSchedule AssetTriggeredTimetable")

MODULES: Table = {
    "airflow": _DATASET | offer("sdk.assets", "Asset"),
    "airflow.datasets": _DATASETS,
    "airflow.datasets.metadata": _METADATA,
    "airflow.models.dataset": _DATASET | offer("sdk.asset_events", "DatasetEvent=AssetEvent"),
    "airflow.sdk": _ASSETS | _ASSET_DECORATOR | _ASSET_TIMETABLES,
    "airflow.sdk.definitions.asset": _ASSETS | _DATASET,
    "airflow.sdk.definitions.asset.decorators": _ASSET_DECORATOR,
    "airflow.sdk.definitions.asset.metadata": _METADATA,
    "airflow.sdk.definitions.timetables.assets": _ASSET_TIMETABLES,
    "airflow.sdk.execution_time.comms": offer(
        "sdk.asset_events", "AssetEventResult=AssetEvent AssetEventDagRunReferenceResult=AssetEvent"
    ),
    "airflow.sdk.execution_time.context": offer(
        "sdk.asset_events",
        """TriggeringAssetEventsAccessor=TriggeringEvents InletEventsAccessors=InletEvents
        OutletEventAccessors=OutletEvents OutletEventAccessor=OutletEvent""",
    ),
    "airflow.timetables.assets": _ASSET_TIMETABLES,
    "airflow.timetables.datasets": offer("compat.old_scheduling", "DatasetOrTimeSchedule"),
    "airflow.timetables.simple": offer(
        "sdk.timetables", "AssetTriggeredTimetable DatasetTriggeredTimetable=AssetTriggeredTimetable"
    ),
}
OLD_PATHS: Table = {}

_NO_WATCHERS = (
    'Headrace has no asset watchers; run a deferrable sensor in a DAG with schedule="@continuous", '
    "and give it the asset as an outlet"
)
_NO_PARTITIONS = "Headrace has no asset partitions; put the partition in the event's extra, and read it in the consumer"
_NO_AND_TIME = "Headrace has no such schedule; use a time schedule whose first task is a sensor, or AssetOrTimeSchedule"
_PARTITIONS = """AllowedKeyMapper ChainMapper CronPartitionTimetable DayWindow FanOutMapper FixedKeyMapper HourWindow
    IdentityMapper MinimumCount MonthWindow PartitionMapper PartitionedAssetTimetable PartitionedAtRuntime ProductMapper
    QuarterWindow RollupMapper SegmentWindow StartOfDayMapper StartOfHourMapper StartOfMonthMapper StartOfQuarterMapper
    StartOfWeekMapper StartOfYearMapper WaitForAll WeekWindow Window YearWindow"""
UNSUPPORTED: dict[str, str] = {
    "airflow.sdk.AssetWatcher": _NO_WATCHERS,
    "airflow.sdk.definitions.asset.AssetWatcher": _NO_WATCHERS,
    "airflow.sdk.AssetAndTimeSchedule": _NO_AND_TIME,
    "airflow.timetables.assets.AssetAndTimeSchedule": _NO_AND_TIME,
    **{f"airflow.sdk.{name}": _NO_PARTITIONS for name in _PARTITIONS.split()},
}
