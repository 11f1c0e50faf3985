"""How long to wait for a worker that is overdue, which depends on what it is doing."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from .options import RunOptions

T = TypeVar("T")

BUSY_SHARE = 0.05  # of one CPU. Ray's own threads in an idle worker use about 0.01.
LOOK_SECONDS = 2.0
IO_PATIENCE = 10  # times run.hang_seconds


class WorkerLostError(Exception):
    """The worker is gone with its node, or out of reach, or waits in vain for a disk or a store."""


class WorkerDiedError(WorkerLostError):
    """The worker's process died or hung while its node lived, so a row may be to blame."""


class Watched(Protocol):
    async def cpu_seconds(self) -> float:
        """Of its process and that one's children, as seen from outside: a call that holds the GIL answers nothing."""
        ...

    async def waits_for_io(self) -> bool:
        """False if it does not answer."""
        ...


class Patience:
    def __init__(self, options: RunOptions) -> None:
        self.hang_seconds = options.hang_seconds
        self._compute_seconds = max(options.compute_seconds, options.hang_seconds)
        self._computing: dict[asyncio.Future, float] = {}

    @property
    def computing_seconds(self) -> float:
        """How long the oldest of the calls that are overdue, and still computing, has run."""
        now = time.monotonic()
        return now - min(self._computing.values(), default=now)

    async def wait(self, work: Awaitable[T], worker: Watched, due_seconds: float) -> T:
        started, running = time.monotonic(), asyncio.ensure_future(work)
        waited: list[asyncio.Future[Any]] = [running]
        try:
            if not (await asyncio.wait(waited, timeout=due_seconds))[0]:
                waited.append(asyncio.ensure_future(self._watch(worker, running, started)))
                await asyncio.wait(waited, return_when=asyncio.FIRST_COMPLETED)
            return (running if running.done() else waited[-1]).result()
        finally:
            self._computing.pop(running, None)
            for each in waited:
                _ = each.cancel() or each.cancelled() or each.exception()

    async def _watch(self, worker: Watched, call: asyncio.Future, started: float) -> None:
        """Raises when patience runs out. CPU time is judged over all of `hang_seconds`, so a blip is not work."""
        hang, pause = self.hang_seconds, min(LOOK_SECONDS, self.hang_seconds / 2)
        used = used_when_busy = await _cpu_seconds(worker, 0.0)
        overdue_at = busy_at = waiting_at = time.monotonic()
        while True:
            await asyncio.sleep(pause)
            used_before, used, now = used, await _cpu_seconds(worker, used), time.monotonic()
            # The total falls when a child ends and its time is not passed on.
            if abs(used - used_before) > BUSY_SHARE * pause:
                self._computing[call] = started
            else:
                self._computing.pop(call, None)
            if abs(used - used_when_busy) > BUSY_SHARE * hang:
                used_when_busy, busy_at = used, now
            if now - max(busy_at, waiting_at) > hang:
                if not await worker.waits_for_io():
                    raise WorkerDiedError(f"the worker hung for over {hang:g} s (run.hang_seconds)")
                if now - busy_at > IO_PATIENCE * hang:
                    raise WorkerLostError(f"the worker waited over {IO_PATIENCE * hang:g} s for a disk or a store")
                used_when_busy, waiting_at = used, now
            if busy_at - overdue_at > self._compute_seconds:
                raise WorkerDiedError(f"the worker computed for over {self._compute_seconds:g} s (run.compute_seconds)")


async def _cpu_seconds(worker: Watched, otherwise: float) -> float:
    with suppress(WorkerLostError):  # the call that is waited for will tell
        return await worker.cpu_seconds()
    return otherwise
