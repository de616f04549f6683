"""Libraries and loads that fork servers keep, on a real worker. A task must see what a new interpreter would."""

import json
import os
import random
import shutil
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from headrace.executors.local import LocalExecutor
from headrace.model import calls, jobs
from headrace.model.outcomes import Succeeded
from headrace.model.records import InstanceRecord, RunRecord
from headrace.model.states import RunType
from headrace.scheduler.core.system_jobs import SystemJobs
from headrace.settings import Settings
from headrace.system import host
from tests.support.home import wait_until

HEAD = """\
import datetime, functools, glob, json, os, pathlib, random, sys, time, uuid
from airflow.sdk import DAG, Variable, task
HERE = pathlib.Path(__file__).parent
SEEN = {}
"""
#: The task changes what the load made, which no other attempt may see. The sum makes the load worth keeping.
TAIL = """
def report():
    (HERE.parent / "report.json").write_text(json.dumps(SEEN, default=str))
    SEEN["changed by a task"] = os.environ["LEFT_BY_A_TASK"] = "yes"

with DAG("d"):
    task(report, task_id="t")()
"""
COSTLY = "sum(range(300_000))\n"


class Worker:
    """Plays the owner of one worker."""

    def __init__(self, folder, **settings):
        self.folder, self.dags, self.variables = folder, folder / "dags", {}
        self.dags.mkdir()
        self.executor = LocalExecutor(Settings(home=str(folder), **settings), homeless=True)
        self._jobs, self._attempts = SystemJobs(self.executor), 0

    def close(self):
        self.executor.close()

    def write(self, name, text):
        (self.dags / name).parent.mkdir(exist_ok=True)
        (self.dags / name).write_text(textwrap.dedent(text))

    def define(self, top, name="d.py", tail=TAIL):
        """Save and describe a DAG file, and give the cost of its tasks' start."""
        self.write(name, HEAD + textwrap.dedent(top) + tail)
        assert self.do(partial(jobs.Describe, file=str(self.dags / name))).error is None
        return self.cost(name)

    def cost(self, name="d.py"):
        cost = self.do(partial(jobs.MeasureStart, dag=jobs.DagRef(name, "d", 3)))
        # Every load imports the plugins of the providers that happen to be installed.
        return replace(cost, preloaded=tuple(each for each in cost.preloaded if not each.startswith("airflow.")))

    def do(self, make):
        results = []
        self._jobs.add(make, results.append)
        self._jobs.finish(self._answer)
        return results[0]

    def attempt(self, name="d.py"):
        """What the task saw."""
        self._attempts += 1
        run, record = RunRecord(1, "d", "r", "", RunType.MANUAL, 0, 0, 0, 0, 0), InstanceRecord(1, "t", ())
        self.executor.send(
            jobs.Attempt(self._attempts, jobs.DagRef(name, "d", 3), run, record, 0, None, 0, 0, 0, False)
        )
        while not isinstance(message := self.executor.next_message(), jobs.Ended):
            if isinstance(message, jobs.Asked):
                self.executor.send(jobs.Reply(message.id, message.serial, self._answer(message.call, None)))
            elif message is None:
                self.executor.flush()
                self.executor.reactor.wait(1)
        assert isinstance(message.result.outcome, Succeeded), message.result
        return json.loads((self.folder / "report.json").read_text())

    def log(self):
        return next((self.folder / "logs").rglob("*.log")).read_text()

    def _answer(self, call, caller):
        return calls.Answer.of(self.variables.get(call.key) if isinstance(call, calls.GetVariable) else None)


