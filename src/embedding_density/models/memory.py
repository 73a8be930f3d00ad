"""Measuring how much more main memory this process may use."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import InputError

_ENV_VAR = "EMBEDDING_DENSITY_MEMORY_GB"


def spare_main_memory() -> int:
    """Measure the bytes left under the tightest limit: free RAM, the environment variable, rlimits or cgroups."""
    process = psutil.Process()
    used = process.memory_info()
    spare = [psutil.virtual_memory().available]
    if (limit := os.environ.get(_ENV_VAR)) is not None:
        try:
            spare.append(int(float(limit) * 1e9) - used.rss)
        except ValueError, OverflowError:
            raise InputError(f"{_ENV_VAR} must be a number of gigabytes, but it is {limit!r}.") from None
    if psutil.LINUX:
        limits = {psutil.RLIMIT_DATA: used.data, psutil.RLIMIT_AS: used.vms}
        spare += [cap - taken for kind, taken in limits.items() if (cap := process.rlimit(kind)[0]) >= 0]
        spare += [cap - (used.rss - used.shared) for cap in _container_limits()]
    return int(min(spare))


def _container_limits() -> list[int]:
    """Read the cgroup memory limits. In a container or a batch job, the system reports the whole machine's memory."""
    files, limits = [Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")], []
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files += ["/sys/fs/cgroup" / group / "memory.max" for group in (own, *own.parents)]
    for file in files:
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return limits
