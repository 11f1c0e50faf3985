"""Finds the fastest precisions that keep a model within its tolerance, on a sample of rows."""

import math
import time
from contextlib import suppress
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from ....runtime import PRECISIONS
from ...rows import Rows
from ...rows.arrays import evenly
from ...wording import count, rate
from ..step import RowError
from ..steward import Draw, Question, Stakes
from .difference import Difference
from .precisions import FLOAT32, Choice, Narrowable, Precisions, precisions_within, row_errors

SAMPLE_SHARE = 0.02  # of a worker's rows
SAMPLE_SECONDS = 1.0
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 16, 8192
TABULATED_ROWS = 256  # however small the job, so that a dry run does not judge it on a few rows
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


class Trial:
    """A model's calls for a sample, and their float32 results. A call that fails is left to the shard that holds it."""

    def __init__(self, model: Narrowable, sample: Rows) -> None:
        self.model, self.sample, self.calls, expected, before = model, sample, [], [], model.model_seconds
        with suppress(RowError):
            for call in model.calls(sample):
                with suppress(RowError):
                    expected.append(model.measure(call, {}))
                    self.calls.append(call)
        self.rows, self._expected = sum(map(len, self.calls)), _joined(expected)
        self.row_seconds = (model.model_seconds - before) / max(self.rows, 1)
        self.typical_norms = [Difference.of(each, each).typical_norm for each in self._expected]

    def errors(self, precisions: Precisions) -> np.ndarray:
        found = _joined([self.model.measure(call, precisions) for call in self.calls])
        return row_errors(found, self._expected, self.typical_norms)

    def labels(self, precisions: Precisions) -> list[pa.Array]:
        return _joined([self.model.labels(call, precisions) for call in self.calls])

    def choice(self, precisions: Precisions, errors: np.ndarray) -> Choice:
        return Choice(precisions, self.typical_norms, self.rows, float(errors.max()))

    def describe(self, precisions: Precisions, exact_labels: list[pa.Array]) -> str:
        """The speed is the better of two runs, as the first may compile."""
        start = self.model.model_seconds
        choice, middle = self.choice(precisions, self.errors(precisions)), self.model.model_seconds
        changed = [each.unequal for each in map(Difference.of, self.labels(precisions), exact_labels)]
        line = f"{choice}: {rate(self.rows / min(middle - start, self.model.model_seconds - middle))} in the model"
        labels = f", labels changed in {count(int(np.any(changed, axis=0).sum()), 'row')}" if changed else ""
        return line + (f", worst error {choice.sample_error:.1e}{labels}" if choice.is_narrow else "")


def _joined(by_call: list[list[pa.Array]]) -> list[pa.Array]:
    return [pa.concat_arrays(output) for output in zip(*by_call, strict=True)]


def _trial(model: Narrowable, draw: Draw, most: int) -> Trial:
    """On as many rows as take about a second, once the steps are warm. On none if no layer has a choice."""
    if not model.uniform("float32"):
        return Trial(model, Rows.numbered(pa.record_batch({})))
    Trial(model, draw(1))
    started = time.perf_counter()
    Trial(model, draw(1))
    return Trial(model, draw(max(int(min(most, SAMPLE_SECONDS / (time.perf_counter() - started))), MIN_SAMPLE_ROWS)))


