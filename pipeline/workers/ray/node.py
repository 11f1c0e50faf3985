"""What is done on a node to tell the driver of it: its versions, and its workers' prints, CPU time and deaths."""

import ctypes
import io
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# What makes or reads the objects that pass between nodes. Ray checks its own version, and Python's.
MATCHING_PACKAGES = ("batchinfer", "numpy", "pyarrow", "llvmlite", "tokenizers", "pillow")
MAX_PRINTED_BYTES = 1 << 20  # in one look
_RAYS_OWN = re.compile(
    r"^(:(job_id|task_name|actor_name):|\[\d{4}-[\d :,-]+ [IWE] \d+ \d+\] \w+\.(cc|h):(?!.*Unhandled)).*\n?", re.M
)


class Sight(NamedTuple):
    printed: str
    offset: int
    cpu_seconds: float
    memory_kills: int


def versions() -> dict[str, str]:
    from importlib.metadata import distributions

    from ...storage import own_code

    found = {name: next((d.version for d in distributions(name=name)), "not installed") for name in MATCHING_PACKAGES}
    return found | {"batchinfer's code": own_code()[:12]}


def print_to(file: str) -> None:
    """From now on, all that this process and its children write to stdout and stderr."""
    flush_prints()
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    for name, number in [("stdout", 1), ("stderr", 2)]:
        os.dup2(descriptor, number)
        raw = io.BufferedWriter(io.FileIO(number, "w", closefd=False))
        # By whole lines, so that those of two workers do not mix.
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", line_buffering=True))
    os.close(descriptor)


def flush_prints() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)


def look(file: str, offset: int, pid: int | None) -> Sight:
    return Sight(*_printed_after(Path(file), offset), _cpu_seconds(pid) if pid else 0.0, memory_kills())


def memory_kills() -> int:
    """How many processes the kernel has killed for want of memory. It does not say which, and macOS says nothing."""
    with suppress(OSError):
        return sum(map(int, re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)))
    return 0


def _printed_after(file: Path, offset: int) -> tuple[str, int]:
    """Of a flood, its start and its end."""
    with suppress(OSError), file.open("rb") as source:
        size, half = file.stat().st_size - source.seek(offset), MAX_PRINTED_BYTES // 2
        printed = source.read(min(size, half))
        if size > MAX_PRINTED_BYTES:
            printed += f"\n[{size - MAX_PRINTED_BYTES:,} bytes left out]\n".encode()
            source.seek(offset + size - half)
        printed += source.read(offset + size - source.tell())
        return _RAYS_OWN.sub("", printed.decode(errors="backslashreplace")), offset + size
    return "", offset


def _cpu_seconds(pid: int) -> float:
    import psutil

    seconds = 0.0
    with suppress(psutil.Error):
        worker = psutil.Process(pid)
        for process in [worker, *worker.children(recursive=True)]:
            with suppress(psutil.Error):
                times = process.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
