"""The account of one call of `embed`: which text has which vector, and which have none."""

import math
from typing import Any

import numpy

from headrace.kits.ai.results import FLOAT, EmbeddingError, Embeddings, Outcomes, Vector
from headrace.sdk.runtime import task_log

#: How many positions a message names.
_SHOWN = 5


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


class Tally:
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
        #: Words for where the cached vectors are.
        self.origin = ""
        for position, text in enumerate(texts):
            if flaw := _flaw(text):
                self._failures[position] = flaw
            else:
                self.waiting.setdefault(str(text), []).append(position)
        self.hold_to_budget()

    def vetted(self, outcomes: Outcomes) -> Outcomes:
        """The outcomes, with a reason in place of each vector that cannot be right."""
        return {text: self._vetted(each) if isinstance(each, Vector) else each for text, each in outcomes.items()}

    def add(self, outcomes: Outcomes) -> None:
        """Take in outcomes that have been vetted."""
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
        """Whether more texts have failed than may."""
        return len(self._failures) > self._budget

    def result(self, cached: int) -> Embeddings:
        """What the call gives. The log is told of what was set aside or cut."""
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

    def _vetted(self, vector: Vector) -> Vector | str:
        numbers = numpy.frombuffer(vector.data, FLOAT)
        # Some servers stand in for a failure with zeros or NaN.
        if not (numbers.any() and numpy.isfinite(numbers).all()):
            return "the model's vector for it is empty, all zeros or not finite"
        if self._matrix is None:
            self._matrix = numpy.empty((self._count, len(numbers)), FLOAT)
        if len(numbers) != self._matrix.shape[1]:
            raise EmbeddingError(
                f"some vectors have {self._matrix.shape[1]} numbers and some {len(numbers)}; "
                f"if the model behind this name has changed, delete {self.origin}"
            )
        return vector

    def _place(self, vector: Vector, positions: list[int]) -> None:
        self._matrix[positions] = numpy.frombuffer(vector.data, FLOAT)
        self.embedded += len(positions)
        if vector.truncated:
            self._truncated += positions

    def hold_to_budget(self) -> None:
        """Raise if it is over its budget."""
        if self.is_over_budget:
            raise EmbeddingError(
                f"at least {len(self._failures)} of {self._count} texts cannot be embedded, and max_failures allows "
                f"{self._budget}; mend them, or raise it to set them aside. {self._first_failures()}"
            )

    def _first_failures(self) -> str:
        return "; ".join(f"texts[{at}]: {self._failures[at]}" for at in sorted(self._failures)[:_SHOWN])
