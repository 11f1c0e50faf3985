"""Finds the fastest precisions that keep a model within its tolerance, on a sample of rows."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from ...rows import Rows
from ..step import RowError
from ..steward import Draw, Stakes
from .difference import compare
from .precisions import Choice, Narrowable, Precisions, precisions_within, row_errors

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


class Trial:
    """A model's calls for a sample, and their float32 results. A call that fails is left to the shard that holds it."""

    def __init__(self, model: Narrowable, sample: Rows) -> None:
        self.model, self.calls, before = model, [], model.model_seconds
        self._expected: list[list[pa.Array]] = []
        with suppress(RowError):
            for call in model.calls(sample):
                with suppress(RowError):
                    self._expected.append(model.measure(call, {}))
                    self.calls.append(call)
        self.rows = sum(map(len, self.calls))
        self.row_seconds = (model.model_seconds - before) / max(self.rows, 1)
        outputs = (pa.concat_arrays(each) for each in zip(*self._expected, strict=True))
        self.typical_norms = [own.typical_norm if (own := compare(each, each)) else 0.0 for each in outputs]

    def errors(self, precisions: Precisions) -> np.ndarray:
        found = (self.model.measure(call, precisions) for call in self.calls)
        return np.concatenate(
            [row_errors(a, b, self.typical_norms) for a, b in zip(found, self._expected, strict=True)]
        )

    def choice(self, precisions: Precisions, errors: np.ndarray) -> Choice:
        return Choice(precisions, self.typical_norms, self.rows, float(errors.max()))


def draw_sample(model: Narrowable, draw: Draw, most: int) -> Rows:
    """As many rows as take about a second, once the steps are warm."""
    Trial(model, draw(1))
    started = time.perf_counter()
    Trial(model, draw(1))
    return draw(max(int(min(most, SAMPLE_SECONDS / (time.perf_counter() - started))), MIN_SAMPLE_ROWS))


@dataclass
class Choosing:
    """The question that a worker is asked. Its answer is None if narrowing cannot pay."""

    tolerance: float
    stakes: Stakes

    def __post_init__(self) -> None:
        self.activity, self.most_seconds = "choosing a precision", 2.0 * MAX_SEARCH_SECONDS
        self._rows_per_worker = self.stakes.rows_left / self.stakes.workers
        self.sample_rows = int(np.clip(SAMPLE_SHARE * self._rows_per_worker, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))

    def __call__(self, runner: Narrowable, draw: Draw) -> Choice | None:
        """The narrowest uniform precision that passes; or, if it pays to look, a mix of it and the one that failed."""
        if not runner.uniform("float32"):
            return None
        sample, failed = draw_sample(runner, draw, self.sample_rows), None
        trial = Trial(runner, sample)
        if not trial.rows or trial.row_seconds * self._rows_per_worker < MIN_JOB_SECONDS:
            return None
        for name in precisions_within(self.tolerance)[::-1]:
            precisions = runner.uniform(name)
            if failed and precisions == failed[0]:
                continue
            errors = np.zeros(1) if name == "float32" else trial.errors(precisions)
            if (bound := likely_worst(errors, self.stakes.rows)) <= self.tolerance:
                mix = failed and self._mix(trial, sample, (precisions, bound), failed)
                return mix or trial.choice(precisions, errors)
            failed = precisions, bound
        raise AssertionError("float32 has no error")

    def _mix(
        self, trial: Trial, sample: Rows, passed: tuple[Precisions, float], failed: tuple[Precisions, float]
    ) -> Choice | None:
        """Narrows first the layers that save most time for their error. Layers' squared errors roughly add up."""
        (wide, low), (narrow, high), tolerance = passed, failed, self.tolerance
        layers, probe_rows = [name for name in wide if wide[name] != narrow[name]], max(trial.rows // 16, 4)
        room = (tolerance**2 - low**2) / (high**2 - low**2)
        hope = max(math.sqrt(room), 0.5)  # the share of the layers that may narrow: one alone can cause all the error
        gain = hope * max(COSTS[wide[name]] - COSTS[narrow[name]] for name in layers) * self._rows_per_worker
        cost = (len(layers) + 3) * probe_rows + trial.rows  # both in rows of float32
        if len(layers) < 2 or gain < PAYBACK * cost or cost * trial.row_seconds > MAX_SEARCH_SECONDS:
            return None
        probe = Trial(trial.model, sample.spaced(probe_rows))
        probe = probe if probe.rows else trial
        seconds = trial.model.layer_seconds(probe.calls[0])
        harm = {name: np.square(probe.errors({name: narrow[name]}).clip(1e-12, 1e12)).mean() for name in layers}
        layers.sort(key=lambda name: -seconds.get(name, 0) / harm[name])
        shares = np.cumsum([harm[name] for name in layers]) / sum(harm.values())
        for _ in range(SEARCH_ROUNDS):
            if not (count := int(np.searchsorted(shares, 0.8 * room))):
                break
            precisions = wide | {name: narrow[name] for name in layers[:count]}
            errors = trial.errors(precisions)
            if (bound := likely_worst(errors, self.stakes.rows)) <= tolerance:
                return trial.choice(precisions, errors)
            room = shares[count - 1] * (tolerance**2 - low**2) / (bound**2 - low**2)
        return None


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
