"""How a job makes do with less memory."""

import math
import time
from collections.abc import Callable

from ..errors import JobError
from ..shortage import RowTooLargeError
from ..sources import Position, Span
from .backlog import Shard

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
