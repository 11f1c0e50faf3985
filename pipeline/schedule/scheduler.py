"""One asyncio loop that keeps workers busy until the backlog is empty. It knows nothing of Ray."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from ..errors import JobError
from ..output.parts import Staged, Task
from ..shortage import RowTooLargeError
from ..sources import Piece, Position, spread_pieces
from ..steps.failures import MAX_TRACEBACKS
from ..steps.steward import Questions, Stakes, Stewards
from .backlog import FIRST_SECONDS, MAX_FAILURES, SHARD_SECONDS, Backlog, Chunk, Shard
from .patience import Patience, Watched, WorkerDiedError, WorkerLostError
from .ration import Ration

SLOTS = 2  # shards that a worker holds: it reads or writes one while it scores the other
TICK_SECONDS = 0.25
RETRY_SECONDS = 0.25  # doubled for each further failure
STRAGGLER_SECONDS = 5.0
VERDICT_SECONDS = 10.0  # that a shard waits for another, before it is scored again in that one's place
SKIP_PATIENCE = 100  # times as long as a local disk would take
PASSING = (WorkerLostError, OSError, MemoryError)  # TimeoutError is an OSError
NEEDS_MEMORY = "No row is rejected for it, and what is written is kept. Submit again with more memory to resume."


class Worker(Watched, Protocol):
    async def run(self, task: Task, chunk: Chunk | None) -> Staged: ...
    async def answer(self, questions: Questions, pieces: list[Piece]) -> dict[tuple[int, str], Any]: ...
    def kill(self) -> None: ...


class Pool(Protocol):
    """Its calls and its workers' raise one of PASSING for what is worth another try, else JobError."""

    def size(self) -> int:
        """The most workers to ask for just now."""
        ...

    async def start_worker(self) -> Worker:
        """Waits for as long as there is no room for one."""
        ...

    async def stream(self, lane: int, piece: Piece, timeout: float) -> Chunk:
        """The first rows of `piece`. A lane keeps its place in the file between calls."""
        ...


class Publisher(Protocol):
    @property
    def schema(self) -> pa.Schema | None: ...

    async def publish(self, staged: Staged) -> bool:
        """False if it was staged before the schema was fixed, and with another."""
        ...


@dataclass(eq=False)
class _Flight:
    """A shard that is being scored, by two workers if it straggles. The first to finish is published."""

    shard: Shard
    since: float = field(default_factory=time.monotonic)
    attempts: int = 0
    running: int = 0
    settled: bool = False


