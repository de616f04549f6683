"""Fork servers, what is forked from them, and a task's calls to its worker."""

import subprocess
import sys

import psutil
import pytest

from headrace.worker.forkserver import huge_pages
from tests.support.home import command_line, wait_until
from tests.worker.test_processes import source

#: The description of the file learns of this import, so its tasks are forked from a fork server that holds it.
HEAVY = "import yaml\n"


def test_what_a_killed_try_of_a_library_fork_server_started_is_gone_before_the_next(home):
    run = home.run(
        HEAVY
        + source("""
        with DAG("d"):
            @task(retries=1, retry_delay=0)
            def t(ti):
                if ti.try_number == 1:
                    start_three_children()
                    os.kill(os.getpid(), signal.SIGKILL)
                return [pid for pid in noted("pids") if exists(pid)]
            task(lambda: 1, task_id="first")() >> t()
        """)
    )
    assert (run.state, run.values["t"]) == ("success", [])


def test_a_killed_fork_server_ends_only_its_own_tasks(home):
    # Reading the clock first keeps the load from getting a fork server of its own.
    file = home.write(
        '__import__("time").time()\n'
        + HEAVY
        + source("""
        def wait(ti):
            note("parents", os.getppid())
            while not noted("gate"):
                time.sleep(0.01)

        with DAG("d"):
            crash = task(lambda: os._exit(1), task_id="crash")()
            first = task(lambda: 1, task_id="first")()
            first >> task(wait, task_id="running")() >> crash
            crash >> task(lambda: os.getppid(), task_id="after", trigger_rule="all_done")()
        """)
    )
    process = home.start("run", file, "--run-id=r")
    heavy = psutil.Process(int(wait_until(lambda: home.lines("parents"))[0]))
    lean = heavy.parent()
    supervisor = lean.parent()
    assert "headrace.worker" in supervisor.cmdline()
    lean.kill()
    wait_until(lambda: any("--fork-server" in command_line(each) for each in home.processes()), "another root")
    (home.scratch / "gate").write_text("open")
    assert process.wait() == 0
    run = home.run(file, "--run-id=r")
    assert (run.states["running"], run.tasks["running"]["try_number"]) == ("success", 1)
    # Clearing up after the crash did not take the orphaned fork server for a leftover.
    assert run.values["after"] == heavy.pid
    assert home.processes() == []


def test_a_load_that_started_a_native_thread_is_not_shared(home):
    run = home.run(
        source("""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        with DAG("d"):
            for n in range(6):
                task(lambda: len(os.listdir("/proc/self/task")), task_id=f"t{n}")()
        """)
    )
    assert set(run.values.values()) == {2}


def test_a_reply_goes_to_the_call_that_asked_for_it(home):
    run = home.run(
        source("""
        import multiprocessing
        from airflow.sdk import Variable

        class Late(Exception):
            pass

        def late(*_):
            raise Late

        def call_for_ever():
            while True:
                Variable.set("large", Variable.get("large"))

        @task
        def t():
            Variable.set("large", "L" * 500_000), Variable.set("small", "s")
            signal.signal(signal.SIGALRM, late)
            answers = []
            for round in range(1, 16):
                try:
                    signal.setitimer(signal.ITIMER_REAL, round / 1000)
                    call_for_ever()
                except Late:
                    answers.append(Variable.get("small")[:9])
                (other := multiprocessing.get_context("fork").Process(target=call_for_ever)).start()
                other.join(round / 500), other.kill(), other.join()
                answers.append(Variable.get("small")[:9])
            return answers, len(Variable.get("large"))

        with DAG("d"):
            t()
        """)
    )
    assert run.values["t"] == [["s"] * 30, 500_000]


def test_huge_pages_change_no_data_and_leave_unused_memory_unused():
    code = """if True:
        import mmap, os, psutil
        from headrace.worker.forkserver import huge_pages

        full = os.urandom(1 << 20) * 16
        sparse = mmap.mmap(-1, 256 << 20, mmap.MAP_PRIVATE)
        sparse[:: 1 << 20] = b"x" * 256
        before, digest = psutil.Process().memory_info().rss, hash(memoryview(full)[1:])
        huge_pages.collapse(own_share=0)
        print(hash(memoryview(full)[1:]) == digest, psutil.Process().memory_info().rss - before < 64 << 20)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True True\n"


def test_objects_that_are_made_after_a_reservation_lie_in_it_and_malloc_goes_on():
    code = """if True:
        from headrace.worker.forkserver import huge_pages

        huge_pages.reserve(8 << 20)
        import mmap
        # As native libraries would, these come between the arenas that Python maps from now on.
        pieces = [([bytes(200) for _ in range(2500)], mmap.mmap(-1, 1 << 20)) for _ in range(10)]
        small = [each for objects, _ in pieces for each in objects]
        large = [bytes([number % 256]) * 10_000 for number in range(1000)]
        huge_pages.collapse(own_share=0)
        large += [bytes([number % 256]) * 10_000 for number in range(1000, 2000)]
        print(all(each == bytes([number % 256]) * 10_000 for number, each in enumerate(large)))
        ranges = [[int(each, 16) for each in line.split()[0].split("-")] for line in open("/proc/self/maps")]
        print(max(sum(low <= id(each) < high for each in small) for low, high in ranges) > len(small) / 2)
    """
    if not huge_pages.ARE_AVAILABLE:
        pytest.skip("this system has no transparent huge pages")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\nTrue\n"
