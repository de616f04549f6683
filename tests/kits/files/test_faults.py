"""What goes wrong is named, and leaves no target and no process."""

import gzip
import logging
import os
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

from headrace.kits.files import TransformError, sources, targets, transform_lines
from headrace.model.errors import HeadraceError
from headrace.system.cpu_count import usable_cores
from tests.kits.files.archives import make_zip, replace_bytes
from tests.support.home import wait_until

ROWS = "".join(f"{n}\n" for n in range(1, 5001))


def refusal(source="in.zip", function=str, target="out.zip", kind=TransformError, **options):
    before = set(os.listdir()), set(psutil.Process().children())
    with pytest.raises(kind) as caught:
        transform_lines(source, target, function, **{"workers": 2, "block_bytes": 1000} | options)
    assert (set(os.listdir()), set(psutil.Process().children())) == before
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.slow
def test_a_bad_archive_names_its_member():
    make_zip("in.zip", {"a.csv": ROWS, "b.csv": ROWS + "end"}, zipfile.ZIP_STORED)
    whole = Path("in.zip").read_bytes()
    replace_bytes("in.zip", b"end", b"END")
    assert refusal().startswith('"b.csv": it is damaged')
    Path("in.zip").write_bytes(whole[:-1000])
    assert refusal().startswith('"b.csv": ') and "cut short" in refusal()
    Path("in.zip").write_text("<html>Not found</html>")
    assert "not a ZIP" in refusal()
    for field, value, reason in [("flag_bits", 1, "it is encrypted"), ("compress_type", 98, "its compression method")]:
        with zipfile.ZipFile("in.zip", "w") as archive:
            archive.writestr("a.csv", ROWS)
            setattr(archive.getinfo("a.csv"), field, value)
        assert refusal().startswith(f'"a.csv": {reason}')
    packed = gzip.compress(ROWS.encode())
    for data in (packed[:-3], packed[:500], packed[:-6] + b"\0" * 6, packed + b"junk", b"text", b""):
        Path("a.csv.gz").write_bytes(data)
        assert refusal("a.csv.gz").startswith('"a.csv'), data


def test_bytes_in_another_encoding_name_their_line_and_an_old_target_stays():
    make_zip("in.zip", {"订单.csv": (ROWS + "深圳\n").encode("gbk")})
    Path("out.zip").write_text("yesterday's")
    assert refusal().startswith('"订单.csv", line 5001: the bytes c9 are not utf-8; pass the encoding')
    assert Path("out.zip").read_text() == "yesterday's"


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("error", [KeyError("k"), StopIteration(), SystemExit(0)])
def test_an_exception_names_its_line(error, workers):
    def choosy(line):
        if line == "4321":
            raise error
        return line

    found = refusal(make_zip("in.zip", {"a.csv": ROWS}), choosy, workers=workers)
    assert found.startswith(f'"a.csv", line 4321: the function raised {type(error).__name__}')
    assert workers == 1 or "in choosy" in found, "the worker's traceback is shown"


def test_a_worker_that_dies_ends_the_work_even_if_another_is_stuck():
    def deadly(line):
        if line == "1":
            wait_until(Path("../stuck").exists)
            os.kill(os.getpid(), signal.SIGKILL)
        Path("../stuck").touch()
        threading.Event().wait()

    make_zip("in.zip", {"a.csv": ROWS})
    assert refusal(function=deadly).startswith('"a.csv", line 1: a worker process died of signal 9')
    assert "exited with status 3" in refusal(function=lambda line: os._exit(3))


def test_workers_end_when_their_parent_is_killed():
    make_zip("in.zip", {"a.csv": ROWS})
    script = """if 1:
        import os
        from headrace.kits.files import transform_lines
        parent = os.getpid()
        transform_lines("in.zip", "out.zip", lambda line: os.kill(parent, 9), workers=3)
    """
    # The pipe ends only when the workers, who share it, have.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -9
    assert not Path("out.zip").exists()


