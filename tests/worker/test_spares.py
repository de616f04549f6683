"""What is done ahead of a task: the root fork server's warm-up, and a spare's copying of pages."""

import subprocess
import sys

import pytest

from headrace.system import host

ON_LINUX = pytest.mark.skipif(not host.IS_LINUX, reason="only Linux tells which pages a process has copied")
PAGES = """
import ctypes, mmap, os
from array import array
from headrace.worker.forkserver import page_map, prefault
from headrace.worker.messages import Pages

memory = mmap.mmap(-1, 64 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
memory[:] = original = os.urandom(len(memory))
start = ctypes.addressof(ctypes.c_char.from_buffer(memory))

def copied(mappings):
    offsets = (each - start for each in array("L", prefault.used_pages(mappings).written))
    return [each // mmap.PAGESIZE for each in offsets if 0 <= each < len(memory)]

def touch(*addresses, is_interrupted=bool):
    packed = array("L", addresses).tobytes()
    prefault.touch(Pages(packed, packed), is_interrupted)

if os.fork():
    os._exit(os.wait()[1])
mappings = page_map.mappings()
"""


def output_of(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


@ON_LINUX
def test_a_fork_lists_the_pages_that_it_wrote_to_and_not_those_that_it_read():
    code = "memory[3 * mmap.PAGESIZE] = memory[9 * mmap.PAGESIZE] = memory[20 * mmap.PAGESIZE]\nprint(copied(mappings))"
    assert output_of(PAGES + code) == "[3, 9]"


@ON_LINUX
def test_pages_are_copied_ahead_unchanged_until_an_order_comes_whatever_the_addresses():
    code = """
touch(start + 5 * mmap.PAGESIZE, start + 7 * mmap.PAGESIZE + 1, 0)
touch(start, is_interrupted=lambda: True)
for address in (0, 2**63, ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value):
    touch(address)
print(copied(mappings), memory[:] == original)
"""
    assert output_of(PAGES + code) == "[5, 7] True"


def test_the_warm_up_runs_its_tasks_and_leaves_nothing_behind(tmp_path):
    code = f"""
import os, sys
from headrace.settings import Settings
from headrace.sdk.core import loading, runtime
from headrace.sdk.task_runtime import context
from headrace.worker.forkserver import reuse
from headrace.worker.runner import dispatch, process

results, result_of = [], dispatch.result_of
dispatch.result_of = lambda *arguments: results.append(result_of(*arguments)) or results[-1]
before = dict(os.environ), reuse.open_files()
process.prepare(Settings(home={str(tmp_path)!r}), [])
assert (dict(os.environ), reuse.open_files()) == before
assert 'croniter' in sys.modules
assert not (loading.registered or context.running or any(runtime.parsing))
print(sorted({{type(each.outcome).__name__ for each in results}}))
"""
    assert output_of(code) == "['Skipped', 'Succeeded']"
