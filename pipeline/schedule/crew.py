"""The workers that a job has: how many to start, how many memory allows, and which have a slot free."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence

from ..errors import JobError
from ..shortage import RowTooLargeError
from ..sources import Position, Span
from .backlog import MAX_FAILURES, Shard
from .pool import PASSING, SLOTS, Pool, Worker, WorkerLostError

RESTART_SECONDS = 0.25  # times the starts that have failed
MAX_RESTART_SECONDS = 10.0
SHRINK = 8  # each step down costs a process, so take few
CALM_SECONDS = 30.0
NEEDS_MEMORY = "No row is rejected for it, and what is written is kept. Submit again with more memory to resume."


class Ration:
    """The most workers, and rows in a call, that memory allows. Both grow again while all is calm, ever more warily."""

    def __init__(self, show: Callable[[str], None], describe: Callable[[Span], str]) -> None:
        self._show, self._describe, self._too_large = show, describe, set[Position]()
        self.workers = self.rows = math.inf
        self._calm_seconds, self._changed_at, self._has_grown = CALM_SECONDS, -math.inf, False

    @property
    def is_tight(self) -> bool:
        return time.monotonic() - self._changed_at < self._calm_seconds

    def make_room(self, error: MemoryError, shard: Shard, call_rows: float, workers: int, *, is_alone: bool) -> None:
        """`workers` leaves out the one that ran out. With nothing left to shrink, a shard gets one more try."""
        is_one_row, rows = isinstance(error, RowTooLargeError), min(call_rows, shard.rows)
        if is_alone and (is_one_row or rows <= 1) and not shard.again:
            if shard.span.start in self._too_large:
                raise JobError(
                    f"Even one row on one worker does not fit in memory, in {self._describe(shard.span)}: "
                    f"{error}.\n{NEEDS_MEMORY}"
                ) from error
            self._too_large.add(shard.span.start)
        self.shrink(error, workers, math.inf if is_one_row or shard.again else rows)

    def shrink(self, error: MemoryError, workers: int, rows_failed: float = math.inf) -> None:
        self.workers = min(self.workers, max(1, workers))
        self.rows = min(self.rows, max(1, rows_failed / SHRINK))
        self._calm_seconds *= 1 + self._has_grown
        self._changed_at, self._has_grown = time.monotonic(), False
        rows = f", and {int(self.rows):,} rows in a batch" if self.rows < math.inf else ""
        self._show(f"Memory is short: {error}. Going on with at most {self.workers:,} of the workers{rows}.")

    def grow(self) -> None:
        if self.workers < math.inf and not self.is_tight:
            self.workers, self.rows = self.workers + max(1, self.workers // 4), 2 * self.rows
            self._changed_at, self._has_grown = time.monotonic(), True


class Crew:
    def __init__(
        self, pool: Pool, ration: Ration, welcome: Callable[[Worker], Awaitable[None]], log: Callable[[str], None]
    ) -> None:
        """A new worker gets no shard until `welcome` has done with it."""
        self._pool, self._ration, self._welcome, self._log = pool, ration, welcome, log
        self._slots: dict[Worker, int] = {}
        self.having: list[dict[Worker, None]] = [{} for _ in range(SLOTS + 1)]
        """The workers under their number of free slots, as ordered sets."""
        self._starting = self._failed_starts = 0
        self.wanted = self.most = 0

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def hired(self) -> int:
        """Those that are starting included."""
        return len(self) + self._starting

    def hire(self, useful: int) -> Sequence[Coroutine]:
        self._ration.grow()
        for worker in filter(self._slots.__contains__, self._pool.recalled()):
            self._dismiss(worker)
        self.wanted = int(min(max(self.wanted, useful), self._pool.size(), self._ration.workers))
        starts = [self._start() for _ in range(self.wanted - self.hired)]
        self._starting += len(starts)
        return starts

    def occupy(self, worker: Worker, slots: int) -> None:
        self._set_free(worker, self._slots[worker] - slots)

    def release(self, worker: Worker, slots: int, outcome: object) -> None:
        """It is dismissed if that was the end of it, or if it is idle and there is no memory for it."""
        if worker not in self._slots:
            return
        free = self._slots[worker] + slots
        if isinstance(outcome, (WorkerLostError, MemoryError)) or (free == SLOTS and len(self) > self._ration.workers):
            self._dismiss(worker)
            worker.kill()
        else:
            self._set_free(worker, free)

    def _dismiss(self, worker: Worker) -> None:
        del self.having[self._slots.pop(worker)][worker]

    def _set_free(self, worker: Worker, free: int) -> None:
        self.having[self._slots.get(worker, 0)].pop(worker, None)
        self._slots[worker], self.having[free][worker] = free, None

    async def _start(self) -> None:
        try:
            await self._welcome(worker := await self._pool.start_worker())
            self._set_free(worker, SLOTS)
            self._failed_starts, self.most = 0, max(self.most, len(self))
        except MemoryError as error:
            if self.hired == self._ration.workers == 1:
                raise JobError(f"Even one worker cannot load the job's steps: {error}.\n{NEEDS_MEMORY}") from error
            self._ration.shrink(error, self.hired - 1)
        except PASSING as error:
            self._log(f"A worker did not start: {error}")
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILURES + self.wanted and not self._slots:
                raise JobError(f"No worker could start: {error}") from error
            await asyncio.sleep(min(RESTART_SECONDS * self._failed_starts, MAX_RESTART_SECONDS))
        finally:
            self._starting -= 1
