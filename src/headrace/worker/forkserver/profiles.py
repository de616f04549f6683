"""What the supervisor learns about each DAG file from its jobs: what it imports, and what its load costs."""

import sys
from collections.abc import Iterable, Iterator

from headrace.model.load_report import SlowLine, StartCost
from headrace.worker.messages import Compiled, Hints, Import, Imported, Refused, Trace

#: Libraries get a fork server once a file's jobs have imported this many modules themselves, at about 1 ms each.
FEWEST_MODULES = 8
#: A load is traced once a file's jobs have spent this many seconds on loading. Keeping a small one takes as long.
_LEAST_SPENT = 0.05
#: How often a file may change the variables that it sets before imports made with any set are no longer preloaded.
_MOST_MISMATCHES = 2
#: Of parsed YAML for one file, in bytes.
_MOST_DOCUMENTS = 8 << 20


class FileProfile:
    """One file."""

    def __init__(self, version: object = None) -> None:
        #: Identifies the code that this was learnt from.
        self.version = version
        self.compiled: Compiled | None = None
        self.documents: dict[bytes, bytes] = {}
        #: What its fork server is to import.
        self.libraries: tuple[Import, ...] = ()
        #: The libraries that it imports and that cannot be preloaded, each with the reason.
        self.not_preloaded: dict[str, str] = {}
        #: What stopped the last trace of its load.
        self.slow_line: SlowLine | None = None
        #: What its last job's load took.
        self.load_seconds = 0.0
        #: For each of its DAGs, the causes of the start cost that the owner was last told.
        self.reported: dict[str, object] = {}
        #: Whether a kept load has been tried and is not to be had.
        self.is_settled = False
        #: Seconds spent on loading since its last kept load, and how many repay the next.
        self.spent, self.threshold = 0.0, _LEAST_SPENT
        self._at_load: dict[str, Import] = {}
        self._in_task: dict[str, Import] = {}
        self._variables: tuple[bytes, ...] = ()
        self._missed = self._mismatches = 0

    @property
    def repays_tracing(self) -> bool:
        """Whether to try to keep its load now."""
        return not self.is_settled and self.spent >= self.threshold

    def hints(self, is_loaded: bool = False) -> Hints:
        """What its jobs are sent. With `is_loaded`, the job's process has no file to execute."""
        return Hints(None, {}, self._variables) if is_loaded else Hints(self.compiled, self.documents, self._variables)

    def start_cost(self, held: Iterable[Import], kept: Trace | None) -> StartCost:
        """Its last job's start, given what that job's fork server had done for it."""
        packages = {package_of(each.name) for each in held} - sys.stdlib_module_names - {"headrace"}
        return StartCost(
            self.load_seconds,
            "none" if kept is None else "all" if kept.keeps_all else "part",
            tuple(sorted(packages)),
            self.not_preloaded,
            self.slow_line,
            kept.max_age if kept else None,
        )

    def add_documents(self, documents: dict[bytes, bytes]) -> None:
        """Keep YAML that a load has parsed."""
        for wanted in (self.documents | documents, documents):
            if sum(map(len, wanted.values())) <= _MOST_DOCUMENTS:
                self.documents = wanted
                return

    def add_imports(self, imported: Imported, refused: dict[str, Refused]) -> None:
        """A job has made these imports itself."""
        self._variables = imported.variables
        for known, found in ((self._at_load, imported.at_load), (self._in_task, imported.in_task)):
            known |= {each.name: each for each in found if self._mismatches < _MOST_MISMATCHES or not each.environment}
        self._missed += imported.modules
        if self._missed >= FEWEST_MODULES:
            self.choose_libraries(refused)

    def choose_libraries(self, refused: dict[str, Refused]) -> None:
        """Preload all that it is known to import, apart from what has been refused."""
        self._missed, self.not_preloaded = 0, {}
        wanted = (*self._at_load.values(), *self._in_task.values())
        chosen: dict[str, Import] = {}
        for each in allowed(wanted, refused, self.not_preloaded):
            chosen.setdefault(each.name, each)
        if set(chosen.values()) != set(self.libraries):
            self.libraries, self.is_settled = tuple(chosen.values()), False

    def start_again(self) -> None:
        """The file has been described again, unchanged. What it reads may have changed what it imports and does."""
        self._at_load, self.documents, self.is_settled = {}, {}, False
        self._missed = FEWEST_MODULES * bool(self.libraries)

    def forget_imports(self) -> None:
        """The file has set other variables than those that its libraries were imported with."""
        self._at_load, self._in_task, self.libraries = {}, {}, ()
        self._mismatches += 1


def allowed(wanted: Iterable[Import], refused: dict[str, Refused], reasons: dict[str, str]) -> Iterator[Import]:
    """These imports, with what a refused one depends on in its place. Each refusal is added to `reasons`."""
    for each in wanted:
        found = next((it for name, it in refused.items() if f"{each.name}.".startswith(f"{name}.")), None)
        if found is None:
            yield each
        elif found.name not in reasons:
            reasons[found.name] = found.reason
            yield from allowed((Import(it.name, each.environment) for it in found.dependencies), refused, reasons)


def package_of(module: str) -> str:
    """The package that a module is installed with. In a namespace such as `google.cloud` that has several parts."""
    parts = module.split(".")
    return ".".join(parts[: {"airflow": 3, "google": 3, "azure": 2}.get(parts[0], 1)])
