"""What an actor does with a task: read, score, set bad rows aside, and stage the files. It knows nothing of Ray."""

import math
import os
import socket
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from ..output.folders import Output
from ..output.parts import Part, PartWriter, Staged, Task
from ..rows.findings import Findings
from ..shortage import RowTooLargeError, is_out_of_memory
from ..sources import Reader
from ..sources.reading import ShardRows
from ..sources.sampling import Places, read_places
from ..sources.spans import Span
from ..steps.failures import MAX_REASON_LENGTH, MAX_TRACEBACKS, place_of, reason_for, unkept_values, users_traceback
from ..steps.feeds.notes import Scored, good_rows, without_rows
from ..steps.scorer import PreparedRecipe, can_blame_a_row
from ..steps.tolerance.choosing import Stakes, choose
from ..steps.tolerance.precisions import Choices, Guards, TooNarrowError, guards_for
from ..storage.locations import read_objects

CALL_SHARE = 1 / 3  # of a task's time, since a shard can end early only between calls to the scorer
CALL_GROWTH = 16
CALL_OVERHEADS = 3  # a step that is slow to call, however few the rows, must still get more of them
MAX_CALL_ROWS = 1 << 20
REGROWTH = 1.02  # with each call, of a batch that was halved for want of memory


@dataclass(frozen=True)
class Assignment:
    """What is the same for every task of a job."""

    job: str
    fingerprint: str
    output: Output
    reader: Reader
    kept: list[str]


