"""How a job makes do with less memory."""

import math
import time

SHRINK = 8  # each step down costs a process, so take few
CALM_SECONDS = 30.0


class Ration:
    """The most workers, and rows in a call, that memory allows. Both grow again while all is calm, ever more warily."""

    def __init__(self) -> None:
        self.workers = self.rows = math.inf
        self._calm_seconds, self._changed_at, self._has_grown = CALM_SECONDS, -math.inf, False

    @property
    def is_tight(self) -> bool:
        return time.monotonic() - self._changed_at < self._calm_seconds

    def shrink(self, workers: int, rows_failed: float = math.inf) -> None:
        self.workers = min(self.workers, max(1, workers))
        self.rows = min(self.rows, max(1, rows_failed / SHRINK))
        self._calm_seconds *= 1 + self._has_grown
        self._changed_at, self._has_grown = time.monotonic(), False

    def grow(self) -> None:
        if self.workers < math.inf and not self.is_tight:
            self.workers, self.rows = self.workers + max(1, self.workers // 4), 2 * self.rows
            self._changed_at, self._has_grown = time.monotonic(), True
