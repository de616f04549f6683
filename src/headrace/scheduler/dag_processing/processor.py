"""Keeps the stored DAGs in step with the files of a folder whose runs follow edits."""

import os
import sys
import time
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from headrace.model import events
from headrace.model.errors import HeadraceError
from headrace.model.jobs import Describe, Described
from headrace.model.sources import Code, source_folder
from headrace.model.spec import DagSpec, LoadError
from headrace.scheduler.core.owner import Owner
from headrace.scheduler.core.system_jobs import SystemJobs
from headrace.scheduler.core.writer import Writer
from headrace.scheduler.dag_processing import discovery, reloading
from headrace.scheduler.dag_processing.catalog import DagCatalog
from headrace.scheduler.dag_processing.discovery import Stamp, stamp_of
from headrace.scheduler.dag_processing.scanning import Listing, Scanner
from headrace.settings import Settings
from headrace.system.cpu_count import usable_cores

#: Loads at once that nobody is waiting for. More would take the processor from tasks, and delay an edit's load.
_MOST_IN_BACKGROUND = usable_cores() + 1
#: An edit of more files than this, such as a checkout, is loaded in the background.
_MOST_URGENT = 16
#: For how many seconds loads are gathered to be stored together, while there are more to begin.
_GATHER_FOR = 0.25
#: Files that DAG factories read. A DAG file that mentions such an ending is loaded again when one changes.
DATA_ENDINGS = (".yaml", ".yml", ".json", ".toml")
#: Seconds between checks of the data that DAG files have named, which may lie outside the folder that is watched.
_POLL_DATA_EVERY = 2.0
#: Seconds between checks of a load that a run waits for. A new version reaches the run at once regardless.
_POLL_LOAD_EVERY = 0.1
#: A file that lacks a module follows these as it would its data, so it loads once the module is installed.
_PACKAGE_FOLDERS = tuple(path for path in sys.path if path.endswith("-packages"))


class _File:
    def __init__(self) -> None:
        self.stamp: Stamp = None
        self.dag_ids: set[str] = set()
        #: The user's modules that it imported, and the data that it named.
        self.helpers: tuple[str, ...] = ()
        self.data_endings: tuple[str, ...] = ()
        #: When its last load began and ended.
        self.loaded = (0.0, 0.0)


