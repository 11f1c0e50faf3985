"""What a worker does with a task: read, score, set bad rows aside, and stage the files."""

import math
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from ..errors import JobError
from ..output.parts import Staged
from ..rows.rows import Rows
from ..schedule import PASSING, Task, WorkerLostError
from ..shortage import RowTooLargeError, is_out_of_memory
from ..sources import Piece, Position, ShardRows, Span, draw_from
from ..steps import PreparedChain, Questions, until_settled
from ..steps.failures import reason_for, users_traceback
from ..steps.step import WAITING
from ..storage.locations import read_objects
from .draft import Assignment, Draft

T = TypeVar("T")

CALL_SHARE = 1 / 3  # of a task's time, since a shard can end early only between calls to the scorer
CALL_GROWTH = 16
CALL_OVERHEADS = 3  # a step that is slow to call, however few the rows, must still get more of them
MAX_CALL_ROWS = 1 << 20
MAX_CALL_BYTES = 16 << 20  # of results. More would be joined from several calls of a model, and leave the CPU's cache.
DEAR_CALL_BYTES = 64 << 20  # of rows, for steps that need many at once
REGROWTH = 1.02  # with each call, of a batch that was halved for want of memory


class ShardScorer:
    """Two threads may call `run` at once: one then reads or writes while the other scores."""

    def __init__(self, assignment: Assignment, chain: PreparedChain, count: Callable[[int], object] = int) -> None:
        """`count` is told of the rows as they are scored."""
        self._assignment, self._count = assignment, count
        self._users_thread = ThreadPoolExecutor(1) if chain.runs_users_code else None
        self._turn, self.stopping = threading.Lock(), threading.Event()
        self._scorer = self._in_turn(chain.open)
        self._call_rows = self._least_rows = chain.least_rows
        self._fitting_rows = math.inf
        self._is_warm = chain.least_rows > 1
        self._least_call_seconds = 0.0  # until a call has scored a row

    def answer(self, questions: Questions, pieces: list[Piece]) -> dict[tuple[int, str], Any]:
        draw = partial(draw_from, self._assignment.reader, pieces)
        with explaining_errors():
            return self._in_turn(self._scorer.answer, questions, draw)

    @classmethod
    def waits_for_io(cls) -> bool:
        """Whether a wait is for a store, a disk or a server, and so the fault of no row."""
        stacks = sys._current_frames().values()
        running = {frame.f_code for stack in stacks for frame, _ in traceback.walk_stack(stack)}
        return not running.isdisjoint({read_objects.__code__, *WAITING}) or cls._score.__code__ not in running

    def run(self, task: Task, chunk: list[Rows] | None = None) -> Staged:
        """`chunk` is what a streamer has read of the task's one file."""
        with explaining_errors():
            return until_settled(partial(self._attempt, task, chunk))

    def _in_turn(self, function: Callable[..., T], *arguments: Any) -> T:
        """Users' code need not be thread-safe, so it stays on one thread."""
        with self._turn:
            if self._users_thread:
                return self._users_thread.submit(function, *arguments).result()
            return function(*arguments)

    def _attempt(self, task: Task, chunk: list[Rows] | None) -> Staged:
        shard = ShardRows.of(self._assignment.reader, task.pieces, chunk)
        draft = Draft(self._assignment, task, shard)
        try:
            stop = self._score_rows(task, shard, draft)
            return draft.stage(Span(task.span.start, stop), CALL_OVERHEADS * self._least_call_seconds)
        except BaseException:
            draft.discard()
            raise

    def _score_rows(self, task: Task, shard: ShardRows, draft: Draft) -> Position:
        """Returns how far it got."""

        def score(rows: Rows) -> Rows:
            if task.verdict:
                return rows.all_rejected(task.verdict)
            with shard.naming_files(rows):
                return self._in_turn(self._score, rows, task, draft)

        def on_error(error: Exception, rows: Rows) -> None:
            draft.note(error, rows)
            if is_out_of_memory(error) and len(rows) > 1:
                self._fitting_rows = len(rows) / 2
            elif is_out_of_memory(error):
                piece, row = shard.place_of(int(rows.origin[0]))
                raise RowTooLargeError(f"row {row:,} of {piece.file.name} ran out of memory ({reason_for(error)})")

        while True:
            with draft.timing("read"):
                limits = self._fitting_rows, task.most_rows, task.allowed_rows - draft.rows_read
                count = max(1, int(min(max(self._call_rows, 2 * self._least_rows - 1), *limits)))
                batch = shard.take(count, DEAR_CALL_BYTES) if self._least_rows > 1 else shard.take(count)
            if batch is None:
                return task.span.stop
            pieces, end = self._scorer.isolating(batch, score, on_error), draft.rows_read + len(batch)
            while draft.rows_read < end:
                if draft.is_overdue:
                    piece, row = shard.place_of(draft.rows_read)
                    return Position(piece.number, row)
                given, scored = next(pieces)
                draft.add(given, scored)
                self._count(len(given))
                self._fitting_rows *= REGROWTH

    def _score(self, rows: Rows, task: Task, draft: Draft) -> Rows:
        if self.stopping.is_set():
            raise WorkerLostError("the worker was stopped")
        started, in_model = time.perf_counter(), self._scorer.model_seconds
        tokens = self._scorer.tokens
        self._scorer.seconds.clear()
        try:
            scored = self._scorer.score(rows, task.briefs)
        finally:
            draft.step_seconds.update(self._scorer.seconds)
            draft.tokens += self._scorer.tokens - tokens
            elapsed, in_model = time.perf_counter() - started, self._scorer.model_seconds - in_model
            if self._is_warm:  # the first call's cost says little about the rows
                draft.seconds["prepare"] += elapsed - in_model
                draft.seconds["model"] += in_model
            self._is_warm = True
        if len(scored.rejected) < len(rows) and self._least_rows == 1:
            self._least_call_seconds = min(self._least_call_seconds or elapsed, elapsed)
        aim = max(CALL_SHARE * task.seconds, CALL_OVERHEADS * self._least_call_seconds)
        fitting = min(len(rows) * aim / elapsed, len(rows) * CALL_GROWTH, MAX_CALL_ROWS)
        roomy = len(rows) * MAX_CALL_BYTES / max(scored.columns.nbytes, 1)
        if min(fitting, roomy) > self._call_rows or elapsed > aim / CALL_SHARE or roomy < self._call_rows / 2:
            self._call_rows = max(1, int(min(fitting, roomy)))
        return scored


@contextmanager
def explaining_errors() -> Iterator[None]:
    """An error's causes and frames do not reach another process, so what they tell is put into the error itself."""
    try:
        yield
    except RowTooLargeError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(f"the worker ran out of memory ({reason_for(error)})") from error
        error.__dict__["tracebacks"] = users_traceback(error)
        raise


def as_passed_on(error: BaseException) -> BaseException:
    """What the scheduler is to get of a worker's error. One that it does not know is a bug, and ends the job."""
    if isinstance(error, (JobError, *PASSING)):
        return error
    return JobError(f"A worker failed. {type(error).__name__}: {error}")