class Scheduler:
    def __init__(
        self,
        backlog: Backlog,
        pool: Pool,
        sink: Publisher,
        patience: Patience,
        log: Callable[[str], None],
        show: Callable[[str], None],
        stewards: Stewards,
    ) -> None:
        """`log` is told what happens, and `show` what the user should see at once."""
        self._backlog, self._pool, self._sink = backlog, pool, sink
        self._patience, self._log, self._show = patience, log, show
        self._ration, self._too_large, self._shown = Ration(), set[Position](), set[str]()
        self._stewards, self._rows_left, self._has_asked = stewards, backlog.rows, False
        self.activity: str | None = None
        """What a worker is finding out for the stewards just now."""
        self._slots: dict[Worker, int] = {}
        # Dicts serve as ordered sets. This one holds the workers under their number of free slots.
        self._having: list[dict[Worker, None]] = [{} for _ in range(SLOTS + 1)]
        self._flights: dict[_Flight, None] = {}
        self._lanes: dict[int, int] = {}  # by file
        self._busy_lanes: set[int] = set()
        self._tasks: set[asyncio.Task] = set()
        self._wake = asyncio.Event()
        self._error: BaseException | None = None
        self._wanted = self._starting = self._failed_starts = 0
        self.most_workers = 0

    @property
    def workers(self) -> int:
        return len(self._slots)

    async def run(self) -> None:
        try:
            while self._backlog or self._flights or self._busy_lanes:
                self._hire()
                self._dispatch()
                self._stream()
                self._wake.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS):
                        await self._wake.wait()
                if self._error:
                    raise self._error
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            error = task.exception()
            self._error = self._error or error
        self._wake.set()

    def _hire(self) -> None:
        self._ration.grow()
        most = int(min(self._pool.size(), self._ration.workers))
        self._wanted = min(max(self._wanted, self._backlog.useful_workers()), most)
        while self.workers + self._starting < self._wanted:
            self._starting += 1
            self._spawn(self._start_worker())

    async def _start_worker(self) -> None:
        try:
            worker = await self._pool.start_worker()
            if not self._has_asked:
                await self._ask(worker)
            self._set_slots(worker, SLOTS)
            self._failed_starts = 0
            self.most_workers = max(self.most_workers, self.workers)
        except MemoryError as error:
            others = self.workers + self._starting - 1
            if not others and self._ration.workers == 1:
                raise JobError(f"Even one worker cannot load the job's steps: {error}.\n{NEEDS_MEMORY}") from error
            self._shrink(error, others)
        except PASSING as error:
            self._log(f"A worker did not start: {error}")
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILURES + self._wanted and not self.workers:
                raise JobError(f"No worker could start: {error}") from error
            await asyncio.sleep(RETRY_SECONDS * min(self._failed_starts, 40))
        finally:
            self._starting -= 1

    async def _ask(self, worker: Worker) -> None:
        """Only the first worker is asked: a row of the sample may be what kills it. The others score meanwhile."""
        self._has_asked, layout = True, self._backlog.layout
        workers = max(self._pool.size(), self.workers + self._starting)
        if not (questions := self._stewards.questions(Stakes(layout.total_rows, self._rows_left, workers))):
            return
        self.activity = min(each.activity for each in questions.values())
        pieces = spread_pieces(layout, max(each.sample_rows for each in questions.values()))
        try:
            due_seconds = sum(each.most_seconds for each in questions.values())
            self._stewards.learn(await self._patience.wait(worker.answer(questions, pieces), worker, due_seconds))
        except PASSING:
            worker.kill()
            raise
        finally:
            self.activity = None

    def _set_slots(self, worker: Worker, free: int | None) -> None:
        """None removes the worker."""
        if worker in self._slots:
            del self._having[self._slots.pop(worker)][worker]
        if free is not None:
            self._slots[worker] = free
            self._having[free][worker] = None

    def _dispatch(self) -> None:
        for free in range(SLOTS, 0, -1):
            while self._having[free] and (flight := self._next_flight(idle=free == SLOTS)):
                worker = next(iter(self._having[free]))
                slots = free if self._backlog.must_run_alone(flight.shard) or self._ration.is_tight else 1
                self._set_slots(worker, free - slots)
                self._flights[flight] = None
                flight.attempts += 1
                flight.running += 1
                self._spawn(self._attempt(flight, worker, slots))

    def _next_flight(self, *, idle: bool) -> _Flight | None:
        if len(self._flights) >= 2 * SLOTS * self.workers:
            return None  # publishing has fallen behind
        if shard := self._backlog.take(max(self.workers, min(self._wanted, 2 * self.workers)), idle=idle):
            return _Flight(shard)
        candidates = (f for f in self._flights if f.attempts == 1 and f.running and not f.shard.suspect)
        oldest = next(candidates, None) if idle else None
        if oldest and time.monotonic() - oldest.since > STRAGGLER_SECONDS + self._budget(oldest.shard):
            self._log(f"Running {self._backlog.describe(oldest.shard.span)} again on an idle worker, as it is late.")
            return oldest
        return None

    def _budget(self, shard: Shard) -> float:
        """After this much work a worker ends its shard early, and the rest returns to the backlog."""
        return min(max(2 * self._backlog.seconds_for(shard.rows), FIRST_SECONDS), 2 * SHARD_SECONDS)

    async def _attempt(self, flight: _Flight, worker: Worker, slots: int) -> None:
        shard, seconds = flight.shard, self._budget(flight.shard)
        pieces, briefs = list(self._backlog.layout.pieces(shard.span)), self._stewards.brief(seconds)
        task = Task(shard.span, pieces, seconds, self._sink.schema, shard.verdict, briefs, self._ration.rows)
        is_alone = self.workers + self._starting == 1 and slots == SLOTS
        try:
            outcome = await self._patience.wait(worker.run(task, shard.chunk), worker, SLOTS * task.seconds)
        except PASSING as error:
            outcome = error
        except JobError as error:
            self._show_tracebacks(error)
            raise
        self._show_tracebacks(outcome)
        self._stewards.take_back(outcome.briefs if isinstance(outcome, Staged) else briefs)
        if worker in self._slots:
            free = self._slots[worker] + slots
            is_spare = free == SLOTS and self.workers > self._ration.workers
            self._set_slots(worker, None if is_spare or isinstance(outcome, WorkerLostError | MemoryError) else free)
            if worker not in self._slots:
                worker.kill()
        if isinstance(outcome, MemoryError):
            self._make_room(shard, min(task.most_rows, shard.rows), outcome, is_alone=is_alone)
        self._wake.set()
        flight.running -= 1
        if flight.settled or (isinstance(outcome, Exception) and flight.running):
            return
        flight.settled = True
        await (
            self._commit(flight.shard, outcome) if isinstance(outcome, Staged) else self._retry(flight.shard, outcome)
        )
        del self._flights[flight]

    def _make_room(self, shard: Shard, rows: float, error: MemoryError, *, is_alone: bool) -> None:
        """The worker that ran out is not replaced. With nothing left to shrink, a shard gets one more try."""
        is_one_row = isinstance(error, RowTooLargeError)
        if is_alone and (is_one_row or rows <= 1):
            if shard.span.start in self._too_large:
                raise JobError(
                    f"Even one row on one worker does not fit in memory, in {self._backlog.describe(shard.span)}: "
                    f"{error}.\n{NEEDS_MEMORY}"
                ) from error
            self._too_large.add(shard.span.start)
        self._shrink(error, self.workers + self._starting, math.inf if is_one_row else rows)

    def _shrink(self, error: MemoryError, workers: int, rows_failed: float = math.inf) -> None:
        ration = self._ration
        ration.shrink(workers, rows_failed)
        rows = f", and {int(ration.rows):,} rows in a batch" if ration.rows < math.inf else ""
        self._show(f"Memory is short: {error}. Going on with at most {ration.workers:,} of the workers{rows}.")

    def _show_tracebacks(self, outcome: Staged | Exception) -> None:
        for place, text in getattr(outcome, "tracebacks", {}).items():
            if place not in self._shown and len(self._shown) < MAX_TRACEBACKS:
                self._shown.add(place)
                self._show(text)

    async def _commit(self, shard: Shard, staged: Staged) -> None:
        # Until the questions are answered the rate stays unknown, which keeps the shards short.
        if staged.part.rows_read and not shard.verdict and not self.activity:
            self._backlog.measure(staged.part.rows_read, sum(staged.seconds.values()), staged.least_seconds)
        self._backlog.add_rest(shard, staged.part.span.stop)
        deadline = time.monotonic() + VERDICT_SECONDS
        while (may_publish := self._stewards.verdict(staged.briefs, overdue=time.monotonic() > deadline)) is None:
            await asyncio.sleep(TICK_SECONDS / 10)
        if not (may_publish and await self._sink.publish(staged)):
            self._backlog.add(shard, staged.part.span)

    async def _retry(self, shard: Shard, cause: Exception) -> None:
        self._log(f"An attempt at {self._backlog.describe(shard.span)} failed: {cause}")
        if isinstance(cause, WorkerDiedError):
            self._backlog.add_deadly(shard, cause)
        elif isinstance(cause, MemoryError):
            self._backlog.add(shard, shard.span)
        else:
            await asyncio.sleep(RETRY_SECONDS * 2**shard.failures)
            self._backlog.add_failed(shard, cause)

    def _stream(self) -> None:
        """Streamers read on only when the workers have nearly used up what they have read."""
        for shard in list(self._backlog.unread) if self._backlog.chunks_ready <= 1 else ():
            lane = self._lanes.setdefault(shard.span.start.file, len(self._lanes) % max(1, self._wanted))
            if lane not in self._busy_lanes:
                self._busy_lanes.add(lane)
                self._backlog.take_unread(shard)
                self._spawn(self._read_chunk(lane, shard))

    async def _read_chunk(self, lane: int, shard: Shard) -> None:
        layout = self._backlog.layout
        timeout = self._patience.hang_seconds + SKIP_PATIENCE * layout.skip_seconds(shard.span.start)
        try:
            self._backlog.add_chunk(shard, await self._pool.stream(lane, next(layout.pieces(shard.span)), timeout))
        except PASSING as error:
            if isinstance(error, MemoryError):
                self._shrink(error, self.workers - 1)
            await self._retry(shard, OSError(f"reading ahead failed: {error}"))
        self._busy_lanes.remove(lane)
