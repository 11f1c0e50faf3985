"""What can be seen of a node's workers only from outside them: their CPU time, what they print, and why they die."""

import asyncio
import ctypes
import io
import os
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...shortage import LAST_WORDS

MAX_PRINTED_BYTES = 1 << 20  # in one look
_RAYS_OWN = re.compile(
    r"^(:(job_id|task_name|actor_name):|\[\d{4}-[\d :,-]+ [IWE] \d+ \d+\] \w+\.(cc|h):(?!.*Unhandled)).*\n?", re.M
)


class Sight(NamedTuple):
    printed: str
    offset: int
    cpu_seconds: float
    memory_kills: int


class Lookout:
    """A node's workers all print to one file there, which outlives them. `look_on_node` runs `look` on that node."""

    def __init__(self, file: str, look_on_node: Callable[..., Awaitable[Sight]], show: Callable[[str], None]) -> None:
        self.file, self._look_on_node, self._show = file, look_on_node, show
        self._offset = 0
        self._turn = asyncio.Lock()
        self.last_words = 0
        """How many processes have said that they end for want of memory."""

    async def look(self, pid: int | None = None) -> Sight:
        """Whatever the purpose, it shows what has been printed since the last look."""
        async with self._turn:
            sight = await self._look_on_node(self.file, self._offset, pid)
            self._offset = sight.offset
            self.last_words += len(LAST_WORDS.findall(sight.printed))
            if sight.printed:
                self._show(sight.printed)
            return sight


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
