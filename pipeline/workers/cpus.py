"""How many CPUs this process may use, and how many of them a library takes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..overlapping import Overlapping


@contextmanager
def _no_thread_pools() -> Iterator[None]:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"), ExitStack() as undo:
        if "TOKENIZERS_PARALLELISM" not in os.environ:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
            undo.callback(os.environ.pop, "TOKENIZERS_PARALLELISM", None)
        yield


NO_THREAD_POOLS = Overlapping(_no_thread_pools)
"""For workers that have a core each, and for a fork.

A fork stops OpenBLAS's threads, so that a product that uses them never ends, and makes `tokenizers` 0.22 warn.
"""


def usable_cpus(root: Path = Path("/")) -> int:
    """The least of its affinity and its cgroups' quotas. macOS has neither."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([allowed, *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """A group is bound by those above it too. A container may see its own at the top, whatever its name."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount, files = ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else ("", ["cpu.max"])
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no limit is written as `max`, or as -1
                words = " ".join((root / "sys/fs/cgroup" / mount / folder / file).read_text() for file in files)
                quota, period = map(int, words.split())
                if quota > 0:
                    yield quota // period