def test_an_endless_line_is_refused_without_reading_on():
    assert refusal("/dev/zero").startswith('"zero", line 1: the line is longer than 16,777,216 bytes')
    Path("in.txt").write_text("123\n1234")
    assert transform_lines("in.txt", "out.txt", str, max_line_bytes=4)["lines_written"] == 2
    assert "line 1" in refusal("in.txt", max_line_bytes=3)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"source": "absent.zip"}, "there is no file"),
        ({"source": None, "kind": HeadraceError}, "must be a path or a URL"),
        ({"source": "sftp://me:hunter2@127.0.0.1/a", "kind": HeadraceError}, "the source has a password"),
        ({"target": "out.tar.gz"}, "not supported"),
        ({"target": "out.gz"}, "2 files to transform"),
        ({"members": "*.tsv"}, 'begins with "a", "b"'),
        ({"function": "text"}, "without calling it"),
        ({"function": str.encode}, "returned b'1'"),
        ({"encodng": "gbk"}, 'did you mean "encoding"'),
        ({"encoding": "base64"}, "not an encoding"),
        ({"workers": 0}, "above zero"),
        ({"level": 10}, "0 to 9"),
        ({"header": 2}, "True, False or a function"),
        ({"batch": "pandas"}, '"arrow", "polars"'),
        ({"batch": "arrow", "function": lambda column: column[1:]}, "1 values for the 2 lines"),
        ({"batch": "arrow", "function": lambda column: column.cast(pa.int8())}, "a column of int8"),
        ({"batch": "arrow", "function": list}, "returned a list"),
        ({"batch": "arrow", "function": lambda column: 1 / 0}, "in the 2 lines from this one"),
    ],
)
def test_a_wrong_argument_is_explained(arguments, reason):
    make_zip("in.zip", {"a": "1\n2\n", "b": ""})
    assert reason in refusal(**arguments)


@pytest.mark.parametrize("target", ["out.txt", "out.zip"])
def test_a_write_that_fails_in_the_background_leaves_no_target(monkeypatch, target):
    def fsync(descriptor):
        if threading.current_thread() is not caller:
            raise OSError("the disk failed")

    Path("in.txt").write_text("a\n")
    caller = threading.current_thread()
    monkeypatch.setattr(targets, "_SYNC_EVERY_BYTES", 1)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="the disk failed"):
        transform_lines("in.txt", target, str.upper, workers=1)
    assert [path.name for path in Path().iterdir()] == ["in.txt"]


def test_progress_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(sources, "REPORT_SECONDS", 0)
    with caplog.at_level(logging.INFO):
        transform_lines(make_zip("in.zip", {"a": "1\n2\n3\n"}), "out.zip", {"1": "one"}.get, block_bytes=2)
    assert caplog.messages[-2].endswith('% of in.zip: "a", line 3')
    assert caplog.messages[-1].endswith("out.zip: 1 lines of 3")


def test_a_quota_limits_the_cores(monkeypatch):
    def cores_with(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        return usable_cores(Path())

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    assert cores_with("proc/self/cgroup", "0::/system.slice/headrace.service\n") == 16
    assert cores_with("sys/fs/cgroup/cpu.max", "max 100000\n") == 16
    assert cores_with("sys/fs/cgroup/cpu.max", "800000 100000\n") == 8
    assert cores_with("sys/fs/cgroup/system.slice/cpu.max", "350000 100000\n") == 4
    assert cores_with("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n") == 4
    assert cores_with("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n") == 4
    assert cores_with("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n") == 1


def test_a_csv_record_that_spans_lines_is_refused_unless_that_is_allowed():
    plain = '1,5" pipe\r\n2,"a ""b"", c"\r\n3,"d,"\r\n'
    transform_lines(make_zip("plain.zip", {"a.csv": plain}), "plain.txt", str)
    make_zip("in.zip", {"a.csv": plain + '4,"two\r\nlines"\r\n'})
    assert transform_lines("in.zip", "split.txt", str, split_fields=True)["lines_read"] == 5
    Path("split.txt").unlink(), Path("plain.txt").unlink()
    assert refusal().startswith('"a.csv", line 4: a quoted field goes on in the next line')
