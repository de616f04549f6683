"""`embed`: what is the same for every model, namely the cache, the order and the error budget."""

import math
import threading
import time
from collections.abc import Iterable, Mapping, Set
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal

from headrace.kits.ai.extra import needs_extra
from headrace.kits.ai.results import FLOAT, EmbeddingError, Embeddings, Model, Outcomes, Vector
from headrace.sdk.runtime import task_log

if TYPE_CHECKING:
    from headrace.kits.ai.cache import Cache

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
#: How many positions a message names.
_SHOWN = 5
_SECONDS_BETWEEN_REPORTS = 10


def embed(
    texts: Iterable[str],
    model: str | None = None,
    conn_id: str | None = None,
    batch_size: int = 100,
    *,
    max_failures: float = 0,
    cache: bool | str = True,
    dimensions: int | None = None,
    truncate: bool = True,
    pooling: Literal["mean", "cls"] | None = None,
    max_tokens: int | None = None,
) -> Embeddings:
    """One vector for each text, in order, from the service of the `openai` Connection, or else from a local model.

        vectors = embed(frame["text"], model="text-embedding-3-small", conn_id="openai_default")

    `max_failures` is how many texts may be set aside, or below 1, what share of them. `cache` is True for a file in
    the home, the id of a `postgres` Connection for a cache that machines share, or False. `dimensions` is for a
    service. `truncate`, `pooling` and `max_tokens` are for a local model.
    """
    given = _as_list(texts)
    if type(batch_size) is not int or batch_size < 1:
        raise EmbeddingError(f"batch_size must be a whole number from 1 up, not {batch_size!r}")
    tally = _Tally(given, max_failures, truncate)
    source: Model
    with needs_extra():
        from headrace.kits.ai.cache import Cache

        if conn_id is None:
            from headrace.kits.ai.local import LocalModel

            _refuse("a local model", dimensions=dimensions)
            model = str(model or DEFAULT_MODEL)
            source = LocalModel(model, batch_size, pooling, max_tokens)
        else:
            from headrace.kits.ai.service import Service

            _refuse("a service", pooling=pooling, max_tokens=max_tokens)
            if not model:
                raise EmbeddingError(f'name the model that connection "{conn_id}" should use, with model=')
            source = Service(conn_id, model, batch_size, dimensions)
    with closing(Cache(cache, model, source.identity)) as store:
        return _fill(tally, source, store)


def _as_list(texts: Any) -> list[Any]:
    if isinstance(texts, str | bytes | Mapping | Set) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
        raise EmbeddingError(f"texts must be a list or one column of texts, not a {type(texts).__name__}")
    return list(texts.to_pylist() if hasattr(texts, "to_pylist") else texts)


def _refuse(kind: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise EmbeddingError(f"{name}= has no meaning for {kind}; leave it out")


def _fill(tally: "_Tally", source: Model, store: "Cache") -> Embeddings:
    tally.origin = store.description
    for found in store.find(list(tally.waiting)):
        tally.add(found)
    tally.hold_to_budget()
    cached, wanted = tally.embedded, len(tally.waiting)
    task_log.info("Embedding %d new texts; %d are in the cache", wanted, cached)
    reported, stop = time.monotonic(), threading.Event()
    try:
        for outcomes in source.embed(list(tally.waiting), stop):
            tally.add(store.keep(outcomes))
            if tally.is_over_budget:
                stop.set()
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                task_log.info("Embedded %d of %d", wanted - len(tally.waiting), wanted)
                reported = time.monotonic()
    finally:
        stop.set()
    tally.hold_to_budget()
    return tally.result(cached)


def _flaw(text: object) -> str | None:
    """Why no model is asked about this."""
    if not isinstance(text, str):
        return f"it is a {type(text).__name__}, not text"
    if not text.strip():
        return "it is empty"
    try:
        text.encode()
    except UnicodeEncodeError:
        return "it holds half of a surrogate pair, which is not Unicode"
    return None


class _Tally:
    """Puts outcomes at their texts' positions, and counts the failures against the budget."""

    def __init__(self, texts: list[Any], max_failures: float, truncate: bool) -> None:
        if (
            not isinstance(max_failures, int | float)
            or max_failures < 0
            or (max_failures >= 1 and type(max_failures) is not int)
        ):
            raise EmbeddingError(f"max_failures must be a count of texts or a share below 1, not {max_failures!r}")
        self._count, self._truncate = len(texts), truncate
        self._budget = math.floor(round(max_failures * len(texts), 6)) if max_failures < 1 else max_failures
        self._matrix: Any = None
        self._failures: dict[int, str] = {}
        self._truncated: list[int] = []
        #: The positions of each distinct text that has no outcome yet.
        self.waiting: dict[str, list[int]] = {}
        self.embedded = 0
        self.origin = ""
        for position, text in enumerate(texts):
            if flaw := _flaw(text):
                self._failures[position] = flaw
            else:
                self.waiting.setdefault(str(text), []).append(position)
        self.hold_to_budget()

    def add(self, outcomes: Outcomes) -> None:
        for text, outcome in outcomes.items():
            positions = self.waiting.pop(text)
            if isinstance(outcome, str):
                self._failures |= dict.fromkeys(positions, outcome)
            elif outcome.truncated and not self._truncate:
                self._failures |= dict.fromkeys(positions, "it is longer than the model reads, and truncate is False")
            else:
                self._place(outcome, positions)

    @property
    def is_over_budget(self) -> bool:
        return len(self._failures) > self._budget

    def result(self, cached: int) -> Embeddings:
        import numpy

        failures, truncated = dict(sorted(self._failures.items())), sorted(self._truncated)
        if failures:
            task_log.warning("Set aside %d of %d texts. %s", len(failures), self._count, self._first_failures())
        if truncated:
            task_log.warning(
                "Cut %d of %d texts to the length that the model reads. The first are at positions %s",
                *(len(truncated), self._count, truncated[:_SHOWN]),
            )
        matrix = numpy.empty((self._count, 0), FLOAT) if self._matrix is None else self._matrix
        return Embeddings(numpy.delete(matrix, list(failures), 0) if failures else matrix, failures, truncated, cached)

    def _place(self, vector: Vector, positions: list[int]) -> None:
        import numpy

        numbers = numpy.frombuffer(vector.data, FLOAT)
        if self._matrix is None:
            self._matrix = numpy.empty((self._count, len(numbers)), FLOAT)
        if len(numbers) != self._matrix.shape[1]:
            raise EmbeddingError(
                f"some vectors have {self._matrix.shape[1]} numbers and some {len(numbers)}, so the model behind this "
                f"name has changed; give it a new name, or delete {self.origin}"
            )
        self._matrix[positions] = numbers
        self.embedded += len(positions)
        if vector.truncated:
            self._truncated += positions

    def hold_to_budget(self) -> None:
        if self.is_over_budget:
            raise EmbeddingError(
                f"at least {len(self._failures)} of {self._count} texts cannot be embedded, and max_failures allows "
                f"{self._budget}; mend them, or raise it to set them aside. {self._first_failures()}"
            )

    def _first_failures(self) -> str:
        return "; ".join(f"texts[{at}]: {self._failures[at]}" for at in sorted(self._failures)[:_SHOWN])
