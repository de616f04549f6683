"""Files that import the same large library are described without each importing it, and with the same result."""

import os
from functools import partial

import pytest

from headrace.model import jobs
from tests.worker.test_kept_loads import install, start  # noqa: F401

DAG = "\nfrom airflow.sdk import DAG, task\nwith DAG('d', description=repr(SEEN)):\n    task(id, task_id='t')(1)"


@pytest.fixture
def worker(start):  # noqa: F811
    """It has the library `big`, which tells in what process and with what MODE it was imported."""
    made = start()
    for number in range(400):
        install(made, f"part{number}", "")
    parts = ", ".join(f"part{number}" for number in range(400))
    install(made, "big", f"import os, {parts}\nPID, MODE = os.getpid(), os.environ.get('MODE')")
    return made


def describe(worker, name, top):
    worker.write(name, f"import os, sys\n{top}{DAG}")
    found = worker.do(partial(jobs.Describe, file=str(worker.dags / name)))
    return found.error.message if found.error else found.dags[0].description


@pytest.mark.parametrize("imports", ["import big", "from company.tools import big"])
def test_a_library_that_several_files_import_is_imported_once_for_the_rest(worker, imports):
    worker.write("company/tools.py", "import big")
    top = f"{imports}\nos.environ['SET_LATER'] = 'x'\nSEEN = big.PID == os.getpid()"
    # One file alone gets no fork server, however often it is described.
    assert [describe(worker, name, top) for name in ("a.py", "a.py", "b.py", "c.py")] == ["True"] * 2 + ["False"] * 2
    assert worker.cost("c.py").preloaded == ("big",)


def test_a_module_that_no_file_has_imported_yet_finds_the_libraries_of_its_package(worker):
    (worker.folder / "site-packages/cloud").mkdir()
    for name in ("__init__", "queues", "tables"):
        install(worker, f"cloud/{name}", "import big" * (name != "__init__"))
    top = "from cloud.{} import big\nSEEN = big.PID == os.getpid()"
    found = [describe(worker, f"f{n}.py", top.format(name)) for n, name in enumerate(["queues", "queues", "tables"])]
    assert found == ["True", "False", "False"]


def test_the_variables_of_one_file_cost_at_most_one_other_file_its_shared_libraries(worker):
    parts = ", ".join(f"piece{number}" for number in range(400))
    for number in range(400):
        install(worker, f"piece{number}", "")
    install(worker, "other", f"import {parts}")
    worker.write("tools.py", "import os, big\nif os.environ.get('MODE'):\n    import other, piece0")
    install(worker, "piece0", "import part0")
    top = "import tools\nimport piece0\nSEEN = tools.big.PID == os.getpid()"
    describe(worker, "odd.py", f"os.environ['MODE'] = 'odd'\n{top}")
    assert [describe(worker, f"f{n}.py", top) for n in range(4)][1:] == ["False"] * 3


def test_each_file_is_described_as_a_new_interpreter_would(worker):
    worker.write("tools.py", "import big")
    worker.write("vendored/big.py", "MODE = 'vendored'")
    shared = "import tools\nimport big\nSEEN = big.PID == os.getpid()"
    assert [describe(worker, name, shared) for name in ("a.py", "b.py")] == ["True", "False"]
    vendored = os.fspath(worker.dags / "vendored")
    for number, (top, expected) in enumerate(
        [
            ("import big\nbig.MODE = SEEN = 'changed by a file'", "'changed by a file'"),
            ("import big\nSEEN = big.MODE", "None"),
            ("os.environ['MODE'] = 'fast'\nimport big\nSEEN = big.MODE", "'fast'"),
            ("os.environ['MODE'] = 'fast'\nimport big\nSEEN = big.MODE, big.PID == os.getpid()", "('fast', False)"),
            ("import big\nos.environ['MODE'] = 'fast'\nSEEN = big.MODE", "None"),
            (f"sys.path.insert(0, {vendored!r})\nimport big\nSEEN = big.MODE", "'vendored'"),
            ("os.environ['MODE'] = 'fast'\nimport tools, part0\nSEEN = tools.big.MODE", "'fast'"),
            ("import big\n1 / 0", "ZeroDivisionError: division by zero"),
        ]
    ):
        assert describe(worker, f"file{number}.py", top) == expected, top
    install(worker, "big", "MODE = 'upgraded'")
    assert describe(worker, "last.py", "import big\nSEEN = big.MODE") == "'upgraded'"


