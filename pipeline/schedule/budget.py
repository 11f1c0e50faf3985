"""Keeping a run within `run.token_budget`, although a row's cost is known only once it is paid."""

import math


class Budget:
    """A shard may take half of what is left, at the cost of the rows so far. So the last ones have a row each."""

    def __init__(self, tokens: int | None) -> None:
        self._limit = tokens
        self._tokens = self._rows = self._promised = 0

    @property
    def rows(self) -> float:
        """How many the next shard may score."""
        if self._limit is None:
            return math.inf
        if not self._tokens:
            return 0 if self._promised else max(self._rows, 1)
        left = (self._limit - self._tokens) * self._rows / self._tokens - self._promised
        return min(math.ceil(math.floor(left) / 2), 4 * self._rows) if left >= 1 else 0

    def promise(self, most: int) -> float:
        rows = self.rows if self._limit is None else int(min(self.rows, max(most, 1)))
        self._promised += 0 if self._limit is None else int(rows)
        return rows

    def settle(self, promised: float, rows: int, tokens: int) -> None:
        self._promised -= 0 if self._limit is None else int(promised)
        self._rows, self._tokens = self._rows + rows, self._tokens + tokens
