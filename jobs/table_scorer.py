"""Scoring tables in memory, for `Job.score`."""

import itertools
import random
import threading
import warnings
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..pipeline.errors import JobError, SpecError
from ..pipeline.options import JobOptions
from ..pipeline.steps.chain import Recipe
from ..pipeline.steps.feeds.notes import Scored
from ..pipeline.steps.tolerance.choosing import MIN_JOB_ROWS, Stakes, choose, evenly_spaced
from ..pipeline.steps.tolerance.precisions import Choices, TooNarrowError, guards_for
from ..pipeline.workers.cpus import usable_cpus

SCHEMAS_KEPT = 4


class RejectedRowsError(JobError):
    """Some rows could not be scored. `errors` maps each one's position to the reason; `table` holds the others."""

    def __init__(self, scored: Scored) -> None:
        self.table, self.errors = scored.table, scored.errors
        first = "".join(f"\n  row {row}: {reason}" for row, reason in itertools.islice(self.errors.items(), 5))
        super().__init__(f"{len(self.errors):,} of {len(self.errors) + len(self.table):,} rows were rejected:{first}")


class TableScorer:
    """Keeps the models prepared for the last few schemas that it has met."""

    def __init__(self, options: JobOptions) -> None:
        self._recipe = Recipe(options.steps, options.output.keep, options.folder)
        self._threads = options.run.workers or usable_cpus()
        self._recent = deque[_SchemaScorer](maxlen=SCHEMAS_KEPT)
        self._lock = threading.Lock()  # an engine has one arena

    def score(self, data: Any) -> pa.Table:
        table = _as_table(data)
        with self._lock:
            # Comparing schemas ignores their metadata, where pandas notes a frame's length. Hashing them does not.
            scorer = next((each for each in self._recent if each.schema.equals(table.schema)), None)
            if scorer is None:
                self._recent.appendleft(scorer := _SchemaScorer(self._recipe, table.schema, self._threads))
            scored = scorer.score(table)
        if scored.errors:
            raise RejectedRowsError(scored)
        for line in scored.findings.lines():
            warnings.warn(line, stacklevel=3)
        return scored.table


class _SchemaScorer:
    def __init__(self, recipe: Recipe, schema: pa.Schema, threads: int) -> None:
        self.schema = schema
        # pandas adds the unnamed index of a frame that has been filtered or sorted.
        bound = recipe.bind(pa.schema(field for field in schema if not field.name.startswith("__index_level_")))
        self._adds_row = "_row" in bound.kept and "_row" not in schema.names
        self._scorer = bound.prepare().open(threads)
        self._choices: Choices = {}

    def score(self, table: pa.Table) -> Scored:
        """The first table that is large enough chooses the precisions. One with a row that fails is redone wider."""
        if self._adds_row:
            table = table.append_column("_row", pa.array(np.arange(len(table))))
        if not self._choices and len(table) >= MIN_JOB_ROWS:
            self._choices = choose(self._scorer, partial(evenly_spaced, table), Stakes(len(table), len(table)))
        # With a whole row's credit, a caller who brings one row at a time would pay for float32 as well.
        guards = guards_for(self._choices, credit=random.random())
        while True:
            try:
                return self._scorer.score(table, guards)
            except TooNarrowError:
                self._choices = {place: guard.choice for place, guard in guards.items()}


def _as_table(data: Any) -> pa.Table:
    try:
        return data if isinstance(data, pa.Table) else pa.table(data)
    except (TypeError, ValueError) as error:
        raise SpecError(f"Cannot make an Arrow table of this {type(data).__name__}: {error}") from error
