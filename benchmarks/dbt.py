"""A dbt project on PostgreSQL: one plain `dbt build`, a `DbtTaskGroup`, and Cosmos on tuned Airflow.

Each builds every model in an empty schema, with the same threads and with dbt's partial parse at hand. Plain dbt is
timed as a whole command, and the orchestrators from a run's creation to its end. Cosmos has its fastest settings: the
watcher mode, dbt already imported in Airflow, a manifest, and sensors that neither defer nor sleep long.
"""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks import dags, report
from benchmarks.on_airflow import Airflow
from benchmarks.on_headrace import Headrace
from benchmarks.processes import Argv, Processes
from benchmarks.system import Scheduler, expect
from benchmarks.workbench import Workbench
from headrace import DAG
from headrace.kits.dbt import DbtTaskGroup
from headrace.sdk.core import loading
from headrace.system.host import adopt_orphans

THREADS = 4
#: Models in a layer. Each reads two of the layer before.
WIDTH = 10

_HEADRACE = """
from headrace import DAG
from headrace.kits.dbt import DbtTaskGroup

with DAG("build", is_paused_upon_creation=False):
    DbtTaskGroup(
        project_dir="{folder}", manifest="{folder}/manifest.json", dbt_executable="{dbt}", threads={threads}
    )
"""
_COSMOS = """
from airflow.sdk import DAG
from cosmos.airflow.task_group import DbtTaskGroup
from cosmos.config import ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import ExecutionMode, InvocationMode, LoadMode

with DAG("build", is_paused_upon_creation=False):
    DbtTaskGroup(
        project_config=ProjectConfig("{folder}", manifest_path="{folder}/manifest.json", install_dbt_deps=False),
        profile_config=ProfileConfig("layers", "dev", profiles_yml_filepath="{folder}/profiles.yml"),
        execution_config=ExecutionConfig(ExecutionMode.WATCHER, InvocationMode.DBT_RUNNER),
        render_config=RenderConfig(load_method=LoadMode.DBT_MANIFEST, emit_datasets=False),
        operator_args={{"deferrable": False, "poke_interval": 0.5}},
    )
"""
_WARM = """
import sys
from dbt.cli.main import dbtRunner

runner = dbtRunner(dbtRunner().invoke(["parse"]).result)
for number in range(int(sys.argv[1])):
    assert runner.invoke(["run", "--no-write-json", "--log-level-file=none", f"--select=m{number}"]).success
"""


class Project:
    """Layers of small tables, parsed, with a database of their own."""

    def __init__(self, bench: Workbench, models: int, with_tests: bool = False) -> None:
        self.models, self.dbt = models, bench.python("dbt").with_name("dbt")
        self.folder = Path(tempfile.mkdtemp(dir=bench.folder, prefix="project-"))
        self._server, self._database = bench.postgres, bench.postgres.new_database()
        self._processes = Processes(self.folder, {}, bench.patience)
        login = {"host": "127.0.0.1", "port": self._server.port, "user": "bench", "password": self._server.password}
        output = {"type": "postgres", **login, "dbname": self._database, "schema": "layers", "threads": THREADS}
        files = {
            "dbt_project.yml": {"name": "layers", "profile": "layers", "models": {"+materialized": "table"}},
            "profiles.yml": {"layers": {"target": "dev", "outputs": {"dev": output}}},
        }
        (self.folder / "models").mkdir()
        for number in range(models):
            (self.folder / "models" / f"m{number}.sql").write_text(_sql(number))
            if with_tests:
                related = {"relationships": {"arguments": {"to": f"ref('m{number // 2}')", "field": "id"}}}
                column = {"name": "id", "data_tests": [related if number % 4 == 0 else "unique"]}
                files[f"models/m{number}.yml"] = {"models": [{"name": f"m{number}", "columns": [column]}]}
        for name, content in files.items():
            (self.folder / name).write_text(json.dumps(content))
        self._processes.run([self.dbt, "parse"])
        self.manifest = (self.folder / "target" / "manifest.json").rename(self.folder / "manifest.json")

    def plain(self) -> float:
        """The seconds of one `dbt build`."""
        return self._timed(self.dbt, "build")

    def streamed(self) -> float:
        """The seconds of one `dbt build` that gives each node's events, as tasks that only watched it would need."""
        return self._timed(self.dbt, "build", "--no-write-json", "--log-level-file=none", "--log-format=json")

    def warm(self) -> float:
        """The seconds of one process that parses once, and then invokes dbt for each model. Those cannot overlap."""
        return self._timed(self.dbt.with_name("python"), "-c", _WARM, str(self.models))

    def _timed(self, *argv: str | Path) -> float:
        began = time.monotonic()
        self._processes.run(argv)
        return time.monotonic() - began

    def checked(self, build: Callable[[], float]) -> float:
        """Give `build()`, provided that it made every table."""
        self._server.query("DROP SCHEMA IF EXISTS layers CASCADE", self._database)
        seconds = build()
        made = self._server.query("SELECT count(*) FROM pg_tables WHERE schemaname = 'layers'", self._database)
        expect("tables built", int(made[0][0]), self.models)
        return seconds

    def files(self, bench: Workbench, source: str) -> dict[str, str]:
        """A DAG folder's files, with `source` as the DAG "build"."""
        build = source.format(folder=self.folder, dbt=self.dbt, threads=THREADS)
        return {"one": dags.shapes(bench.sizes)["one"], "build": build}