def test_files_with_different_libraries_import_each_once_and_see_only_their_own_variables(worker):
    log, parts = worker.folder / "imports", ", ".join(f"piece{number}" for number in range(400))
    for number in range(400):
        install(worker, f"piece{number}", "")
    note = f"with open({str(log)!r}, 'a') as file:\n    file.write('x')"
    install(worker, "other", f"import os, {parts}\nos.environ.setdefault('OWN', 'set by other')\n{note}")
    seen = "\nSEEN = os.environ.get('OWN')"
    files = [
        *[("import other", "'set by other'")] * 2,
        *[("import big", "None")] * 3,
        ("import big, other", "'set by other'"),
        ("import big\nassert 'OWN' not in os.environ\nimport other", "'set by other'"),
    ]
    for number, (top, expected) in enumerate(files):
        assert describe(worker, f"file{number}.py", top + seen) == expected, top
    # Once by the first file, and once for all the others.
    assert len(log.read_text()) == 2
    assert describe(worker, "own.py", f"import big\nos.environ['OWN'] = 'mine'\nimport other{seen}") == "'mine'"


@pytest.mark.parametrize(
    "effect",
    [
        "def patch():\n    import airflow.sdk\n    airflow.sdk.DAG.company = 'acme'\npatch()",
        "import importlib\nwith importlib.import_module('airflow.sdk').DAG('of_acme'):\n    pass",
    ],
)
def test_a_package_that_changes_or_defines_dags_is_shared_only_by_the_files_that_import_it(worker, effect):
    install(worker, "acme", f"import big\n{effect}")
    worker.write("tools.py", "import os\nif not os.environ.get('LEAN'):\n    import acme")
    seen = "\nSEEN = 'acme' in sys.modules, big.PID == os.getpid()"
    for name in ("a.py", "b.py"):
        describe(worker, name, f"import tools, big{seen}")
    assert worker.cost("b.py").preloaded[0] == "acme"
    found = []
    for number, top in enumerate(["import big"] * 2 + ["os.environ['LEAN'] = '1'\nimport tools, big"]):
        worker.write(name := f"file{number}.py", f"import os, sys\n{top}{seen}{DAG}")
        found += [dag.description for dag in worker.do(partial(jobs.Describe, file=str(worker.dags / name))).dags]
    assert [each[:6] for each in found] == ["(False"] * 3


def test_libraries_that_cannot_be_held_together_are_still_preloaded_for_their_own_files(worker):
    parts = ", ".join(f"piece{number}" for number in range(400))
    for number in range(400):
        install(worker, f"piece{number}", "")
    install(worker, "rival", f"import sys, {parts}\nassert 'big' not in sys.modules")
    for number, library in enumerate(["big"] * 2 + ["rival"] * 3):
        assert describe(worker, f"file{number}.py", f"import {library}\nSEEN = 1") == "1"
    assert worker.cost("file4.py").preloaded == ("rival",)
    assert describe(worker, "both.py", "import rival, big\nSEEN = 1") == "1"


@pytest.mark.parametrize(
    ("top", "seen", "imports"),
    [
        ('"""A report."""\nLIMIT = 3\nimport counted', "None", 1),
        ("from space import counted", "None", 1),
        ("os.environ['MODE'] = 'fast'\nimport counted", "'fast'", 2),
        ("import settings\nimport counted", "'from settings'", 2),
    ],
)
def test_a_file_that_is_about_to_run_has_its_first_libraries_imported_once_for_its_tasks_too(
    worker, top, seen, imports
):
    log = worker.folder / "imports"
    library = (
        f"import os, big\nMODE = os.environ.get('MODE')\nwith open({str(log)!r}, 'a') as file:\n    file.write('x')"
    )
    install(worker, "counted", library)
    (worker.folder / "site-packages/space").mkdir()
    install(worker, "space/counted", library)
    worker.write("settings.py", "import os\nos.environ['MODE'] = 'from settings'")
    worker.write("a.py", f"import os\n{top}\nSEEN = counted.MODE{DAG}")
    found = worker.do(partial(jobs.Describe, file=str(worker.dags / "a.py"), is_about_to_run=True))
    assert found.dags[0].description == seen
    assert len(worker.cost("a.py").preloaded) == 1
    assert len(log.read_text()) == imports


def test_a_library_that_cannot_be_preloaded_for_a_run_is_imported_by_the_file(worker):
    install(worker, "broken", "1 / 0")
    install(
        worker, "threaded", "import threading, time\nthreading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    )
    found = {}
    for name in ("broken", "threaded"):
        worker.write("a.py", f"import {name}, threading\nSEEN = threading.active_count(){DAG}")
        found[name] = worker.do(partial(jobs.Describe, file=str(worker.dags / "a.py"), is_about_to_run=True))
    assert (found["broken"].error.line, found["threaded"].dags[0].description) == (1, "2")
