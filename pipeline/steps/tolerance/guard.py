"""Watches a narrow model over one shard or table, by scoring a few of its rows in float32 too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..steward import ScoreAgain
from .precisions import Choice, Narrowable, row_errors

CHECKED_SHARE = 1 / 200
MAX_CHECKED_AT_ONCE = 8


@dataclass
class Guard:
    tolerance: float
    choice: Choice
    credit: float
    """How many rows are due to be checked."""
    rows: int = 0
    rows_checked: int = 0
    worst: float = 0.0
    excess: float = 0.0
    """The error that made it widen the choice, if one did."""

    def pick(self, rows: int, cost: int) -> np.ndarray:
        """Those of a call to check. With a fixed batch size, one row costs as much as a whole batch."""
        self.rows += rows
        self.credit = min(self.credit + CHECKED_SHARE * rows / cost, MAX_CHECKED_AT_ONCE)
        count = int(min(self.credit, rows)) if self.choice.is_narrow else 0
        self.credit -= count
        return np.sort(np.random.default_rng().choice(rows, count, replace=False)) if count else np.arange(0)

    def check(self, model: Narrowable, call: Any, found: list[pa.Array]) -> None:
        """`call` has the rows that were picked."""
        expected = model.measure(call, {})

        def worst_of(results: list[pa.Array]) -> float:
            return float(row_errors(results, expected, self.choice.typical_norms).max())

        if (error := worst_of(found)) <= self.tolerance:
            self.rows_checked, self.worst = self.rows_checked + len(call), max(self.worst, error)
            return
        self.choice = self.choice.wider()
        if self.choice.is_narrow and worst_of(model.measure(call, self.choice.precisions)) > self.tolerance:
            self.choice = self.choice.wider()
        self.rows, self.rows_checked, self.worst, self.excess, self.credit = 0, 0, 0.0, error, 1.0
        raise ScoreAgain
