"""Runs a job's steps over a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import pyarrow as pa

from ..errors import JobError
from ..rows.arrays import null_rows, one_batch
from ..rows.findings import Findings
from ..shortage import is_out_of_memory
from ..sources import parsed_name
from ..storage.locations import is_passing
from .feeds.notes import Scored, good_rows, without_rows
from .model.runner import ModelRunner, PreparedModelStep
from .python.step import PythonRunner, PythonStep
from .tolerance.precisions import Guards

SMALL_CHUNK_ROWS = 1024  # a table in smaller chunks than this is worth a copy
MAX_JOINED_BYTES = 1 << 30


@dataclass
class PreparedRecipe:
    """All that an actor needs."""

    steps: list[PreparedModelStep | PythonStep]
    columns: list[str]
    kept: list[str]

    def open(self, threads: int = 1) -> "Scorer":
        return Scorer(self, threads)


class Scorer:
    def __init__(self, recipe: PreparedRecipe, threads: int) -> None:
        self._recipe = recipe
        self._runners = [step.open(threads) for step in recipe.steps]
        self._total_seconds = 0.0
        models = {place: each for place, each in enumerate(self._runners) if isinstance(each, ModelRunner)}
        self.narrowable = {place: model for place, model in models.items() if model.engines.uniform("float32")}
        """The models that have a choice of precision, by their place among the steps."""

    @property
    def seconds(self) -> dict[str, float]:
        """So far: in the engines, and in all the rest, Python steps included."""
        model = sum(runner.model_seconds for runner in self._runners)
        return {"prepare": self._total_seconds - model, "model": model}

    def score(self, rows: pa.RecordBatch | pa.Table, guards: Guards | None = None) -> Scored:
        """A model with a guard runs as that says, and may raise TooNarrowError. The others run in float32."""
        start = perf_counter()
        for place, model in self.narrowable.items():
            model.guard = (guards or {}).get(place)
        batches = rows.to_batches() if isinstance(rows, pa.Table) else [rows]
        if len(rows) < SMALL_CHUNK_ROWS * (len(batches) - 1) and rows.nbytes < MAX_JOINED_BYTES:
            batches = [one_batch(rows)]
        try:
            return Scored.concat([self._score(batch) for batch in batches or [one_batch(rows)]])
        finally:
            self._total_seconds += perf_counter() - start

    def _score(self, batch: pa.RecordBatch) -> Scored:
        count, errors, findings = len(batch), _read_errors(batch), Findings()
        visible = dict.fromkeys(self._recipe.columns)
        written = {name: None for name in self._recipe.kept if batch.schema.get_field_index(name) >= 0}
        batch = without_rows(batch, errors)
        for runner in self._runners:
            scored = runner.score(batch, list(visible))
            if runner is self._runners[-1]:
                batch = batch.select(list(written))
            if scored.errors:
                positions = good_rows(count, errors)
                errors |= {int(positions[row]): reason for row, reason in scored.errors.items()}
            batch = _merged(without_rows(batch, scored.errors), one_batch(scored.table))
            # A Python step may hand back the columns that it was given. That does not make them outputs.
            passed_on = visible if isinstance(runner, PythonRunner) else {}
            written |= {name: None for name in scored.table.column_names if name not in passed_on}
            visible |= dict.fromkeys(scored.table.column_names)
            findings += scored.findings
        table = pa.Table.from_batches([batch.select(list(written))]).replace_schema_metadata()
        return Scored(table, dict(sorted(errors.items())), findings)


def can_blame_a_row(error: BaseException) -> bool:
    """A step that opens a row's file, or decodes its bytes, may raise an OSError that no retry will mend."""
    is_outage = isinstance(error, ConnectionError | TimeoutError) or (isinstance(error, OSError) and is_passing(error))
    return not (is_outage or isinstance(error, JobError) or is_out_of_memory(error))


def score_isolating(score: Callable[[pa.RecordBatch], Scored], batch: pa.RecordBatch) -> Scored:
    """A row that raises is rejected, as it would be in a run."""
    try:
        return score(batch)
    except (Exception, SystemExit) as error:
        if not can_blame_a_row(error):
            raise
        if len(batch) <= 1:
            return Scored(pa.table({}), {0: f"{type(error).__name__}: {error}"})
    middle = len(batch) // 2
    return Scored.concat([score_isolating(score, half) for half in (batch[:middle], batch[middle:])])


def _read_errors(batch: pa.RecordBatch) -> dict[int, str]:
    if batch.schema.get_field_index("_error") < 0 or (reasons := batch.column("_error")).null_count == len(batch):
        return {}
    return {row: reasons[row].as_py() for row in np.delete(np.arange(len(batch)), null_rows(reasons)).tolist()}


def _merged(batch: pa.RecordBatch, new: pa.RecordBatch) -> pa.RecordBatch:
    stale = {*new.schema.names, *map(parsed_name, new.schema.names)}
    old = batch.select([i for i, name in enumerate(batch.schema.names) if name not in stale])
    return pa.RecordBatch.from_arrays(old.columns + new.columns, schema=pa.schema([*old.schema, *new.schema]))
