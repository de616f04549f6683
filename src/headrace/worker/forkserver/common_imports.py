"""Learns which large libraries DAG files have in common, so that not every file's description imports them again."""

from collections.abc import Collection, Iterable

from headrace.worker.forkserver.entry import Entry
from headrace.worker.forkserver.profiles import package_of
from headrace.worker.messages import Import, LedTo, Refused

#: Libraries are added to a fork server once other files have imported this many of their modules, counted for each.
_REPAYING_MODULES = 400


class CommonImports:
    """A library is expected of a file that imports a module which led another file to it."""

    def __init__(self) -> None:
        #: The libraries that could not be held with the others. A file's own fork server may still hold one.
        self.refused: dict[str, Refused] = {}
        #: See `Serving.extensions`.
        self.extensions: set[str] = set()
        #: The names of libraries, by the module that a file imports.
        self._led_to: dict[str, dict[str, None]] = {}
        #: The packages of those modules. Another module of one most likely needs some of the same libraries.
        self._packages: set[str] = set()
        #: Each library as it was last imported, and its number of modules when it was first.
        self._latest: dict[str, Import] = {}
        self._sizes: dict[str, int] = {}
        #: The same for each file, since files may set different variables first.
        self._latest_of: dict[tuple[str, str], Import] = {}
        self._needed_by: dict[Import, set[str]] = {}

    @property
    def modules(self) -> tuple[str, ...]:
        """Those that lead to a large library, and their packages."""
        return (*self._led_to, *self._packages)

    def learn(self, file: str, found: Iterable[LedTo]) -> None:
        """A file has been described, and has imported these itself."""
        for each in found:
            self._led_to.setdefault(each.module, {})[each.library.name] = None
            if (package := package_of(each.module)) != each.module:
                self._packages.add(package)
            self._sizes.setdefault(each.library.name, each.size)
            self._latest[each.library.name] = self._latest_of[file, each.library.name] = each.library
            self._needed_by.setdefault(each.library, set()).add(file)

    def note_misfit(self, file: str, modules: Iterable[str]) -> None:
        """What was `expected` of a file did not fit it. The variables of that guess are not tried on further files."""
        for each in self.expected(file, modules):
            self._latest_of.pop((file, each.name), None)
            if self._latest[each.name] == each:
                self._latest[each.name] = Import(each.name)

    def expected(self, file: str, modules: Iterable[str]) -> list[Import]:
        """The libraries of a file that imports these modules, in the file's order."""
        names = dict.fromkeys(name for module in modules for name in self._led_to.get(module, ()))
        return [self._latest_of.get((file, name), self._latest[name]) for name in names]

    def choose(
        self, file: str, modules: Iterable[str], wanted: list[Import], entries: Iterable[Entry]
    ) -> tuple[Entry | None, tuple[Import, ...]]:
        """The common fork server for a file that wants these libraries, and those of a larger one to wait for, if any.

        Each is a fork of the one before with more libraries, so a library is imported once for all files. The
        smallest that holds the most is the quickest to fork, but a package's other modules may need anything.
        """
        own = self._own(wanted)
        common = [it for it in entries if it.is_common and self._own(it.libraries) == own]
        ready = sorted((it for it in common if it.server), key=lambda it: len(it.libraries))
        if ready and not self._packages.isdisjoint(modules):
            best: Entry | None = ready[-1]
        else:
            best = max([None, *ready], key=lambda it: len(set(wanted).intersection(it.libraries)) if it else 0)
        missing = [each for each in wanted if not best or each not in best.libraries]
        # After one could not be made, for lack of memory or otherwise, a larger one would fare no better.
        if not self._repays(file, missing) or any(it.made_at and not it.server for it in common):
            return best, ()
        if coming := next((it for it in common if it.made_at is None), None):
            return best, coming.libraries
        return best, tuple(dict.fromkeys((*(ready[-1].libraries if ready else ()), *missing)))

    def _repays(self, file: str, missing: Collection[Import]) -> bool:
        for each in missing:
            self._needed_by.setdefault(each, set()).add(file)
        imported = sum((len(self._needed_by[each]) - 1) * self._sizes.get(each.name, 1) for each in missing)
        return imported >= _REPAYING_MODULES

    def _own(self, libraries: Iterable[Import]) -> set[Import]:
        """Those that only files which import them in the same way may share."""
        return {each for each in libraries if each.environment or each.name in self.extensions}