class ShardScorer:
    """Two threads may call `run` at once: one then reads or writes while the other scores."""

    def __init__(self, assignment: Assignment, recipe: PreparedRecipe) -> None:
        self._assignment = assignment
        self._scoring_thread = ThreadPoolExecutor(1)  # users' code need not be thread-safe
        self._scorer = self._scoring_thread.submit(recipe.open).result()
        self._call_rows = 1
        self._fitting_rows = math.inf
        self._is_warm = False
        self._least_call_seconds = 0.0  # until a call has scored a row

    def choose(self, places: Places, stakes: Stakes) -> Choices:
        draw = partial(read_places, self._assignment.reader, places)
        with explaining_errors():
            return self._scoring_thread.submit(choose, self._scorer, draw, stakes).result()

    def waits_for_io(self) -> bool:
        """Whether a wait is for a store or a disk, and so the fault of no row."""
        stacks = sys._current_frames().values()
        running = {frame.f_code for stack in stacks for frame, _ in traceback.walk_stack(stack)}
        return read_objects.__code__ in running or self._score.__code__ not in running

    def run(self, task: Task, streamed: Iterable[pa.RecordBatch] | None = None) -> Staged:
        guards, batches = guards_for(task.choices), None if streamed is None else list(streamed)
        with explaining_errors():
            while True:
                with suppress(TooNarrowError):
                    return self._attempt(task, batches, guards)

    def _attempt(self, task: Task, streamed: list[pa.RecordBatch] | None, guards: Guards) -> Staged:
        draft = _Draft(self._assignment, task, guards)
        try:
            rows = ShardRows(self._assignment.reader, task.pieces, streamed)
            span = self._score_rows(task, rows, draft)
            draft.count_blank(rows.blank_rows(draft.rows))
            return draft.stage(span, CALL_OVERHEADS * self._least_call_seconds)
        except BaseException:
            draft.discard()
            raise

    def _score_rows(self, task: Task, rows: ShardRows, draft: "_Draft") -> Span:
        """Returns the span that it got through. A batch that raises is halved, down to a row that fails twice."""
        pending: list[tuple[pa.RecordBatch, bool]] = []  # last first; with whether it has failed alone before
        while True:
            most = max(1, int(min(self._fitting_rows, task.most_rows, MAX_CALL_ROWS)))
            if not pending:
                with draft.timing("read"):
                    batch = rows.take(min(self._call_rows, most))
                if batch is None:
                    return task.span
                pending.append((batch, False))
                draft.opening_seconds = draft.opening_seconds or draft.seconds["read"]
            if draft.rows and draft.work_seconds > max(task.seconds, draft.opening_seconds):
                return Span(task.span.start, rows.position_after(draft.rows))
            batch, failed_alone = pending.pop()
            if len(batch) > most:
                pending += [(batch[most:], False), (batch[:most], False)]
                continue
            if task.verdict:
                draft.reject(batch, dict.fromkeys(range(len(batch)), task.verdict))
                continue
            try:
                scored = self._scoring_thread.submit(self._score, batch, task, draft).result()
            except (Exception, SystemExit) as error:
                if is_out_of_memory(error):
                    if len(batch) == 1:
                        row = f"row {batch['_row'][0].as_py():,} of {batch['_file'][0]}"
                        raise RowTooLargeError(f"{row} ran out of memory ({reason_for(error)})") from None
                    draft.batch_error, self._fitting_rows = reason_for(error), len(batch) / 2
                    pending.append((batch, False))
                elif not can_blame_a_row(error):
                    raise
                elif len(batch) > 1:
                    draft.batch_error = reason_for(error) + place_of(error)
                    pending += [(batch[len(batch) // 2 :], False), (batch[: len(batch) // 2], False)]
                elif failed_alone:
                    draft.reject_for(batch, error)
                else:
                    pending.append((batch, True))
            else:
                draft.add(batch, scored)
                self._fitting_rows *= REGROWTH

    def _score(self, batch: pa.RecordBatch, task: Task, draft: "_Draft") -> Scored:
        started, preparing = time.perf_counter(), self._scorer.seconds["prepare"]
        try:
            scored = self._scorer.score(batch, draft.guards)
        finally:
            elapsed, preparing = time.perf_counter() - started, self._scorer.seconds["prepare"] - preparing
            if self._is_warm:  # the first call's cost says little about the rows
                draft.seconds["prepare"] += preparing
                draft.seconds["model"] += elapsed - preparing
            self._is_warm = True
        if len(scored.table):
            self._least_call_seconds = min(self._least_call_seconds or elapsed, elapsed)
        aim = max(CALL_SHARE * task.seconds, CALL_OVERHEADS * self._least_call_seconds)
        fitting = min(len(batch) * aim / elapsed, len(batch) * CALL_GROWTH, MAX_CALL_ROWS)
        if fitting > self._call_rows or elapsed > aim / CALL_SHARE:
            self._call_rows = max(1, int(fitting))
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


class _Draft:
    """The staged files of one attempt."""

    def __init__(self, assignment: Assignment, task: Task, guards: Guards) -> None:
        self._assignment, self._task, self.guards = assignment, task, guards
        self._written = PartWriter(assignment.output.new_staging_file(), task.schema)
        self._rejected = PartWriter(assignment.output.new_staging_file())
        self._findings = Findings()
        self._first_error: str | None = None
        self._tracebacks: dict[str, str] = {}
        self.batch_error: str | None = None
        self.seconds: dict[str, float] = dict.fromkeys(("read", "prepare", "model", "write"), 0.0)
        self.opening_seconds = 0.0
        """The wait for the first batch, which whoever takes the rest of the shard will have again."""

    @property
    def rows(self) -> int:
        return self._written.rows + self._rejected.rows

    @property
    def work_seconds(self) -> float:
        """Reading counts for little, since whoever takes the rest of the shard may have to repeat it."""
        return sum(self.seconds.values()) - 0.75 * self.seconds["read"] - 0.25 * self.opening_seconds

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - started

    def add(self, batch: pa.RecordBatch, scored: Scored) -> None:
        assert len(scored.table) + len(scored.errors) == len(batch), "rows read must equal rows written and rejected"
        self._findings += scored.findings
        if scored.errors:
            self.reject(batch, scored.errors)
        if len(scored.table):
            with self.timing("write"):
                self._written.write(scored.table)

    def count_blank(self, rows: int) -> None:
        self._findings += Findings(Counter({("", "blank"): rows} if rows else {}))

    def reject_for(self, row: pa.RecordBatch, error: BaseException) -> None:
        hidden = unkept_values(row, self._assignment.kept)
        if len(self._tracebacks) < MAX_TRACEBACKS:
            self._tracebacks = users_traceback(error, hidden) | self._tracebacks
        self.reject(row, {0: reason_for(error, hidden)})

    def reject(self, batch: pa.RecordBatch, errors: dict[int, str]) -> None:
        reasons = [errors[row][:MAX_REASON_LENGTH].encode(errors="replace").decode() for row in sorted(errors)]
        self._first_error = self._first_error or reasons[0]
        columns = dict.fromkeys(["_file", "_row", "_error", *self._assignment.kept])
        good = good_rows(len(batch), errors).tolist()
        table = pa.Table.from_batches([without_rows(batch.select(list(columns)), good)])
        table = table.set_column(0, "_file", table["_file"].cast(pa.string()))
        with self.timing("write"):
            self._rejected.write(table.set_column(2, "_error", pa.array(reasons, pa.string())))

    def stage(self, span: Span, least_seconds: float) -> Staged:
        part = Part(self._assignment.job, self._assignment.fingerprint, span, self._written.rows, self._rejected.rows)
        with self.timing("write"):
            file, rejected_file = self._written.close(part), self._rejected.close(part)
        return Staged(
            part,
            file,
            self._written.schema,
            rejected_file,
            first_error=self._first_error,
            batch_error=None if part.rows_rejected else self.batch_error,
            killed_worker=self._task.verdict is not None,
            seconds=self.seconds,
            least_seconds=least_seconds,
            findings=self._findings,
            guards=self.guards,
            tracebacks=self._tracebacks,
            worker=f"{socket.gethostname()}:{os.getpid()}",
        )

    def discard(self) -> None:
        self._written.discard()
        self._rejected.discard()
