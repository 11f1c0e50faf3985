"""Keeping a run within `run.token_budget`, although a row's cost is known only once it is paid."""

import math

UNPRICED_ROWS = 16
"""The most in a shard while rows cost nothing, or that part of the free rows so far."""


class Budget:
    """A shard may take half of what is left, at a row's cost in the dearest so far. So the last have a row each.

    Rows that are rejected, repeated or already paid for cost nothing, and tell nothing about the next.
    """

    def __init__(self, tokens: int | None) -> None:
        self._limit = tokens
        self._tokens = self._rows = self._free_rows = self._promised = 0
        self._dearest, self._trusted_rows = 0.0, 1

    @property
    def rows(self) -> float:
        """How many the next shard may score."""
        if self._limit is None:
            return math.inf
        if not self._tokens:
            free = self._free_rows
            return 0 if self._promised else max(min(free, UNPRICED_ROWS), free // UNPRICED_ROWS, 1)
        left = self._limit - self._tokens
        if (sure := math.floor(left / self._dearest) - self._promised) >= 1:
            return min(math.ceil(sure / 2), self._trusted_rows)
        return int(not self._promised and left >= self._tokens / self._rows)

    def promise(self, most: int) -> float:
        rows = self.rows if self._limit is None else int(min(self.rows, max(most, 1)))
        self._promised += 0 if self._limit is None else int(rows)
        return rows

    def settle(self, promised: float, rows: int, tokens: int) -> None:
        self._promised -= 0 if self._limit is None else int(promised)
        if not (rows and tokens):
            self._free_rows += rows
            return
        self._rows, self._tokens = self._rows + rows, self._tokens + tokens
        self._dearest = max(self._dearest, tokens / rows)
        self._trusted_rows = 4 * min(self._trusted_rows, self._rows)
