"""The driver's side of a tolerance: has a worker choose the precisions, keeps the choice, and sums up the checks."""

import random
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from ....runtime import PRECISIONS
from ...wording import count, rate
from ..steward import Draw, Question, Stakes, Steward
from .choosing import MIN_JOB_ROWS, Choosing, Trial, draw_sample
from .difference import Difference, compare
from .guard import Guard
from .precisions import Choice, Narrowable, Precisions

FLOAT32 = Choice({}, [], 0, 0.0)
TABULATED_ROWS = 256  # however small the job, so that it is not judged on a few rows


class Tuner(Steward):
    def __init__(self, tolerance: float, decision: Any = None) -> None:
        self._tolerance, self._choice = tolerance, Choice(**decision) if decision else FLOAT32
        self._is_unanswered = False
        self._rows = Counter[str]()
        self._rows_checked = self._shards_redone = 0
        self._worst = self._excess = 0.0

    def decision(self) -> Any:
        return None if self._choice is FLOAT32 else asdict(self._choice)

    def question(self, stakes: Stakes) -> Question | None:
        self._is_unanswered = self._choice is FLOAT32 and stakes.rows_left >= MIN_JOB_ROWS
        return Choosing(self._tolerance, stakes) if self._is_unanswered else None

    def learn(self, answer: Any) -> None:
        self._is_unanswered, self._choice = False, answer or FLOAT32
        if self._choice.is_narrow:
            self._rows_checked, self._worst = answer.sample_rows, answer.sample_error

    def brief(self, seconds: float, *, again: bool) -> Guard:
        """With a whole row's credit, a caller who brings one row at a time would pay for float32 as well."""
        return Guard(self._tolerance, self._choice, min(random.random() + seconds, 1.0))

    def count(self, brief: Guard) -> None:
        """Where a shard had to be widened, so is the rest of the job."""
        self._rows[str(brief.choice)] += brief.rows
        self._rows_checked += brief.rows_checked
        self._worst, self._excess = max(self._worst, brief.worst), max(self._excess, brief.excess)
        self._shards_redone += brief.excess > 0
        if brief.excess and brief.choice.narrowness < self._choice.narrowness:
            self._choice = brief.choice

    def report(self) -> dict[str, list[str]]:
        return {"precision": self._lines()}

    def _lines(self) -> list[str]:
        if self._is_unanswered:
            return ["float32: choosing a precision did not finish"]
        if self._choice is FLOAT32:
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
        return _Tabulating(Choosing(self._tolerance, stakes))

    def learn(self, answer: Any) -> None:
        self._choice, self._table = answer

    def _lines(self) -> list[str]:
        return list(self._table)


class _Tabulating:
    def __init__(self, choosing: Choosing) -> None:
        self._choosing = choosing
        self.activity, self.most_seconds = choosing.activity, choosing.most_seconds
        self.sample_rows = max(choosing.sample_rows, TABULATED_ROWS)

    def __call__(self, runner: Narrowable, draw: Draw) -> tuple[Choice, list[str]]:
        trial = Trial(runner, draw_sample(runner, draw, TABULATED_ROWS)) if runner.uniform("float32") else None
        if not (trial and trial.rows):
            return FLOAT32, ["float32: no layer would gain from a narrower precision"]
        chosen = self._choosing(runner, draw) if self._choosing.stakes.rows >= MIN_JOB_ROWS else None
        exact = [runner.labels(call, {}) for call in trial.calls]
        tried = [*map(runner.uniform, PRECISIONS), *([chosen.precisions] if chosen else [])]
        lines = dict(_table_line(trial, precisions, exact) for precisions in tried)
        used = chosen or "float32, as it is too short for choosing to pay"
        terms = f"tolerance {self._choosing.tolerance:g}, tried on {count(trial.rows, 'row')}"
        return chosen or FLOAT32, [*lines.values(), f"a run would use {used} ({terms})"]


def _table_line(trial: Trial, precisions: Precisions, exact: list[list[pa.Array]]) -> tuple[str, str]:
    model, start = trial.model, trial.model.model_seconds
    choice, middle = trial.choice(precisions, trial.errors(precisions)), model.model_seconds
    changed = 0
    for call, expected in zip(trial.calls, exact, strict=True):
        pairs = zip(model.labels(call, precisions), expected, strict=True)
        changed += np.any([(compare(*pair) or Difference.total(len(call))).unequal for pair in pairs], axis=0).sum()
    line = f"{choice}: {rate(trial.rows / min(middle - start, model.model_seconds - middle))} in the model"
    labels = f", labels changed in {count(int(changed), 'row')}" if exact[0] else ""
    return str(choice), line + (f", worst error {choice.sample_error:.1e}{labels}" if choice.is_narrow else "")