@pytest.fixture
def start(tmp_path, monkeypatch, request):
    """Starts a worker that has a package folder of its own."""
    (tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
    # Python's own cache takes two edits in one second for none.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def start(**settings):
        request.addfinalizer((worker := Worker(tmp_path, **settings)).close)
        return worker

    return start


def install(worker, name, text):
    """As an installer does, it makes a new entry in the package folder."""
    path = worker.folder / "site-packages" / f"{name}.py"
    path.with_suffix(".new").write_text(textwrap.dedent(text))
    path.with_suffix(".new").rename(path)


#: Expressions whose value depends only on inputs that a fork can check.
CHECKABLE = [
    "(HERE / 'data/a.txt').read_text()",
    "open(os.path.join(HERE, 'data', 'b.txt')).read()",
    "os.path.exists(HERE / 'data/maybe')",
    "(HERE / 'data/maybe').is_dir()",
    "os.path.getsize(HERE / 'data/a.txt')",
    "(HERE / 'data/b.txt').stat().st_mtime_ns",
    "os.access(HERE / 'data/maybe', os.R_OK)",
    "sorted(os.listdir(HERE / 'data'))",
    "sorted(glob.glob(f'{HERE}/data/**/*.txt', recursive=True))",
    "os.path.realpath(HERE / 'data/link')",
    "Variable.get('v', None)",
    "os.environ.get('LEFT_BY_A_TASK')",
    "__import__('helper').VALUE",
    "__import__('importlib.util').util.find_spec('optional') is not None",
    "__import__('yaml').safe_load((HERE / 'data/c.yaml').read_text())",
    "__import__('yaml').dump({'a': (HERE / 'data/a.txt').read_text()})",
    "(lambda j: j.Environment(loader=j.FileSystemLoader(HERE)))(__import__('jinja2')).get_template('t.j2').render(n=1)",
    "str(__import__('dateutil.parser').parser.parse('March 1').year)",
    "str(datetime.date.today().year)",
    "__import__('socket').gethostname()",
]
#: Expressions that a new interpreter gives another value for each time.
VOLATILE = [
    "time.time_ns()",
    "datetime.datetime.now().isoformat()",
    "__import__('pendulum').now().isoformat()",
    "random.random()",
    "random.Random().random()",
    "uuid.uuid4().hex",
    "os.getpid()",
    "open('/proc/self/stat').read()",
    "next(iter(time.time_ns, 0))",
    "functools.partial(getattr(time, 'time_ns'))()",
    "__import__('collections').defaultdict(vars(time)['time_ns'])[0]",
    "list(map(os.urandom, [8]))[0].hex()",
    "eval('__import__(\"time\").time_ns()')",
    "__import__('numpy').random.random()",
    "__import__('dateutil.parser').parser.parse('1:00 X', tzinfos=lambda *_: datetime.timezone("
    "datetime.timedelta(0), datetime.datetime.now().isoformat())).tzname()",
]
#: Expressions that read a file where no profiler or audit hook sees it.
NATIVE = [
    "list(map(__import__('posix').stat, [HERE / 'data/a.txt']))[0].st_size",
    "next(each.stat().st_size for each in os.scandir(HERE / 'data') if each.name == 'a.txt')",
    "__import__('numpy').fromfile(str(HERE / 'data/a.txt'), 'u1').tolist()",
    "os.popen(f'cat {HERE}/data/a.txt').read()",
]
PLACES = [
    "SEEN[{key!r}] = {value}",
    "def read():\n    return {value}\nSEEN[{key!r}] = read()",
    "class Holder:\n    value = {value}\nSEEN[{key!r}] = Holder.value",
    "def default(value={value}):\n    return value\nSEEN[{key!r}] = default()",
    "for _ in range(2):\n    SEEN[{key!r}] = [{value} for _ in 'x'][0]",
    "import {key}\nSEEN[{key!r}] = {key}.VALUE",
]


def change_something(worker, rng, round):
    data = worker.dags / "data"

    def toggle(path, make):
        (path.rmdir if path.is_dir() else path.unlink)() if path.exists() else make()

    def relink():
        (data / "link").unlink(missing_ok=True)
        (data / "link").symlink_to(f"target{round}")

    changes = [
        lambda: (data / "a.txt").write_text("a" * round),
        lambda: (data / "b.txt").write_text(f"{round % 10}"),
        lambda: (data / "c.yaml").write_text(f"day: 2024-01-0{round % 9 + 1}"),
        lambda: worker.write("t.j2", f"{{{{ n + {round % 10} }}}}"),
        lambda: (data / f"{round}.txt").touch(),
        lambda: toggle(data / "maybe", rng.choice([(data / "maybe").mkdir, (data / "maybe").touch])),
        lambda: toggle(worker.dags / "optional.py", (worker.dags / "optional.py").touch),
        lambda: worker.write("helper.py", f"VALUE = {round % 10}"),
        lambda: worker.variables.update(v=str(round)),
        relink,
    ]
    for change in changes if rng is random else [rng.choice(changes)]:
        change()


#: Executes the file in a new interpreter each time that it is sent the Variables. Only Headrace is imported beforehand.
NEW_INTERPRETER = """
import json, os, runpy, sys
import headrace.compat
headrace.compat.install()
import airflow.sdk
for line in sys.stdin:
    if os.fork():
        os.wait()
        continue
    try:
        os.environ.update({f"AIRFLOW_VAR_{key.upper()}": value for key, value in json.loads(line).items()})
        sys.path.append(os.path.dirname(sys.argv[1]))
        print(json.dumps(runpy.run_path(sys.argv[1])["SEEN"], default=str), flush=True)
    finally:
        os._exit(0)
"""


@pytest.mark.slow
def test_each_attempt_sees_what_a_new_interpreter_would_whatever_the_top_level_does(start):
    """`SEED=7 pytest ...` tries other files."""
    worker, rng = start(), random.Random(os.environ.get("SEED", "1"))
    (worker.dags / "data").mkdir()
    change_something(worker, random, 1)
    command = [sys.executable, "-c", NEW_INTERPRETER, worker.dags / "d.py"]
    unknown, checkable, round = [None] * 6 + VOLATILE + NATIVE, [], 1
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as oracle:
        for number, last in enumerate(unknown):
            checkable = checkable or rng.sample(CHECKABLE, len(CHECKABLE))
            values, checkable = [*checkable[:3], *filter(None, [last]), rng.choice(CHECKABLE)], checkable[3:]
            top = [COSTLY]
            for position, value in enumerate(values):
                worker.write(f"m{number}_{position}.py", f"{HEAD}VALUE = {value}")
                top.append(rng.choice(PLACES).format(key=f"m{number}_{position}", value=value))
            cost, text = worker.define("\n".join(top)), "\n".join(top)
            # Without this, a worker that kept nothing would pass.
            assert cost.kept == ("part" if last else "all"), (text, cost)
            volatile, earlier = f"m{number}_{len(values) - 2}" if last in VOLATILE else None, []
            for step in range(3):
                seen = worker.attempt()
                print(json.dumps(worker.variables), file=oracle.stdin, flush=True)
                expected = json.loads(oracle.stdout.readline())
                if volatile:
                    assert seen[volatile] not in earlier, text
                    earlier.append(expected.pop(volatile) and seen.pop(volatile))
                assert seen == expected, text
                if step == 1:
                    change_something(worker, random if number % 2 == 0 or last in NATIVE else rng, round := round + 1)


def test_the_line_that_keeps_a_file_slow_is_named_and_what_comes_before_it_is_kept(start):
    worker = start()
    worker.write("helper.py", "import numpy\n\ndef now():\n    return str(numpy.datetime64('now'))")
    cost = worker.define(COSTLY + "import helper\nprint('printed once')\nSEEN['at'] = helper.now()")
    assert (cost.kept, cost.preloaded) == ("part", ("numpy",))
    assert cost.explanation()[-1] == (
        f"Line 8 uses numpy.datetime64 (at {worker.dags}/helper.py:4), "
        "so each task executes the file again from that statement on."
    )
    worker.write("helper.py", "def now():\n    return 'edited'")
    assert worker.attempt() == {"at": "edited"}
    assert [line.split()[-2] for line in worker.log().splitlines()[:-1]] == ["(attempt", "printed"]
    assert worker.define("from airflow.sdk import get_parsing_context as c\nIT = c()").slow_line.line == 6
    assert worker.define("FILE = open(__file__)").slow_line.effect == "leaves a file open"


def test_a_native_call_in_a_template_is_executed_by_each_task(start):
    top = "import jinja2, numpy\nSEEN['at'] = jinja2.Template('{{ np.datetime64(\"now\") }}').render(np=numpy)"
    assert start().define(top).slow_line.effect == "uses numpy.datetime64"


def test_a_load_that_makes_sure_of_a_folder_is_kept_while_the_folder_exists(start):
    worker = start()
    made = worker.folder / "out" / "a"
    top = f"os.makedirs({str(made)!r}, exist_ok=True)\npathlib.Path({str(made)!r}, 'b').mkdir(exist_ok=True)"
    assert worker.define(COSTLY + top).kept == "all"
    (made / "b").rmdir()
    worker.attempt()
    assert (made / "b").is_dir()
    counting = f"OUT = pathlib.Path({str(made)!r})\n(OUT / str(len(os.listdir(OUT)))).mkdir()"
    assert worker.define(counting).slow_line.effect == "makes a folder"


def test_a_file_may_accept_an_old_load_but_not_an_old_version_of_its_code(start):
    worker = start()
    worker.write("helper.py", "VALUE = 1")
    top = "# headrace: max_load_age = {}\nimport helper\nSEEN.update(at=time.time(), value=helper.VALUE)"
    worker.define(top.format(600))
    assert worker.cost().max_age == 600
    assert worker.attempt() == worker.attempt()
    worker.write("helper.py", "VALUE = 2")
    assert worker.attempt()["value"] == 2
    worker.define(top.format(0.001))
    assert worker.attempt()["at"] < worker.attempt()["at"]
    worker.write("d.py", "import time\n# headrace: max_load_age = soon")
    error = worker.do(partial(jobs.Describe, file=str(worker.dags / "d.py"))).error
    assert (error.line, "max_load_age takes a number of seconds" in error.message) == (2, True)


UNSAFE = {
    "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()": "starts a thread",
    "FILE = open(__file__, 'a')": "leaves a file or a socket open",
    "import datetime\nclass Config:\n    began = datetime.datetime.now()": "keeps the current time",
    "import time\nSTAMP = time.strftime('%Y-%m-%d %H:%M:%S')": "keeps the current time in lib3.STAMP",
    "import uuid\nSESSION = str(uuid.uuid4())": "keeps a random value in lib4.SESSION",
    "import random\nrandom.seed(1)": "seeds random numbers",
    "from airflow.sdk import Variable\nV = Variable.get('v', None)": "reads a Variable",
    "import os\nRUN = os.environ.get('AIRFLOW_CTX_DAG_RUN_ID')": "reads AIRFLOW_CTX_DAG_RUN_ID",
    "": "lib8 is never preloaded",
    "import fcntl\nfcntl.flock(FILE := open(__file__), fcntl.LOCK_SH)": "leaves a file or a socket open",
}


def test_a_library_is_preloaded_unless_its_import_shows_that_forks_must_not_share_it(start):
    worker = start(never_preload=("lib8",))
    install(worker, "safe", "import os, random\nPID, _random = os.getpid(), random.Random()")
    for number, text in enumerate(UNSAFE):
        install(worker, f"lib{number}", f"import safe\n{text}")
    top = "".join(f"import lib{number}\n" for number in range(len(UNSAFE)))
    cost = worker.define(top + "import safe\nSEEN.update(pid=safe.PID, number=safe._random.random())")
    assert cost.preloaded == ("safe",)
    for number, reason in enumerate(UNSAFE.values()):
        assert reason in cost.not_preloaded[f"lib{number}"]
    first, second = worker.attempt(), worker.attempt()
    assert (first["pid"] == second["pid"], first["number"] == second["number"]) == (True, False)


@pytest.mark.skipif(not host.IS_LINUX, reason="only Linux lists a process's shared memory")
def test_no_attempt_finds_the_lock_or_the_shared_memory_of_an_import_as_another_left_it(start):
    worker = start()
    install(worker, "locking", "import multiprocessing\nLOCK = multiprocessing.get_context('fork').Lock()")
    install(worker, "mapping", "import mmap\nMEMORY = mmap.mmap(-1, 1)")
    use = "SEEN.update(locked=locking.LOCK.acquire(False), byte=mapping.MEMORY[0]); mapping.MEMORY[0] = 1"
    tail = TAIL.replace("def report():", f"def report():\n    {use}")
    for comment in ("", "# headrace: max_load_age = 600\n"):
        cost = worker.define(f"{comment}import locking, mapping", tail=tail)
        assert [worker.attempt(), worker.attempt()] == [{"locked": True, "byte": 0}] * 2
        assert "shared memory" in cost.not_preloaded["locking"]


@pytest.mark.skipif(not host.IS_LINUX, reason="only Linux can open a descriptor's file again")
def test_each_attempt_has_its_own_position_in_a_file_that_a_preloaded_library_keeps_open(start):
    worker = start()
    (data := worker.folder / "data").write_text("abc")
    install(
        worker, "reader", f"import os\nPID, FILE = os.getpid(), os.open({str(data)!r}, os.O_RDONLY)\nos.read(FILE, 1)"
    )
    tail = TAIL.replace("def report():", "def report():\n    SEEN['rest'] = os.read(reader.FILE, 9).decode()")
    assert worker.define("import reader\nSEEN['pid'] = reader.PID", tail=tail).preloaded == ("reader",)
    first = worker.attempt()
    assert (first["rest"], worker.attempt()) == ("bc", first)
    data.with_name("new").write_text("xyz")
    data.with_name("new").replace(data)
    assert worker.attempt()["rest"] == "yz"


def test_a_preloaded_library_is_finalized_in_each_attempt_except_for_the_operators_of_a_mock_pytorch(start):
    worker = start()
    text = """
        import sys, weakref
        def unregister():
            print("unregistered")
        unregister.__module__ = "torch.library"
        weakref.finalize(sys, unregister)
        weakref.finalize(sys, print, "finalized")
    """
    install(worker, "client", text)
    assert worker.define("import client").preloaded == ("client",)
    worker.attempt()
    assert ("finalized" in worker.log(), "unregistered" in worker.log()) == (True, False)


def test_each_attempt_has_its_own_invocation_of_a_preloaded_dbt(start, missing):
    found = list(Path(sys.prefix).glob("dbt/lib/*/site-packages/dbt_common/invocation.py"))
    if not found:
        missing("dbt is not installed; run .ci/dbt")
    worker = start()
    (package := worker.folder / "site-packages/dbt_common").mkdir()
    (package / "__init__.py").touch()
    shutil.copy(found[0], package)
    top = "from dbt_common import invocation as it\nSEEN.update(id=it.get_invocation_id(), at=it.get_invocation_started_at())"
    assert worker.define(top).preloaded == ("dbt_common",)
    assert worker.attempt().items().isdisjoint(worker.attempt().items())


def test_a_preloaded_library_follows_upgrades_its_own_files_and_the_variables_set_before_it(start):
    worker = start()
    config = worker.folder / "library.cfg"
    config.write_text("old")
    library = f"import os\nFACTS = [{{}}, os.environ.get('MODE'), open({str(config)!r}).read()]"
    install(worker, "lib", library.format(1))
    top = """
        if mode := Variable.get("mode", None):
            os.environ["MODE"] = mode
        import lib
        SEEN["facts"] = lib.FACTS
    """
    for change, expected in (
        (lambda: None, [1, None, "old"]),
        (lambda: worker.variables.update(mode="a"), [1, "a", "old"]),
        (lambda: worker.variables.update(mode="b"), [1, "b", "old"]),
        (lambda: config.write_text("new"), [1, "b", "new"]),
        (lambda: install(worker, "lib", library.format(2)), [2, "b", "new"]),
    ):
        # A comment makes each a new version, so that no earlier change has made the worker wary.
        wait_until(lambda expected=expected: "lib" in worker.define(f"{top}    # {expected}\n").preloaded)
        change()
        assert worker.attempt() == {"facts": expected}


def test_a_library_that_tasks_import_is_preloaded_unless_a_task_may_configure_it(start):
    worker = start()
    install(worker, "lib", "import os\nPID = os.getpid()")
    tail = TAIL.replace("def report():", "def report():\n    import lib\n    SEEN['pid'] = lib.PID")
    worker.define("", tail=tail)
    worker.attempt()
    assert worker.cost().preloaded == ()
    worker.define("", tail=tail.replace('= os.environ["LEFT_BY_A_TASK"] ', ""))
    worker.attempt()
    assert worker.cost().preloaded == ("lib",)
    assert worker.attempt() == worker.attempt()


def test_the_least_recently_used_fork_server_makes_room_for_a_new_one(start):
    worker = start(preload_memory=330)
    for name, megabytes in (("a", 100), ("b", 100), ("c", 100), ("huge", 330)):
        install(worker, name, f"import os\nPID, DATA = os.getpid(), bytes([1]) * {megabytes}_000_000")

    def importer(name):
        return worker.attempt(f"uses_{name}.py")["pid"]

    servers = {}
    for name in ("a", "b", "c", "huge"):
        worker.define(f"import {name}\nSEEN['pid'] = {name}.PID", f"uses_{name}.py")
        servers[name] = importer(name)
        assert importer("a") == servers["a"]
    wait_until(lambda: not psutil.pid_exists(servers["b"]))
    assert importer("c") == servers["c"]
    assert importer("huge") != importer("huge")


def test_yaml_is_parsed_again_only_if_its_text_or_its_loader_differs(start):
    worker = start()
    worker.write("c.yaml", "items: [1]")
    top = """
        time.time()
        import yaml
        parses = []
        sys.setprofile(lambda frame, event, _: event == "call" and frame.f_code.co_name == "get_single_data" and parses.append(1))
        if Variable.get("custom", None):
            yaml.SafeLoader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: "custom")
        yaml.safe_load((HERE / "c.yaml").open())["items"].append("changed")
        SEEN.update(yaml.safe_load((HERE / "c.yaml").open()), parses=len(parses))
        sys.setprofile(None)
    """
    worker.define(top)
    assert worker.attempt() == {"items": [1], "parses": 0}
    worker.write("c.yaml", "items: [2]")
    assert [worker.attempt(), worker.attempt()] == [{"items": [2], "parses": 2}, {"items": [2], "parses": 0}]
    worker.variables["custom"] = "yes"
    assert worker.attempt() == {"items": ["custom"], "parses": 2}


def test_yaml_is_written_again_only_if_its_values_or_its_dumper_differ(start):
    worker = start()
    top = """
        time.time()
        import yaml
        class Named:
            def __reduce_ex__(self, _):
                return str, (Variable.get("name", "a"),)
        case, one, writes = Variable.get("case", "plain"), [1], []
        if case == "custom":
            yaml.add_representer(int, lambda dumper, _: dumper.represent_str("custom"))
        value = {"float": [[1.0], [1]], "shared": [one, one], "named": Named()}.get(case, [[1], [1]])
        sys.setprofile(lambda frame, event, _: event == "call" and frame.f_code.co_name == "serialize" and writes.append(1))
        SEEN.update(text=yaml.dump(value, default_flow_style=case != "block").strip(), writes=len(writes))
        sys.setprofile(None)
    """
    worker.define(top)
    assert worker.attempt() == {"text": "[[1], [1]]", "writes": 0}
    for variables, text in (
        ({"case": "float"}, "[[1.0], [1]]"),
        ({"case": "shared"}, "[&id001 [1], *id001]"),
        ({"case": "block"}, "- - 1\n- - 1"),
        ({"case": "custom"}, "[[custom], [custom]]"),
        ({"case": "named"}, "!!python/object/apply:builtins.str [a]"),
        ({"name": "b"}, "!!python/object/apply:builtins.str [b]"),
    ):
        worker.variables |= variables
        assert worker.attempt() == {"text": text, "writes": 1}