class DagProcessor:
    """Loads files when they change, stores what they define, and tells the engine."""

    def __init__(
        self,
        writer: Writer,
        system_jobs: SystemJobs,
        settings: Settings,
        catalog: DagCatalog,
        name: str,
        code: Code | None,
    ) -> None:
        self._writer, self._system_jobs, self._catalog = writer, system_jobs, catalog
        self._name, self._code, self.folder = name, code, settings.dags_folder_of(code)
        self._scanner = Scanner(settings, name, self.folder, self._scanned)
        self._files: dict[str, _File] = {}
        self._entries, self._errors = catalog.entries, catalog.errors
        self._waiting: dict[str, None] = {}
        self._loading: dict[str, int] = {}
        self._loaded: dict[str, Described] = {}
        self._named_data: dict[str, Stamp] = {}
        self._stored_at = time.monotonic()
        for spec in catalog.of_source(name):
            self._files.setdefault(spec.file, _File()).dag_ids.add(spec.dag_id)
        for file in {*catalog.errors_of(name)} - {str(self.folder), source_folder(settings.home, name)}:
            self._files.setdefault(file, _File())

    @property
    def is_loading(self) -> bool:
        """Whether any file is yet to be loaded."""
        return bool(self._waiting or self._loading or self._scanner.is_scanning)

    def start(self) -> None:
        """Start the schedules of the stored DAGs whose files are as they were, and load every file."""
        self._scanner.scan_now()
        for dag in [dag for dag in self._catalog.held.values() if dag.spec.source == self._name]:
            stamp = self._files[dag.spec.file].stamp
            if stamp and stamp[0] < dag.loaded_at * 1e9 and dag.spec.code == self._code:
                self._catalog.release(dag.spec.dag_id)

    def set_code(self, code: Code | None) -> None:
        """Load every file again if the folder has a new environment."""
        if code != self._code:
            self._code = code
            self._load(self._files, at_once=False)

    def load_deleted(self, spec: DagSpec) -> None:
        """Bring back a DAG that was deleted while its file remains."""
        self._files[spec.file].dag_ids.discard(spec.dag_id)
        self._begin(spec.file, is_urgent=True)

    def scan(self, touched: Iterable[str] = ()) -> None:
        """Look for files that are new, changed or gone. `touched` are paths that are known to have changed."""
        assert isinstance(self._writer, Owner)
        self._scanner.scan(self._writer.bridge, touched)

    def _scanned(self, listing: Listing | HeadraceError, touched: set[str]) -> None:
        folder = self.folder
        if isinstance(listing, HeadraceError):
            # Without the rules it is not known which files may be executed, so everything stays as it is.
            self._catalog.set_error(str(folder), LoadError(str(folder), None, str(listing)))
            return
        found = {file: each.stamp for file, each in listing.items()}
        misnamed = [file for file in found if not file.isascii() and discovery.shown(file) != file]
        for file in misnamed:
            del found[file]
        fault = f"{', '.join(map(discovery.shown, misnamed))} cannot be loaded; give it a name in UTF-8"
        self._catalog.set_error(str(folder), LoadError(str(folder), None, fault) if misnamed else None)
        gone = self._files.keys() - found.keys()
        for file in gone:
            self._drop(file)
            del self._files[file]
        edited = [file for file, stamp in found.items() if self._files.setdefault(file, _File()).stamp != stamp]
        for file in edited:
            self._files[file].stamp = found[file]
        changed = {*edited, *gone, *touched}
        modules = {path for path in changed if path.endswith(".py")}
        data = [(os.path.splitext(path)[1], stamp[0] / 1e9) for path in changed - modules if (stamp := stamp_of(path))]
        dependent = [file for file, it in self._files.items() if _depends_on(it, modules, data)]
        self._load(dict.fromkeys([*edited, *dependent]))
        if edited or gone:
            # A file may have failed for want of a module that is new, or for an id that is now free.
            self._load(self._errors.keys() & found.keys() - {*edited, *dependent}, at_once=False)

    def reload(self) -> None:
        """Load every file again, since files may read outside data, unless the last round is still going on."""
        self.scan()
        if not self._waiting:
            self._load((file for file in self._files if file not in self._loading), at_once=False)

    def reload_for_run(self, owner: Owner, dag_id: str, then: reloading.Then) -> None:
        """Load a DAG's file again for a run that waits."""
        if (entry := self._entries.get(dag_id)) and entry.spec.file not in self._loading:
            self._load([entry.spec.file])
        self._answer_once_loaded(owner, dag_id, then)

    def _answer_once_loaded(self, owner: Owner, dag_id: str, then: reloading.Then) -> None:
        self._store_loaded()
        if (entry := self._entries.get(dag_id)) is None:
            then("no file in the DAG folder has its DAG now; put the file back, or mark the run as failed")
        elif entry.spec.file in self._loading:
            owner.later(_POLL_LOAD_EVERY, partial(self._answer_once_loaded, owner, dag_id, then))
        elif error := self._errors.get(entry.spec.file):
            then(reloading.why_not_loaded(error))
        else:
            then((entry.spec, entry.version))

    def _load(self, wanted: Iterable[str], at_once: bool = True) -> None:
        chosen = []
        for file in list(wanted):
            if self._scanner.may_define_dags(file):
                chosen.append(file)
            else:
                self._drop(file)
        if at_once and len(chosen) <= _MOST_URGENT:
            for file in chosen:
                self._begin(file, is_urgent=True)
        else:
            self._waiting |= dict.fromkeys(chosen)
        self._top_up()

    def _top_up(self) -> None:
        while self._waiting and len(self._loading) < _MOST_IN_BACKGROUND:
            self._begin(next(iter(self._waiting)), is_urgent=False)
        if not (self._waiting or self._loading):
            self._store_loaded()

    def _begin(self, file: str, is_urgent: bool) -> None:
        self._cancel_load(file)
        self._files[file].loaded = (time.time(), float("inf"))
        self._loading[file] = self._system_jobs.add(
            partial(Describe, file=file, code=self._code), partial(self._ended, file, is_urgent)
        )

    def _cancel_load(self, file: str) -> None:
        self._waiting.pop(file, None)
        self._loaded.pop(file, None)
        self._system_jobs.cancel(self._loading.pop(file, 0))

    def _ended(self, file: str, is_urgent: bool, result: Described) -> None:
        del self._loading[file]
        it = self._files[file]
        it.loaded = (it.loaded[0], time.time())
        if result.error and result.error.message.startswith(("ModuleNotFoundError", "ImportError")):
            result = replace(result, helpers=(*result.helpers, *_PACKAGE_FOLDERS))
        self._loaded[file] = result
        self._follow_data([path for path in result.helpers if not path.endswith(".py")])
        self._top_up()
        # With nothing left to begin, the loads that remain may be slow ones.
        if is_urgent or not self._waiting or time.monotonic() - self._stored_at >= _GATHER_FOR:
            self._store_loaded()
        if any(
            (stamp := stamp_of(helper)) and it.loaded[0] < stamp[0] / 1e9 < it.loaded[1] for helper in result.helpers
        ):
            self._load([file])

    def _follow_data(self, paths: list[str]) -> None:
        # Any other writer is a command's, which ends with its loads.
        if paths and not self._named_data and isinstance(self._writer, Owner):
            self._writer.later(_POLL_DATA_EVERY, self._poll_data)
        self._named_data |= {path: stamp_of(path) for path in paths if path not in self._named_data}

    def _poll_data(self) -> None:
        self._store_loaded()
        named = {path for it in self._files.values() for path in it.helpers}
        before, self._named_data = self._named_data, {}
        self._follow_data([path for path in before if path in named])
        if changed := {path for path, stamp in self._named_data.items() if stamp != before[path]}:
            self._load(file for file, it in self._files.items() if not changed.isdisjoint(it.helpers))

    def _store_loaded(self) -> None:
        loaded, self._loaded = self._loaded, {}
        if not loaded:
            return
        self._stored_at = time.monotonic()
        self._writer.flush()
        before = set(self._entries)
        for file, result in loaded.items():
            if not result.error:
                self._withdraw(file, self._files[file].dag_ids - {spec.dag_id for spec in result.dags})
        has_withdrawn = len(before) > len(self._entries)
        listeners = {spec.dag_id for file in sorted(loaded) for spec in self._store(file, loaded[file]) if spec.assets}
        if listeners:
            self._writer.read_asset_queues(listeners)
        if has_withdrawn:
            # Another file may have been refused the id that is now free.
            self._load(self._errors.keys() & self._files.keys() - loaded.keys())

    def _store(self, file: str, result: Described) -> list[DagSpec]:
        """Store one load, and give the DAGs that it changed."""
        it, error = self._files[file], result.error
        it.helpers = result.helpers
        for spec in result.dags:
            if (entry := self._entries.get(spec.dag_id)) and entry.spec.file != file:
                error = discovery.duplicate_error(file, result, spec.dag_id, entry.spec.file)
            error = error or self._catalog.takeover_error(file, spec)
        was_broken = file in self._errors
        self._catalog.set_error(file, error)
        if error:
            it.data_endings = DATA_ENDINGS
            return [self._catalog.release(dag_id) for dag_id in it.dag_ids & self._catalog.held.keys()]
        it.data_endings = tuple(ending for ending in DATA_ENDINGS if ending in result.source)
        it.dag_ids = {spec.dag_id for spec in result.dags}
        changed = [spec for spec in result.dags if self._catalog.store(spec, result.source, it.loaded[0])]
        for spec in result.dags if was_broken else ():
            self._writer.handle(events.FileFixed(spec.dag_id))
        return changed

    def _drop(self, file: str) -> None:
        self._cancel_load(file)
        self._withdraw(file, set(self._files[file].dag_ids))
        self._catalog.set_error(file, None)

    def _withdraw(self, file: str, dag_ids: set[str]) -> None:
        for dag_id in dag_ids:
            self._files[file].dag_ids.discard(dag_id)
            self._catalog.withdraw(dag_id)


def _depends_on(file: _File, modules: set[str], data: list[tuple[str, float]]) -> bool:
    # What changed during the file's own load is ignored, or a file that writes its data would load for ever.
    began, ended = file.loaded
    is_fed = any(ending in file.data_endings and not began - 0.01 <= at <= ended for ending, at in data)
    return is_fed or not modules.isdisjoint(file.helpers)
