"""The staged files of one attempt at a shard, and the account that goes with them."""

import os
import socket
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..output.destinations import Destination
from ..output.parts import Part, Staged
from ..output.writer import ParquetWriter
from ..rows.arrays import from_numpy, strings, take
from ..rows.findings import Findings
from ..rows.rows import Rows
from ..schedule import Task
from ..shortage import is_out_of_memory
from ..sources import RESERVED, Reader, ShardRows, Span
from ..steps.failures import MAX_REASON_LENGTH, MAX_TRACEBACKS, place_of, reason_for, unkept_values, users_traceback


@dataclass(frozen=True)
class Assignment:
    """What is the same for every task of a job."""

    job: str
    fingerprint: str
    destination: Destination
    reader: Reader
    kept: list[str]


class Draft:
    def __init__(self, assignment: Assignment, task: Task, shard: ShardRows) -> None:
        self._assignment, self._task, self._shard = assignment, task, shard
        self._written = assignment.destination.writer(task.schema)
        self._rejected = ParquetWriter(assignment.destination.output.new_staging_file())
        self._findings = Findings()
        self._first_error: str | None = None
        self._batch_error: str | None = None
        self._tracebacks: dict[str, str] = {}
        self._opening_seconds = 0.0  # the wait for the first batch
        self.rows_read = 0
        self.seconds: dict[str, float] = dict.fromkeys(("read", "prepare", "model", "write"), 0.0)
        self.step_seconds, self.tokens = Counter[str](), Counter[str]()

    @property
    def is_overdue(self) -> bool:
        """Reading counts for little, since whoever takes the rest of the shard may have to repeat it."""
        worked = sum(self.seconds.values()) - 0.75 * self.seconds["read"] - 0.25 * self._opening_seconds
        is_late = self.rows_read > 0 and worked > max(self._task.seconds, self._opening_seconds)
        return is_late or self.rows_read >= self._task.allowed_rows or self._written.is_full

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - started
        self._opening_seconds = self._opening_seconds or self.seconds["read"]

    def note(self, error: Exception, rows: Rows) -> None:
        """These rows raised it, and will be tried again or rejected."""
        if len(rows) > 1:
            self._batch_error = reason_for(error) + place_of(error)
        elif len(self._tracebacks) < MAX_TRACEBACKS and not is_out_of_memory(error):
            hidden = unkept_values(rows.columns, self._assignment.kept)
            self._tracebacks = users_traceback(error, hidden) | self._tracebacks

    def add(self, given: Rows, scored: Rows) -> None:
        self.rows_read += len(given)
        self._findings += scored.findings
        with self.timing("write"):
            if scored.rejected:
                self._rejected.write(self._rejections(given, scored.rejected))
            if len(scored):
                self._written.write(pa.Table.from_batches([scored.columns]))

    def _rejections(self, given: Rows, reasons: Mapping[int, str]) -> pa.Table:
        rows = sorted(reasons)
        texts = [reasons[row][:MAX_REASON_LENGTH].encode(errors="replace").decode() for row in rows]
        self._first_error = self._first_error or texts[0]
        pieces, numbers = zip(*map(self._shard.place_of, rows), strict=True)
        chosen = {piece.number: piece.file.chosen for piece in pieces if piece.file.chosen}
        places = {number: each.places() for number, each in chosen.items()}
        numbers = [places[p.number][at] if p.number in places else at for p, at in zip(pieces, numbers, strict=True)]
        ours = [strings([piece.file.name for piece in pieces]), from_numpy(np.array(numbers, np.int64)), strings(texts)]
        kept = given.columns.select([name for name in self._assignment.kept if name not in RESERVED])
        kept = take(kept, np.searchsorted(given.origin, rows))
        return pa.Table.from_arrays([*ours, *kept.columns], [*RESERVED, *kept.schema.names])

    def stage(self, span: Span, least_seconds: float) -> Staged:
        job, counts = self._assignment, (self.rows_read, self._written.rows, self._rejected.rows)
        part = Part(job.job, job.fingerprint, span, *counts)
        with self.timing("write"):
            file, rejected_file = self._written.close(part), self._rejected.close(part)
        least_seconds = max(least_seconds, self._written.least_seconds)
        return Staged(
            part,
            file,
            self._written.schema,
            rejected_file,
            first_error=self._first_error,
            batch_error=None if part.rows_rejected else self._batch_error,
            killed_worker=self._task.verdict is not None,
            seconds=self.seconds,
            step_seconds=dict(self.step_seconds),
            tokens=dict(self.tokens),
            least_seconds=least_seconds,
            findings=self._findings + self._shard.findings(self.rows_read),
            briefs=self._task.briefs,
            tracebacks=self._tracebacks,
            worker=f"{socket.gethostname()}:{os.getpid()}",
        )

    def discard(self) -> None:
        self._written.discard()
        self._rejected.discard()
