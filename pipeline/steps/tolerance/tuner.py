"""Holds a job to its tolerance: has a worker choose the precisions, keeps the choice, and has each shard checked."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..steward import Question, ScoreAgain, Stakes, Steward
from .choosing import MIN_JOB_ROWS, Choosing
from .precisions import FLOAT32, Call, Choice, Narrowable, row_errors

CHECKED_SHARE = 1 / 200
MAX_CHECKED_AT_ONCE = 8


@dataclass
class Guard:
    """The brief for one shard or table. It watches a narrow model by scoring a few of its rows in float32 too."""

    tolerance: float
    choice: Choice
    credit: float
    """How many rows are due to be checked."""
    rows: int = 0
    rows_checked: int = 0
    worst: float = 0.0
    excess: float = 0.0
    """The error that made it widen the choice, if one did."""
    is_guess: bool = False

    def pick(self, rows: int, cost: int) -> np.ndarray:
        """Those of a call to check. With a fixed batch size, one row costs as much as a whole batch."""
        self.rows += rows
        self.credit = min(self.credit + CHECKED_SHARE * rows / cost, MAX_CHECKED_AT_ONCE)
        count = int(min(self.credit, rows)) if self.choice.is_narrow else 0
        self.credit -= count
        return np.sort(np.random.default_rng().choice(rows, count, replace=False)) if count else np.arange(0)

    def check(self, model: Narrowable, call: Call, found: list[pa.Array]) -> None:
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


class Memory(NamedTuple):
    """Of the last job's choice for this model and tolerance."""

    recall: Callable[[], Choice | None]
    remember: Callable[[Choice | None], None]


class Tuner(Steward):
    """While one worker chooses, the others score with an earlier job's choice. That work stands if it is as safe."""

    def __init__(self, tolerance: float, decision: Any = None, memory: Memory | None = None) -> None:
        self._tolerance, self._choice = tolerance, Choice(**decision) if decision else FLOAT32
        self._memory, self._guess = memory, None
        self._is_unanswered = False
        self._rows = Counter[str]()
        self._rows_checked = self._shards_redone = 0
        self._worst = self._excess = 0.0

    def decision(self) -> Any:
        return None if self._choice == FLOAT32 else asdict(self._choice)

    def question(self, stakes: Stakes) -> Question | None:
        self._is_unanswered = self._choice == FLOAT32 and stakes.rows_left >= MIN_JOB_ROWS
        self._guess = self._memory.recall() if self._is_unanswered and self._memory else None
        return Choosing(self._tolerance, stakes).question() if self._is_unanswered else None

    def learn(self, answer: Any) -> None:
        self._guess = None
        if answer is None:
            return
        self._is_unanswered, self._choice = False, answer
        if self._memory:
            self._memory.remember(answer if answer.is_narrow else None)
        if self._choice.is_narrow:
            self._rows_checked, self._worst = answer.sample_rows, answer.sample_error

    def brief(self, seconds: float, *, again: bool) -> Guard:
        """With a whole row's credit, a caller who brings one row at a time would pay for float32 as well."""
        credit = min(random.random() + seconds, 1.0)
        return Guard(self._tolerance, self._guess or self._choice, credit, is_guess=self._guess is not None)

    def verdict(self, brief: Guard) -> bool | None:
        return not brief.is_guess or (None if self._guess else brief.choice.is_as_safe_as(self._choice))

    def count(self, brief: Guard) -> None:
        """Where a shard had to be widened, so is the rest of the job."""
        self._rows[str(brief.choice)] += brief.rows
        self._rows_checked += brief.rows_checked
        self._worst, self._excess = max(self._worst, brief.worst), max(self._excess, brief.excess)
        self._shards_redone += brief.excess > 0
        if brief.excess and brief.choice.narrowness < self._choice.narrowness:
            self._choice = replace(brief.choice, typical_norms=self._choice.typical_norms)  # not those of a guess

    def report(self) -> dict[str, list[str]]:
        return {"precision": self._lines()}

    def _lines(self) -> list[str]:
        if self._is_unanswered:
            return ["float32: choosing a precision did not finish"]
        if self._choice == FLOAT32:
            why = "narrowing cannot pay, as the job is short or the model has no large float32 products"
            return [f"float32: {why}"] if self._rows else []
        if not (self._choice.is_narrow or self._shards_redone):
            return [f"float32: nothing narrower was safely within the tolerance of {self._tolerance:g}"]
        lines = [f"{name} for {rows:,} rows" for name, rows in self._rows.most_common() if rows] or [str(self._choice)]
        if self._rows_checked:
            checked = f"{self._rows_checked:,} sampled rows"
            lines.append(f"worst error seen {self._worst:.1e} in {checked}; tolerance {self._tolerance:g}")
        if self._shards_redone:
            lines.append(
                f"shards redone wider: {self._shards_redone:,}, for an error of {self._excess:.1e}. "
                "Narrower shards may hold such rows too, unsampled."
            )
        return lines


class Tabulator(Tuner):
    """For a dry run: it reports speed against error for each precision."""

    _table: tuple[str, ...] = ()

    def question(self, stakes: Stakes) -> Question:
        return Choosing(self._tolerance, stakes).question(tabulated=True)

    def learn(self, answer: Any) -> None:
        self._choice, self._table = answer or (FLOAT32, ())

    def _lines(self) -> list[str]:
        return list(self._table)