class Choosing:
    """What a worker is asked to find out."""

    def __init__(self, tolerance: float, stakes: Stakes) -> None:
        self._tolerance, self._rows, self._rows_per_worker = tolerance, stakes.rows, stakes.rows_left / stakes.workers
        self._sample_rows = int(np.clip(SAMPLE_SHARE * self._rows_per_worker, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))

    def question(self, *, tabulated: bool = False) -> Question:
        rows = max(self._sample_rows, TABULATED_ROWS) if tabulated else self._sample_rows
        ask = self._tabulate if tabulated else self._choose
        return Question("choosing a precision", rows, 2.0 * MAX_SEARCH_SECONDS, ask)

    def _tabulate(self, model: Narrowable, draw: Draw) -> tuple[Choice, list[str]]:
        if not (trial := _trial(model, draw, TABULATED_ROWS)).rows:
            return FLOAT32, ["float32: no layer would gain from a narrower precision"]
        chosen = self._choose(model, draw) if self._rows >= MIN_JOB_ROWS else FLOAT32
        tried = [*map(model.uniform, PRECISIONS), *([] if chosen == FLOAT32 else [chosen.precisions])]
        exact = trial.labels({})
        lines = [trial.describe(each, exact) for at, each in enumerate(tried) if each not in tried[:at]]
        used = "float32, as it is too short for choosing to pay" if chosen == FLOAT32 else chosen
        terms = f"tolerance {self._tolerance:g}, tried on {count(trial.rows, 'row')}"
        return chosen, [*lines, f"a run would use {used} ({terms})"]

    def _choose(self, model: Narrowable, draw: Draw) -> Choice:
        """The narrowest uniform precision that passes; or, if it pays to look, a mix of it and the one that failed."""
        trial, failed = _trial(model, draw, self._sample_rows), None
        if not trial.rows or trial.row_seconds * self._rows_per_worker < MIN_JOB_SECONDS:
            return FLOAT32
        for name in precisions_within(self._tolerance)[::-1]:
            precisions = model.uniform(name)
            if failed and precisions == failed[0]:
                continue
            errors = np.zeros(1) if name == "float32" else trial.errors(precisions)
            if (bound := likely_worst(errors, self._rows)) <= self._tolerance:
                mix = failed and self._mix(trial, (precisions, bound), failed)
                return mix or trial.choice(precisions, errors)
            failed = precisions, bound
        raise AssertionError("float32 has no error")

    def _mix(self, trial: Trial, passed: tuple[Precisions, float], failed: tuple[Precisions, float]) -> Choice | None:
        """Narrows first the layers that save most time for their error. Layers' squared errors roughly add up."""
        (wide, low), (narrow, high), tolerance = passed, failed, self._tolerance
        layers, probe_rows = [name for name in wide if wide[name] != narrow[name]], max(trial.rows // 16, 4)
        room = (tolerance**2 - low**2) / (high**2 - low**2)
        hope = max(math.sqrt(room), 0.5)  # the share of the layers that may narrow: one alone can cause all the error
        gain = hope * max(COSTS[wide[name]] - COSTS[narrow[name]] for name in layers) * self._rows_per_worker
        cost = (len(layers) + 3) * probe_rows + trial.rows  # both in rows of float32
        if len(layers) < 2 or gain < PAYBACK * cost or cost * trial.row_seconds > MAX_SEARCH_SECONDS:
            return None
        probe = Trial(trial.model, trial.sample.take(evenly(len(trial.sample), probe_rows)))
        probe = probe if probe.rows else trial
        seconds = trial.model.layer_seconds(probe.calls[0])
        harm = {name: np.square(probe.errors({name: narrow[name]}).clip(1e-12, 1e12)).mean() for name in layers}
        layers.sort(key=lambda name: -seconds.get(name, 0) / harm[name])
        shares = np.cumsum([harm[name] for name in layers]) / sum(harm.values())
        for _ in range(SEARCH_ROUNDS):
            if not (narrowed := int(np.searchsorted(shares, 0.8 * room))):
                break
            precisions = wide | {name: narrow[name] for name in layers[:narrowed]}
            errors = trial.errors(precisions)
            if (bound := likely_worst(errors, self._rows)) <= tolerance:
                return trial.choice(precisions, errors)
            room = shares[narrowed - 1] * (tolerance**2 - low**2) / (bound**2 - low**2)
        return None


def likely_worst(errors: np.ndarray, rows: int) -> float:
    """The error that the worst of `rows` rows is unlikely to exceed, going by a sample of them.

    The largest errors are fitted by the tail of a log-normal distribution, which is then followed outwards.
    """
    size, worst, quantile = len(errors), float(errors.max()), NormalDist().inv_cdf
    tail = np.sort(errors)[::-1][: min(size // 2, round(6 * math.sqrt(size)))]
    if len(tail) < 4 or not 0 < tail[-1] <= worst < math.inf:
        return MAX_MARGIN * worst
    scores = [-quantile((rank + 0.5) / size) for rank in range(len(tail))]
    slope, intercept = np.polyfit(scores, np.log(tail / worst), 1)
    log_margin = max(intercept - slope * quantile(RISK / rows), 0) + math.log(HEAVIER_TAIL)
    return worst * math.exp(min(log_margin, math.log(MAX_MARGIN)))
