"""Assets, their events, and the conditions on them that start runs."""

from collections.abc import Collection, Iterator
from typing import Literal

from msgspec import Struct


class AssetKey(Struct, frozen=True, tag=True, omit_defaults=True):
    """Names an asset. A reference may give only the name or only the URI; an alias has only a name."""

    name: str = ""
    uri: str = ""
    alias: bool = False

    def __str__(self) -> str:
        return self.name or self.uri


class AssetCondition(Struct, frozen=True, tag=True):
    """All, or any, of several assets or conditions."""

    needs: Literal["all", "any"]
    parts: tuple["AssetKey | AssetCondition", ...]


class AssetUpdate(Struct, frozen=True, omit_defaults=True):
    """Word that an asset has changed."""

    asset: AssetKey
    #: Its metadata, as a JSON object.
    extra: str = "{}"
    #: The aliases through which it was sent.
    aliases: tuple[str, ...] = ()

    def matches(self, key: AssetKey) -> bool:
        """Whether a DAG that is scheduled on `key` hears of this."""
        if key.alias:
            return key.name in self.aliases
        return key.name in ("", self.asset.name) and key.uri in ("", self.asset.uri)


class AssetEvent(Struct, frozen=True):
    """A recorded update, and the task instance that sent it, if one did."""

    id: int
    update: AssetUpdate
    at: float
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1
    #: The data interval of the run that sent it.
    interval: tuple[float, float] | None = None


def asset_keys(condition: AssetKey | AssetCondition) -> Iterator[AssetKey]:
    """Every asset that the condition names."""
    if isinstance(condition, AssetKey):
        yield condition
    else:
        for part in condition.parts:
            yield from asset_keys(part)


def is_met(condition: AssetKey | AssetCondition, updated: Collection[AssetKey]) -> bool:
    """Whether updates to these of its assets satisfy the condition."""
    if isinstance(condition, AssetKey):
        return condition in updated
    return (all if condition.needs == "all" else any)(is_met(part, updated) for part in condition.parts)
