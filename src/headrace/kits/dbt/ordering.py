"""What each task waits for, so that it follows all that its node follows in `dbt build`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from headrace.kits.dbt.manifest import Manifest, reach
from headrace.model.errors import HeadraceError


class _Behind(NamedTuple):
    """The tasks that must have ended before a node can be read, by their places in the order."""

    #: Its own, or for an ephemeral model those that it reads.
    near: set[int]
    #: As bits, those beyond nodes that are not selected. There can be very many, so none that is `implied` is kept.
    far: int
    #: As bits, those that have ended if the others have succeeded.
    implied: int


def ordered(manifest: Manifest, tasks: set[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each of these nodes, with the places of those that it waits for. They have come before it."""
    waits, place = _waits(manifest, tasks), 0
    behind: dict[str, _Behind] = {}
    for key in _in_order(waits, set(waits)):
        near, far, implied = set[int](), 0, 0
        for each in map(behind.__getitem__, waits[key]):
            near |= each.near
            far, implied = far | each.far, implied | each.implied
        far &= ~implied
        if key in tasks:
            yield key, tuple(sorted({*near, *_places(far)}))
            if key in manifest.dispensable:
                behind[key] = _Behind(near | {place}, far, implied)
            else:
                behind[key] = _Behind({place}, 0, implied | far | _bits(near))
            place += 1
        elif key in manifest.ephemeral:
            behind[key] = _Behind(near, far, implied)
        else:
            behind[key] = _Behind(set(), far | _bits(near), implied)


def _bits(places: Iterable[int]) -> int:
    return sum(1 << place for place in places)


def _places(bits: int) -> Iterator[int]:
    while bits:
        yield (place := bits.bit_length() - 1)
        bits ^= 1 << place


def _waits(manifest: Manifest, tasks: set[str]) -> dict[str, list[str]]:
    """What the tasks and their ancestors follow: what each reads, the tests of that, and for a model its unit tests."""
    nodes = manifest.nodes
    waits = {key: list(manifest.parents[key]) for key in reach(manifest.parents, tasks)}
    lineage = _lineage_of(manifest)
    concerned = lineage.bits(waits)
    for key in tasks:
        if nodes[key].resource_type == "test":
            for blocked in lineage.first_after(manifest.parents[key], concerned):
                waits[blocked].append(key)
    unit_tests = defaultdict(list)
    for key in tasks:
        if nodes[key].resource_type == "unit_test":
            unit_tests[manifest.parents[key][0]].append(key)
    for model, tests in unit_tests.items():
        waits |= dict.fromkeys(tests, waits[model]) | {model: tests}
    return waits


class _Lineage:
    """The descendants of each node that is not a test, as bits in the order of building."""

    def __init__(self, manifest: Manifest) -> None:
        self._order = _in_order(manifest.parents, {key for key, node in manifest.nodes.items() if not node.is_test})
        self._below = dict.fromkeys(self._order, 0)
        self._places = {key: place for place, key in enumerate(self._order)}
        for key, place in reversed(self._places.items()):
            for parent in manifest.parents[key]:
                self._below[parent] |= self._below[key] | 1 << place

    def bits(self, keys: Iterable[str]) -> int:
        """Those of these nodes that are not tests."""
        return _bits(self._places[key] for key in keys if key in self._places)

    def first_after(self, keys: list[str], among: int) -> list[str]:
        """The earliest nodes that descend from all of `keys`. A test of those nodes blocks these."""
        left, found = among if keys else 0, []
        for key in keys:
            left &= self._below[key]
        while left:
            first = left & -left
            found.append(key := self._order[first.bit_length() - 1])
            left &= ~(first | self._below[key])
        return found


#: A file that makes many groups plans them all from one manifest.
_lineage_of = lru_cache(1)(_Lineage)


def _in_order(waits: dict[str, list[str]], keys: set[str]) -> list[str]:
    """`keys`, each after what it waits for, in an order that does not depend on the manifest's."""
    unmet, freed = {}, defaultdict(list)
    for key in sorted(keys):
        unmet[key] = len(waits[key])
        for each in waits[key]:
            freed[each].append(key)
    order = [key for key, count in unmet.items() if not count]
    for key in order:
        for each in freed[key]:
            unmet[each] -= 1
            if not unmet[each]:
                order.append(each)
    if len(order) < len(keys):
        caught = ", ".join([key for key, count in unmet.items() if count][:10])
        raise HeadraceError(f"the dbt project has a cycle among {caught}; `dbt compile` shows it")
    return order
