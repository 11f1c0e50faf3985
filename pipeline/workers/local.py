"""The scheduler's workers and streamers, as threads of the driver. They start at once, and cannot be killed."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from ..output.parts import Staged
from ..schedule import Chunk, Task
from ..sources import Piece, Streamer
from ..steps import PreparedChain, Questions
from .blocking import fulfil
from .cpus import usable_cpus
from .loop import ShardScorer, as_passed_on
from .work import Work

T = TypeVar("T")

MEASURING_SECONDS = 2.0
STOPPING_SECONDS = 5.0
WAITING_THREADS = 4
LONG_CALLS = 3  # times as long a wait for rows tells nothing, where they come many at once


class Pace:
    """How long the rows that are left will take, going by those that have been scored."""

    def __init__(self, rows: int, held_rows: int = 0) -> None:
        """`held_rows` are in the threads' hands at any time, if a call takes so many that it lasts for seconds.

        Those are not left for anyone else, and neither are the next, which the threads take while Ray starts.
        """
        self._rows_left, self._opened, self._held_rows = rows, time.monotonic(), held_rows
        self._lock = threading.Lock()
        self.restart()

    def restart(self) -> None:
        with self._lock:
            self._first, self._latest = (time.monotonic(), self._rows_left) if self._held_rows else None, None

    def count(self, rows: int) -> None:
        with self._lock:
            self._rows_left -= rows
            self._latest = time.monotonic(), self._rows_left
            self._first = self._first or self._latest

    @property
    def seconds_left(self) -> float:
        """Until it is measured, or if no row comes, the wait so far is the best guess of the wait to come."""
        with self._lock:
            (began, rows_then), (latest, rows) = (each or (self._opened, 0) for each in (self._first, self._latest))
        waited = (time.monotonic() - latest) / (LONG_CALLS if self._held_rows else 1)
        is_measured = latest - began >= MEASURING_SECONDS and rows_then - rows >= max(self._held_rows, 1)
        return max(waited, (rows - 2 * self._held_rows) * (latest - began) / (rows_then - rows) if is_measured else 0)


class LocalPool:
    def __init__(self, work: Work, chain: PreparedChain) -> None:
        self._work, self._chain = work, chain
        self._size = work.options.run.workers or (WAITING_THREADS if work.chain.only_waits else usable_cpus())
        self._lanes: dict[int, Streamer] = {}
        self._threads: set[threading.Thread] = set()
        self.workers: list[LocalWorker] = []
        self.pace = Pace(work.rows, self._size * work.chain.least_rows * (work.chain.least_rows > 1))
        self.is_unsafe = False
        """Whether something has hung or run out of memory. Only a process can be rid of that."""

    def size(self) -> int:
        return self._size

    async def start_worker(self) -> "LocalWorker":
        scorer = await self.in_thread(ShardScorer, self._work.assignment, self._chain, self.pace.count)
        self.workers.append(LocalWorker(self, scorer, len(self.workers) + 1))
        return self.workers[-1]

    async def stream(self, lane: int, piece: Piece, timeout: float) -> Chunk:
        streamer = self._lanes.pop(lane, None) or Streamer(self._work.assignment.reader)
        try:
            async with asyncio.timeout(timeout):
                span, batches = await self.in_thread(streamer.read, piece)
        except (TimeoutError, MemoryError):
            self.is_unsafe = True
            raise
        self._lanes[lane] = streamer
        return Chunk(span, sum(map(len, batches)), batches)

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        """A daemon, so that one that hangs does not keep Python from ending."""
        future = Future()
        thread = threading.Thread(None, fulfil, "batchinfer-worker", (future, function, *arguments), daemon=True)
        thread.start()
        self._threads = {thread, *(each for each in self._threads if each.is_alive())}
        try:
            return await asyncio.wrap_future(future)
        except Exception as error:
            raise as_passed_on(error) from error.__cause__

    async def aclose(self) -> None:
        """What is still being scored stops after its batch, and deletes what it has staged."""
        for worker in self.workers:
            worker.stop()
            worker.retire()
        deadline = time.monotonic() + STOPPING_SECONDS
        while any(thread.is_alive() for thread in self._threads) and time.monotonic() < deadline:
            await asyncio.sleep(0.002)


class LocalWorker:
    def __init__(self, pool: LocalPool, scorer: ShardScorer, number: int) -> None:
        self._pool, self._number = pool, number
        self._scorer: ShardScorer | None = scorer
        self.stop = scorer.stopping.set

    async def run(self, task: Task, chunk: Chunk | None) -> Staged:
        assert self._scorer
        staged = await self._pool.in_thread(self._scorer.run, task, chunk and chunk.batches)
        return replace(staged, worker=f"{staged.worker}/{self._number}")

    async def answer(self, questions: Questions, pieces: list[Piece]) -> dict[tuple[int, str], Any]:
        assert self._scorer
        answers = await self._pool.in_thread(self._scorer.answer, questions, pieces)
        self._pool.pace.restart()  # a narrower precision is faster
        return answers

    async def cpu_seconds(self) -> float:
        return time.process_time()

    async def waits_for_io(self) -> bool:
        return ShardScorer.waits_for_io()

    def retire(self) -> None:
        """Its engines are freed once it has finished the shards that it holds."""
        self._scorer = None

    def kill(self) -> None:
        self.stop()
        self._pool.is_unsafe = True
