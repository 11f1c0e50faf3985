"""Speed against error for each precision, for `check` on a job with a tolerance."""

from functools import partial

import numpy as np
import pyarrow as pa

from ..pipeline.preflight import Preflight
from ..pipeline.sources.sampling import read_places, spread_places
from ..pipeline.sources.spans import Layout
from ..pipeline.steps.feeds.notes import Scored
from ..pipeline.steps.model.outputs import OutputColumn
from ..pipeline.steps.scorer import Scorer, score_isolating
from ..pipeline.steps.tolerance.choosing import MIN_JOB_ROWS, Stakes, Trial, choose, record_trials, seconds_per_row
from ..pipeline.steps.tolerance.difference import compare
from ..pipeline.steps.tolerance.precisions import Choice, Choices, Guards, guards_for
from ..pipeline.wording import count, rate
from ..runtime import PRECISIONS

TRIED = Stakes(rows=0, rows_per_worker=12_800)
"""Stands for any job, so that a small one is not judged on a few rows."""


def compare_precisions(checked: Preflight, scorer: Scorer, workers: int) -> tuple[list[str], Guards]:
    """The lines to print, and guards that make the scorer run as a job would."""
    if not scorer.narrowable:
        return ["float32: no layer would gain from a narrower precision"] if checked.recipe.tolerances else [], {}
    layout = Layout(dict(enumerate(checked.dataset.files)))
    stakes = Stakes(layout.total_rows, layout.total_rows / workers)
    draw = partial(read_places, checked.reader, spread_places(layout, stakes.sample_rows()))
    choices = choose(scorer, draw, stakes) if stakes.rows >= MIN_JOB_ROWS else {}
    rows = TRIED.sample_rows(seconds_per_row(scorer, draw(1)))
    sample, lines = read_places(checked.reader, spread_places(layout, rows), rows), []
    for place, trial in record_trials(scorer, sample).items():
        own = _describe(scorer, sample, place, trial, choices.get(place))
        lines += [f"step {place + 1}: {line}" for line in own] if len(scorer.narrowable) > 1 else own
    return lines, _unchecked(choices)


def _unchecked(choices: Choices) -> Guards:
    return guards_for(choices, credit=-np.inf)


def _describe(scorer: Scorer, sample: pa.RecordBatch, place: int, trial: Trial, chosen: Choice | None) -> list[str]:
    runner, lines, exact = trial.runner, {}, None
    for precisions in [*map(runner.engines.uniform, PRECISIONS), *([chosen.precisions] if chosen else [])]:
        start = runner.model_seconds
        choice, middle = trial.choice(precisions, trial.errors(precisions)), runner.model_seconds
        scored = score_isolating(partial(scorer.score, guards=_unchecked({place: choice})), sample)
        speed, exact = rate(trial.rows / min(middle - start, runner.model_seconds - middle)), exact or scored
        effect = f", worst error {choice.sample_error:.1e}{_labels_changed(scored, exact, runner.step.outputs)}"
        lines[str(choice)] = f"{choice}: {speed} in the model{effect if choice.is_narrow else ''}"
    verdict = (
        f"a run would use {chosen}" if chosen else "a run would use float32, as it is too short for choosing to pay"
    )
    return [*lines.values(), f"{verdict} (tolerance {runner.step.tolerance:g}, tried on {count(trial.rows, 'row')})"]


def _labels_changed(scored: Scored, exact: Scored, outputs: list[OutputColumn]) -> str:
    names = [output.name for output in outputs if output.is_discrete]
    if not names or scored.errors.keys() != exact.errors.keys():
        return ""
    changed = np.zeros(len(exact.table), bool)
    for name in names:
        difference = compare(scored.table[name].combine_chunks(), exact.table[name].combine_chunks())
        changed |= np.isinf(difference.errors) if difference else True
    return f", labels changed in {count(int(changed.sum()), 'row')}"
