"""How long to wait for a worker that is overdue, which depends on what it is doing."""

import asyncio
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from .options import RunOptions
from .pool import Worker, WorkerDiedError, WorkerLostError

T = TypeVar("T")

BUSY_SHARE = 0.05  # of one CPU. An idle worker's own threads use about 0.01.
LOOK_SECONDS = 2.0
IO_PATIENCE = 10  # times run.hang_seconds


class Patience:
    def __init__(self, options: RunOptions, *, steps_wait: bool = False) -> None:
        self._io_seconds = math.inf if steps_wait else IO_PATIENCE * options.hang_seconds
        self.hang_seconds = options.hang_seconds
        self._compute_seconds = max(options.compute_seconds, options.hang_seconds)
        self._computing: dict[asyncio.Timeout, float] = {}

    @property
    def computing_seconds(self) -> float:
        """How long the oldest of the calls that are overdue, and still computing, has run."""
        now = time.monotonic()
        return now - min(self._computing.values(), default=now)

    async def wait(self, work: Awaitable[T], worker: Worker, due_seconds: float) -> T:
        """A call that is on time costs only a timer."""
        started, limit, watch = time.monotonic(), asyncio.timeout(None), None

        def begin_to_watch() -> None:
            nonlocal watch
            watch = asyncio.create_task(self._watch(worker, limit, started))
            watch.add_done_callback(lambda done: done.cancelled() or timer.cancelled() or limit.reschedule(0))

        timer = asyncio.get_running_loop().call_later(due_seconds, begin_to_watch)
        try:
            async with limit:
                return await work
        except TimeoutError:
            if watch and limit.expired():
                raise watch.result() from None
            raise
        finally:
            timer.cancel()
            if watch:
                watch.cancel()
                self._computing.pop(limit, None)

    async def _watch(self, worker: Worker, call: asyncio.Timeout, started: float) -> WorkerLostError:
        """Until patience runs out. CPU time is judged over all of `hang_seconds`, so a blip is not work."""
        hang, pause = self.hang_seconds, min(LOOK_SECONDS, self.hang_seconds / 2)
        used = used_when_busy = await _cpu_seconds(worker, 0.0)
        overdue_at = busy_at = waiting_at = time.monotonic()
        while True:
            await asyncio.sleep(pause)
            asked_at = time.monotonic()  # an answer that is slow to come tells nothing of the time since
            used_before, used, now = used, await _cpu_seconds(worker, used), time.monotonic()
            # The total falls when a child ends and its time is not passed on.
            if abs(used - used_before) > BUSY_SHARE * pause:
                self._computing[call] = started
            else:
                self._computing.pop(call, None)
            if abs(used - used_when_busy) > BUSY_SHARE * hang:
                used_when_busy, busy_at = used, now
            if asked_at - max(busy_at, waiting_at) > hang:
                if not await worker.waits_for_io():
                    return WorkerDiedError(f"the worker hung for over {hang:g} s (run.hang_seconds)")
                if now - busy_at > self._io_seconds:
                    return WorkerLostError(f"the worker waited over {self._io_seconds:g} s for a disk or a store")
                used_when_busy, waiting_at = used, now
            if busy_at - overdue_at > (most := self._compute_seconds):
                return WorkerDiedError(f"the worker computed for over {most:g} s (run.compute_seconds)")


async def _cpu_seconds(worker: Worker, otherwise: float) -> float:
    with suppress(WorkerLostError):  # the call that is waited for will tell
        return await worker.cpu_seconds()
    return otherwise
