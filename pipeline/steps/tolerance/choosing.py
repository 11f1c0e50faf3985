"""Finds the fastest precisions that keep each model within its tolerance, on a sample of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from ....runtime import profile
from ...rows.arrays import one_batch
from ..model.runner import ModelRunner, Recorded
from ..scorer import Scorer, score_isolating
from .precisions import Choice, Precisions, precisions_within, row_errors

SAMPLE_SHARE = 0.02  # of a worker's rows
SAMPLE_SECONDS = 1.0
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 16, 8192
MIN_JOB_ROWS = 200
MIN_JOB_SECONDS = 0.5  # in the model, for each worker

RISK = 0.01  # that any row of the job is over the estimate, were the tail as it is fitted
HEAVIER_TAIL = 1.15  # real ones reach about this much further
MAX_MARGIN = 30

COSTS = {"float32": 1.0, "int16": 0.6, "int8": 0.35}
"""Rough shares of a layer's float32 time. Timing each choice on so few rows would make it a matter of luck."""
PAYBACK = 3  # a search by layer must promise to save this many times what it costs
MAX_SEARCH_SECONDS = 30
SEARCH_ROUNDS = 3


@dataclass(frozen=True)
class Stakes:
    """The job that a choice is for."""

    rows: int
    """All of which should be within the tolerance."""
    rows_per_worker: float
    """How many of them each worker has yet to score."""

    def sample_rows(self, row_seconds: float = 0.0) -> int:
        rows = min(SAMPLE_SHARE * self.rows_per_worker, SAMPLE_SECONDS / max(row_seconds, 1e-9), MAX_SAMPLE_ROWS)
        return max(int(rows), MIN_SAMPLE_ROWS)


class Trial:
    """One model's calls for a sample, and their float32 results."""

    def __init__(self, runner: ModelRunner, calls: list[Recorded], seconds: float) -> None:
        self.runner, self.calls = runner, calls
        self.rows = sum(call.rows for call in calls)
        self.row_seconds = seconds / self.rows
        by_output = zip(*(call.floats for call in calls), strict=True)
        self.typical_norms = [float(np.median(np.concatenate([f.norms() for f in each]))) for each in by_output]

    def errors(self, precisions: Precisions) -> np.ndarray:
        found = ((self.runner.measure(call.feeds, call.rows, precisions), call.floats) for call in self.calls)
        return np.concatenate([row_errors(*pair, self.typical_norms) for pair in found])

    def choice(self, precisions: Precisions, errors: np.ndarray) -> Choice:
        return Choice(precisions, self.typical_norms, self.rows, float(errors.max()))


def record_trials(scorer: Scorer, sample: pa.RecordBatch) -> dict[int, Trial]:
    """For each model that has a tolerance and something to narrow, unless no row gets as far as that."""
    runners = scorer.narrowable
    before = {place: runner.model_seconds for place, runner in runners.items()}
    calls: dict[int, list[Recorded]] = {place: [] for place in runners}
    try:
        for place, runner in runners.items():
            runner.recording = calls[place]
        score_isolating(scorer.score, sample)
    finally:
        for runner in runners.values():
            runner.recording = None
    return {at: Trial(each, calls[at], each.model_seconds - before[at]) for at, each in runners.items() if calls[at]}


def choose(scorer: Scorer, draw: Callable[[int], pa.RecordBatch], stakes: Stakes) -> dict[int, Choice]:
    """`draw` gives about so many rows from across the input. A model is left out if narrowing it cannot pay."""
    if not scorer.narrowable:
        return {}
    sample = draw(stakes.sample_rows(seconds_per_row(scorer, draw(1))))

    @cache
    def smaller_trials() -> dict[int, Trial]:
        return record_trials(scorer, evenly_spaced(pa.Table.from_batches([sample]), _probe_rows(len(sample))))

    return {
        place: _choose_for(trial, lambda place=place, trial=trial: smaller_trials().get(place, trial), stakes)
        for place, trial in record_trials(scorer, sample).items()
        if trial.row_seconds * stakes.rows_per_worker >= MIN_JOB_SECONDS
    }