def _sql(number: int) -> str:
    if number < WIDTH:
        return f"select id, id * {number} as amount from generate_series(1, 100) as id"
    left = number - WIDTH
    right = left - left % WIDTH + (left + 1) % WIDTH
    joined = f"{{{{ ref('m{left}') }}}} a join {{{{ ref('m{right}') }}}} b using (id)"
    return f"select id, (a.amount + b.amount) / 2 as amount from {joined}"


class _Headrace(Headrace):
    def serve_files(self, files: dict[str, str]) -> None:
        self._move("dbt", files)
        self._stand_alone(len(files))

    close = Headrace.stop


class _Cosmos(Airflow):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench, "cosmos")
        self.processes.env |= {
            "AIRFLOW__COSMOS__CACHE_DIR": str(self.folder / "cache"),
            "AIRFLOW__COSMOS__ENABLE_MEMORY_OPTIMISED_IMPORTS": "true",
        }

    def command(self, *args: str | Path) -> Argv:
        """Tasks are forks of the scheduler, so what it has imported, no task has to."""
        preloaded = "import airflow.__main__ as it, cosmos.operators.watcher, dbt.cli.main; it.main()"
        return [self._python, "-c", preloaded, *args] if args[0] == "scheduler" else super().command(*args)

    close = Airflow.stop


def _build_times(bench: Workbench, project: Project, systems: dict[str, Scheduler], repeats: int) -> dict[str, float]:
    """The medians of plain dbt and of Headrace, which take turns, and the one long sample of Cosmos."""
    with closing(systems["headrace"]) as headrace:
        headrace.serve_files(project.files(bench, _HEADRACE))
        ours = partial(headrace.triggered, "build")
        # Its first run has no partial parse to start from.
        project.checked(ours)
        samples = [(project.checked(project.plain), project.checked(ours)) for _ in range(repeats)]
    times = dict(zip(("plain", "headrace"), map(statistics.median, zip(*samples, strict=True)), strict=True))
    print(project.models, times, file=sys.stderr)
    if "cosmos" in systems:
        with closing(systems["cosmos"]) as cosmos:
            cosmos.serve_files(project.files(bench, _COSMOS))
            times["cosmos"] = project.checked(partial(cosmos.triggered, "build"))
    return times


