"""Scoring in narrow precisions: the choice, the measure of a row's error, and the guard that samples it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ....runtime import PRECISIONS
from ...errors import JobError

Precisions = dict[str, str]
"""Of each layer that has a choice, by name."""

HOPELESS = {"float32": 0.0, "int16": 1e-5, "int8": 1e-2}
"""One product alone is about this far out, so only a larger tolerance is worth the time to prepare it."""
CHECKED_SHARE = 1 / 200
MAX_CHECKED_AT_ONCE = 8


def precisions_within(tolerance: float | None) -> list[str]:
    """Widest first."""
    return [name for name in PRECISIONS if name == "float32" or HOPELESS[name] < (tolerance or 0)]


def widened(precision: str) -> str:
    return PRECISIONS[max(PRECISIONS.index(precision) - 1, 0)]


class Floats(NamedTuple):
    """The values of one output for some rows."""

    values: np.ndarray
    """A line for each row, or each token."""
    owners: np.ndarray
    """The row of each line, counted from 0."""
    rows: int

    def norms(self) -> np.ndarray:
        return self._lengths(np.nan_to_num(self.values, posinf=0, neginf=0) if self._is_float else self.values[:, :0])

    def distances(self, other: "Floats") -> np.ndarray:
        """NaN and infinity must be in the same places."""
        a, b = self.values, other.values
        if a.shape != b.shape:
            return np.full(self.rows, np.inf)
        with np.errstate(all="ignore"):
            gaps = np.subtract(a, b, dtype=np.float64) if self._is_float else np.full(a.shape, np.inf)
        gaps[np.isnan(gaps)] = np.inf
        gaps[(a == b) | ((a != a) & (b != b))] = 0
        return self._lengths(gaps)

    @property
    def _is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    def _lengths(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(self.owners, np.square(values.astype(np.float64)).sum(axis=1), self.rows))


def row_errors(found: list[Floats], expected: list[Floats], typical_norms: list[float]) -> np.ndarray:
    """Each row's worst, over the outputs. A row near zero is held to the typical norm."""
    errors = [
        ours.distances(exact) / np.maximum(exact.norms(), max(typical, 1e-38))
        for ours, exact, typical in zip(found, expected, typical_norms, strict=True)
    ]
    return np.max(errors, axis=0)


@dataclass(frozen=True)
class Choice:
    """How one model is to run."""

    precisions: Precisions
    typical_norms: list[float]
    """Of each measured output, in the sample."""
    sample_rows: int
    sample_error: float
    """The worst."""

    @property
    def is_narrow(self) -> bool:
        return any(precision != "float32" for precision in self.precisions.values())

    @property
    def narrowness(self) -> int:
        return sum(map(PRECISIONS.index, self.precisions.values()))

    def wider(self) -> "Choice":
        precisions = {name: widened(precision) for name, precision in self.precisions.items()}
        return replace(self, precisions=precisions, sample_rows=0, sample_error=0.0)

    def __str__(self) -> str:
        counts = Counter(self.precisions.values())
        if len(counts) <= 1:
            return next(iter(counts), "float32")
        return " + ".join(f"{counts[name]} {name}" for name in PRECISIONS[::-1] if counts[name]) + " layers"


class TooNarrowError(JobError):
    """A guard has widened its choice. All that was scored under it must be scored again."""


@dataclass
class Guard:
    """Watches one model over one shard or table, by scoring a few of its rows in float32 too."""

    choice: Choice
    credit: float
    """How many rows are due to be checked."""
    rows_checked: int = 0
    worst: float = 0.0
    excess: float = 0.0
    """The error that made it widen the choice, if one did."""

    def pick(self, rows: np.ndarray, cost: int) -> np.ndarray:
        """Those to check. With a fixed batch size, one row costs as much as a whole batch."""
        self.credit = min(self.credit + CHECKED_SHARE * len(rows) / cost, MAX_CHECKED_AT_ONCE)
        count = int(np.clip(self.credit, 0, len(rows))) if self.choice.is_narrow else 0
        self.credit -= count
        return np.random.default_rng().choice(rows, count, replace=False)

    def check(self, found: list[Floats], score: Callable[[Precisions], list[Floats]], tolerance: float) -> None:
        """`score` gives the same rows in other precisions."""
        expected = score({})

        def worst_of(floats: list[Floats]) -> float:
            return float(row_errors(floats, expected, self.choice.typical_norms).max())

        if (error := worst_of(found)) <= tolerance:
            self.rows_checked, self.worst = self.rows_checked + found[0].rows, max(self.worst, error)
            return
        self.choice = self.choice.wider()
        if self.choice.is_narrow and worst_of(score(self.choice.precisions)) > tolerance:
            self.choice = self.choice.wider()
        self.rows_checked, self.worst, self.excess, self.credit = 0, 0.0, error, 1.0
        raise TooNarrowError(f"A row was {error:.1e} from its float32 result.")


Choices = Mapping[int, Choice]
"""By the model's place among the job's steps."""
Guards = Mapping[int, Guard]


def guards_for(choices: Choices, credit: float = 1.0) -> Guards:
    return {place: Guard(choice, credit) for place, choice in choices.items()}