def evenly_spaced(table: pa.Table, rows: int) -> pa.RecordBatch:
    """About so many of its rows, in a few hundred slices at most, since Arrow's `take` lacks some types."""
    places = min(rows, len(table), 256)
    starts = (i * len(table) // places for i in range(places))
    return one_batch(pa.concat_tables(table.slice(start, min(rows, len(table)) // places) for start in starts))


def seconds_per_row(scorer: Scorer, rows: pa.RecordBatch) -> float:
    """Once the steps are warm."""
    score_isolating(scorer.score, rows)
    before = sum(scorer.seconds.values())
    score_isolating(scorer.score, rows)
    return (sum(scorer.seconds.values()) - before) / max(len(rows), 1)


def likely_worst(errors: np.ndarray, rows: int) -> float:
    """The error that the worst of `rows` rows is unlikely to exceed, going by a sample of them.

    The largest errors are fitted by the tail of a log-normal distribution, which is then followed outwards.
    """
    count, worst, quantile = len(errors), float(errors.max()), NormalDist().inv_cdf
    tail = np.sort(errors)[::-1][: min(count // 2, round(6 * math.sqrt(count)))]
    if len(tail) < 4 or not 0 < tail[-1] <= worst < math.inf:
        return MAX_MARGIN * worst
    scores = [-quantile((rank + 0.5) / count) for rank in range(len(tail))]
    slope, intercept = np.polyfit(scores, np.log(tail / worst), 1)
    log_margin = max(intercept - slope * quantile(RISK / rows), 0) + math.log(HEAVIER_TAIL)
    return worst * math.exp(min(log_margin, math.log(MAX_MARGIN)))


def _probe_rows(sample_rows: int) -> int:
    return max(sample_rows // 16, 4)


def _choose_for(trial: Trial, smaller: Callable[[], Trial], stakes: Stakes) -> Choice:
    """The narrowest uniform precision that passes; or, if it pays to look, a mix of it and the one that failed."""
    tolerance, failed = trial.runner.step.tolerance, None
    for name in precisions_within(tolerance)[::-1]:
        precisions = trial.runner.engines.uniform(name)
        if failed and precisions == failed[0]:
            continue
        errors = np.zeros(1) if name == "float32" else trial.errors(precisions)
        if (bound := likely_worst(errors, stakes.rows)) <= tolerance:
            passed = trial.choice(precisions, errors)
            return (failed and _mix(trial, smaller, stakes, (precisions, bound), failed)) or passed
        failed = precisions, bound
    raise AssertionError("float32 has no error")


def _mix(
    trial: Trial,
    smaller: Callable[[], Trial],
    stakes: Stakes,
    passed: tuple[Precisions, float],
    failed: tuple[Precisions, float],
) -> Choice | None:
    """Narrows first the layers that save the most time for their error. Layers' squared errors roughly add up."""
    (wide, low), (narrow, high), tolerance = passed, failed, trial.runner.step.tolerance
    layers = [name for name in wide if wide[name] != narrow[name]]
    room = (tolerance**2 - low**2) / (high**2 - low**2)
    hope = max(math.sqrt(room), 0.5)  # the share of the layers that may narrow: one alone can cause all the error
    gain = hope * max(COSTS[wide[name]] - COSTS[narrow[name]] for name in layers) * stakes.rows_per_worker
    cost = (len(layers) + 3) * _probe_rows(trial.rows) + trial.rows  # both in rows of float32
    if len(layers) < 2 or gain < PAYBACK * cost or cost * trial.row_seconds > MAX_SEARCH_SECONDS:
        return None
    probe = smaller()
    seconds = profile(trial.runner.engines.float32, probe.calls[0].feeds, runs=1)
    harm = {name: np.square(probe.errors({name: narrow[name]}).clip(1e-12, 1e12)).mean() for name in layers}
    layers.sort(key=lambda name: -seconds.get(name, 0) / harm[name])
    shares = np.cumsum([harm[name] for name in layers]) / sum(harm.values())
    for _ in range(SEARCH_ROUNDS):
        if not (count := int(np.searchsorted(shares, 0.8 * room))):
            break
        precisions = wide | {name: narrow[name] for name in layers[:count]}
        errors = trial.errors(precisions)
        if (bound := likely_worst(errors, stakes.rows)) <= tolerance:
            return trial.choice(precisions, errors)
        room = shares[count - 1] * (tolerance**2 - low**2) / (bound**2 - low**2)
    return None