def _load_times(project: Project) -> dict[str, float]:
    """Milliseconds, each the median of five."""

    def timed(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
        samples = []
        for _ in range(5):
            before()
            began = time.perf_counter()
            work()
            samples.append(1000 * (time.perf_counter() - began))
        return statistics.median(samples)

    def make() -> DbtTaskGroup:
        return DbtTaskGroup(manifest=project.manifest, dag=DAG("load"))

    os.environ["HEADRACE_HOME"] = str(project.folder / "home")
    group = make()
    expect("nodes", len(group.steps), 2 * project.models)
    loading.checking = False
    return {
        "json": timed(lambda: json.loads(project.manifest.read_bytes())),
        "read": timed(group.read_steps, before=project.manifest.touch),
        "attempt": timed(make),
    }


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def main() -> None:
    """Print two tables."""
    parser = argparse.ArgumentParser("python -m benchmarks.dbt", description=__doc__)
    add = parser.add_argument
    add("--models", type=int, nargs="*", default=[60, 500], help="the sizes of project (60 500)")
    add("--nodes", type=int, default=5000, help="the size of the manifest that is only loaded; 0 for none (5000)")
    add("--repeats", type=int, default=3, help="samples of dbt and of Headrace, of which the median counts (3)")
    add("--tests", action="store_true", help="give each model a test, and so a task that sends its asset")
    add("--no-other-ways", action="store_true", help="leave out the other ways to drive dbt")
    add("--no-cosmos", action="store_true", help="leave out Cosmos, which takes most of the time")
    for name, what in {"dbt": "dbt-postgres", "cosmos": "Airflow 3, Cosmos and dbt-postgres"}.items():
        add(f"--{name}-env", type=Path, metavar="FOLDER", help=f"an existing virtual environment of {what}")
    newest = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path())
    add("--postgres", type=Path, default=newest, metavar="FOLDER", help="where initdb, postgres and psql are")
    options = parser.parse_args()
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-benchmark-")))
        named = {name: path.absolute() for name in ("dbt", "cosmos") if (path := getattr(options, f"{name}_env"))}
        cache, hardware = Path.home() / ".cache/headrace-benchmarks", report.hardware(folder)
        bench = Workbench(dags.Sizes(), 1, folder, cache, named, options.postgres.absolute(), 3600, stack)
        systems: dict[str, Scheduler] = {"headrace": _Headrace(bench)}
        systems |= {} if options.no_cosmos else {"cosmos": _Cosmos(bench)}
        print("| Models | dbt build | Headrace | Cosmos | Headrace / dbt, up to 1.05x | Cosmos / Headrace, from 2x |")
        print("|---:" * 6 + "|")
        for models in options.models:
            times = _build_times(bench, Project(bench, models, options.tests), systems, options.repeats)
            ours, cosmos = times["headrace"], times.get("cosmos")
            cost, gain = ours / times["plain"], cosmos and cosmos / ours
            cells = [models, f"{times['plain']:.1f} s", f"{ours:.1f} s", f"{cosmos:.1f} s" if cosmos else ""]
            cells += [f"{cost:.2f}x, {_verdict(cost <= 1.05)}", f"{gain:.1f}x, {_verdict(gain >= 2)}" if gain else ""]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
        if options.models and not options.no_other_ways:
            project = Project(bench, min(options.models))
            ways = [f"{project.checked(way):.1f} s" for way in (project.streamed, project.warm)]
            print(f"\nOther ways to drive dbt, on {project.models} models and with no orchestrator:", end=" ")
            print("one build's events, {}; a warm invocation for each model, {}.".format(*ways))
        if options.nodes:
            load = _load_times(Project(bench, options.nodes // 2, with_tests=True))
            share = load["read"] / load["json"]
            print(
                "\n| Nodes | json.load | Reading and planning | Ratio, under 2x | An attempt's load, with its tasks |"
            )
            print("|---:" * 5 + "|")
            cells = [f"{options.nodes:,}", f"{load['json']:.0f} ms", f"{load['read']:.0f} ms"]
            print(f"| {' | '.join(cells)} | {share:.2f}x, {_verdict(share < 2)} | {load['attempt']:.0f} ms |")
    print(f"\n{THREADS} threads. {hardware}.")


if __name__ == "__main__":
    main()
