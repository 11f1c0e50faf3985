"""The workers that a job has: how many to start, and which of them has a slot free."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence

from ..errors import JobError
from .backlog import MAX_FAILURES
from .pool import PASSING, SLOTS, Pool, Worker, WorkerLostError
from .ration import NEEDS_MEMORY, Ration

RESTART_SECONDS = 0.25  # times the starts that have failed
MAX_RESTART_SECONDS = 10.0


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
            del self.having[self._slots.pop(worker)][worker]
            worker.kill()
        else:
            self._set_free(worker, free)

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
