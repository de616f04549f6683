"""How many cores this process may use."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headrace.system import host


def usable_cores(root: Path = Path("/")) -> int:
    """Return the cores in the CPU affinity mask, or fewer under a cgroup quota, as containers and systemd set."""
    return min([host.core_count(), *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    top = root / "sys/fs/cgroup"
    own = Path()
    with suppress(OSError, IndexError):
        own = Path((root / "proc/self/cgroup").read_text().split("0::/")[1].strip())
    version_2 = [[top / group / "cpu.max"] for group in (own, *own.parents)]
    version_1 = [top / "cpu/cpu.cfs_quota_us", top / "cpu/cpu.cfs_period_us"]
    for files in (*version_2, version_1):
        # No quota is written as "max" or as -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                yield math.ceil(quota / period)
