"""One asyncio loop that hands out shards and publishes what comes back, until the backlog is empty."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from ..errors import JobError
from ..output.parts import Staged
from ..sources import spread_pieces
from ..steps import Briefs, Stakes, Stewards
from ..steps.failures import MAX_TRACEBACKS
from .backlog import FIRST_SECONDS, SHARD_SECONDS, Backlog, Shard
from .budget import Budget
from .crew import Crew, Ration
from .patience import Patience
from .pool import PASSING, SLOTS, Pool, Task, Worker, WorkerDiedError

if TYPE_CHECKING:
    from ..output.sink import Sink

TICK_SECONDS = 0.25
ASKING_SECONDS = 0.005
RETRY_SECONDS = 0.25  # doubled for each further failure
STRAGGLER_SECONDS = 5.0
DEAR_SECONDS = 30.0  # for a shard whose steps take many rows at once
SKIP_PATIENCE = 100  # times as long as a local disk would take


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
        sink: "Sink",
        patience: Patience,
        log: Callable[[str], None],
        show: Callable[[str], None],
        stewards: Stewards,
        token_budget: int | None = None,
    ) -> None:
        """`log` is told what happens, and `show` what the user should see at once."""
        self._backlog, self._pool, self._sink, self._patience = backlog, pool, sink, patience
        self._log, self._show, self._shown = log, show, set[str]()
        self._stewards, self._rows_left, self._has_asked = stewards, backlog.rows, False
        self._tokens = Budget(token_budget)
        self._ration = Ration(show, backlog.describe)
        self._crew = Crew(pool, self._ration, self._ask, log)
        self._lane_of_file, self._busy_lanes = dict[int, int](), set[int]()
        self._flights: dict[_Flight, None] = {}  # an ordered set
        self._waiting, self._asking = 0, asyncio.Lock()  # for the stewards' verdict
        self._tasks: set[asyncio.Task] = set()
        self._wake = asyncio.Event()
        self._error: BaseException | None = None
        self.activity: str | None = None
        """What a worker is finding out for the stewards just now."""
        self.has_seen_death = False

    @property
    def workers(self) -> int:
        """One that has been recalled still counts until another has come."""
        return len(self._crew) or min(len(self._flights), self._crew.most)

    @property
    def most_workers(self) -> int:
        return self._crew.most

    async def run(self) -> None:
        """Rows are left in the backlog only if the budget is spent."""
        backlog = self._backlog
        try:
            while (backlog and self._tokens.rows) or self._flights or self._busy_lanes:
                for work in chain(self._crew.hire(backlog.useful_workers()), self._dispatch(), self._read_ahead()):
                    self._tasks.add(task := asyncio.create_task(work))
                    task.add_done_callback(self._on_done)
                self._wake.clear()
                tick = asyncio.get_running_loop().call_later(TICK_SECONDS, self._wake.set)
                await self._wake.wait()
                tick.cancel()
                if self._error:
                    raise self._error
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _on_done(self, task: asyncio.Task) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            error = task.exception()
            self._error = self._error or error
        self._wake.set()

    async def _ask(self, worker: Worker) -> None:
        """Only the first worker is asked: a row of the sample may be what kills it. The others score meanwhile."""
        if self._has_asked:
            return
        self._has_asked, layout = True, self._backlog.layout
        stakes = Stakes(layout.total_rows, self._rows_left, max(self._pool.size(), self._crew.hired))
        if not (questions := self._stewards.questions(stakes)):
            return
        self.activity = min(each.activity for each in questions.values())
        pieces = spread_pieces(layout, max(each.sample_rows for each in questions.values()))
        try:
            due_seconds = sum(each.most_seconds for each in questions.values())
            self._stewards.learn(await self._patience.wait(worker.answer(questions, pieces), worker, due_seconds))
        except PASSING:
            worker.kill()
            self._stewards.learn(dict.fromkeys(questions))
            raise
        finally:
            self.activity = None

    def _dispatch(self) -> Iterator[Coroutine]:
        for free in range(SLOTS, 0, -1):
            while (workers := self._crew.having[free]) and (flight := self._next_flight(idle=free == SLOTS)):
                worker = next(iter(workers))
                slots = free if self._backlog.must_run_alone(flight.shard) or self._ration.is_tight else 1
                self._crew.occupy(worker, slots)
                self._flights[flight] = None
                flight.attempts += 1
                flight.running += 1
                yield self._attempt(flight, worker, slots, self._tokens.promise(flight.shard.rows))

    def _next_flight(self, *, idle: bool) -> _Flight | None:
        workers = len(self._crew)
        if len(self._flights) - self._waiting >= 2 * SLOTS * workers:
            return None  # publishing has fallen behind
        if not self._tokens.rows:
            return None
        sharing = max(workers, min(self._crew.wanted, 2 * workers))
        if shard := self._backlog.take(sharing, idle=idle, busy_seconds=self._busy_seconds() if idle else 0):
            return _Flight(shard)
        candidates = (f for f in self._flights if f.attempts == 1 and f.running and not f.shard.suspect)
        oldest = next(candidates, None) if idle and self._backlog.least_rows == 1 else None
        if oldest and time.monotonic() - oldest.since > STRAGGLER_SECONDS + self._budget(oldest.shard):
            self._log(f"Running {self._backlog.describe(oldest.shard.span)} again on an idle worker, as it is late.")
            return oldest
        return None

    def _busy_seconds(self) -> float:
        backlog, now = self._backlog, time.monotonic()
        running = (each for each in self._flights if each.running) if backlog.least_rows > 1 else ()
        return sum(max(each.since + backlog.seconds_for(each.shard.rows) - now, 0) for each in running)

    def _budget(self, shard: Shard) -> float:
        """After this much work a worker ends its shard early, and the rest returns to the backlog."""
        seconds = 2 * self._backlog.seconds_for(shard.rows)
        if self._backlog.least_rows > 1:
            return max(seconds, DEAR_SECONDS)
        return min(max(seconds, FIRST_SECONDS), 2 * SHARD_SECONDS)

    async def _attempt(self, flight: _Flight, worker: Worker, slots: int, allowed: float) -> None:
        shard, outcome = flight.shard, await self._run_on(worker, slots, flight.shard, allowed)
        used = (outcome.part.rows_read, sum(outcome.tokens.values())) if isinstance(outcome, Staged) else (0, 0)
        self._tokens.settle(allowed, *used)
        self._wake.set()
        flight.running -= 1
        if flight.settled or (isinstance(outcome, Exception) and flight.running):
            return
        flight.settled = True
        await (self._commit(shard, outcome) if isinstance(outcome, Staged) else self._retry(shard, outcome))
        del self._flights[flight]

    async def _run_on(self, worker: Worker, slots: int, shard: Shard, allowed: float) -> Staged | Exception:
        seconds, pieces = self._budget(shard), list(self._backlog.layout.pieces(shard.span))
        briefs = self._stewards.brief(seconds, again=shard.again)
        task = Task(shard.span, pieces, seconds, self._sink.schema, shard.verdict, briefs, self._ration.rows, allowed)
        is_alone = slots == SLOTS and self._crew.hired == 1
        try:
            outcome = await self._patience.wait(worker.run(task, shard.chunk), worker, SLOTS * seconds)
            self._stewards.take_back(outcome.briefs)
        except (*PASSING, JobError) as error:
            outcome, died = error, isinstance(error, WorkerDiedError | MemoryError)
            self._stewards.take_back(briefs, died=died)
            self.has_seen_death |= died
        for key, text in getattr(outcome, "tracebacks", {}).items():
            if key not in self._shown and len(self._shown) < MAX_TRACEBACKS:
                self._shown.add(key)
                self._show(text)
        if isinstance(outcome, JobError):
            raise outcome
        self._crew.release(worker, slots, outcome)
        if isinstance(outcome, MemoryError):
            self._ration.make_room(outcome, shard, task.most_rows, self._crew.hired, is_alone=is_alone)
        return outcome

    async def _commit(self, shard: Shard, staged: Staged) -> None:
        # Until the questions are answered the rate stays unknown, which keeps the shards short.
        if staged.part.rows_read and not shard.verdict and not self.activity:
            self._backlog.measure(staged.part.rows_read, sum(staged.seconds.values()), staged.least_seconds)
        span = staged.part.span
        self._backlog.add_rest(shard, span.stop)
        if not (await self._verdict(staged.briefs) and await self._sink.publish(staged)):
            self._backlog.add(Shard(span, chunk=shard.chunk, again=True), span)

    async def _verdict(self, briefs: Briefs) -> bool:
        """It may depend on another shard. Of those that wait, only the first keeps asking."""
        if (verdict := self._stewards.verdict(briefs)) is None:
            self._waiting += 1
            async with self._asking:
                while (verdict := self._stewards.verdict(briefs)) is None:
                    await asyncio.sleep(ASKING_SECONDS)
            self._waiting -= 1
        return verdict

    async def _retry(self, shard: Shard, cause: Exception) -> None:
        self._log(f"An attempt at {self._backlog.describe(shard.span)} failed: {cause}")
        if isinstance(cause, WorkerDiedError):
            self._backlog.add_deadly(shard, cause)
        elif isinstance(cause, MemoryError):
            self._backlog.add(shard._replace(again=False), shard.span)
        else:
            await asyncio.sleep(RETRY_SECONDS * 2**shard.failures)
            self._backlog.add_failed(shard, cause)

    def _read_ahead(self) -> Iterator[Coroutine]:
        """Once the workers have nearly used up what has been read. A lane reads one chunk at a time."""
        for shard in list(self._backlog.unread) if self._backlog.chunks_ready <= 1 else ():
            next_lane = len(self._lane_of_file) % max(1, self._crew.wanted)
            if (lane := self._lane_of_file.setdefault(shard.span.start.file, next_lane)) not in self._busy_lanes:
                self._busy_lanes.add(lane)
                self._backlog.take_unread(shard)
                yield self._read(lane, shard)

    async def _read(self, lane: int, shard: Shard) -> None:
        layout = self._backlog.layout
        timeout = self._patience.hang_seconds + SKIP_PATIENCE * layout.skip_seconds(shard.span.start)
        try:
            self._backlog.add_chunk(shard, await self._pool.stream(lane, next(layout.pieces(shard.span)), timeout))
        except PASSING as error:
            if isinstance(error, MemoryError):
                self._ration.shrink(error, len(self._crew) - 1)
            await self._retry(shard, OSError(f"reading ahead failed: {error}"))
        self._busy_lanes.remove(lane)
