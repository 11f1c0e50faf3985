"""Scoring tables in memory, for `Job.score`."""

import functools
import itertools
import threading
import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from ..pipeline.bindings import Recipe, Scored, Scorer
from ..pipeline.errors import JobError, SpecError
from ..pipeline.options import JobOptions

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
        self._threads = options.run.workers or pa.cpu_count()
        self._open = functools.lru_cache(SCHEMAS_KEPT)(self._prepare)
        self._lock = threading.Lock()  # an engine has one arena

    def score(self, data: Any) -> pa.Table:
        table = _as_table(data)
        with self._lock:
            scorer, kept = self._open(table.schema)
            if "_row" in kept and "_row" not in table.column_names:
                table = table.append_column("_row", pa.array(np.arange(len(table))))
            scored = scorer.score(table)
        if scored.errors:
            raise RejectedRowsError(scored)
        for line in scored.findings.lines():
            warnings.warn(line, stacklevel=3)
        return scored.table

    def _prepare(self, schema: pa.Schema) -> tuple[Scorer, list[str]]:
        bound = self._recipe.bind(schema)
        return bound.prepare().open(self._threads), bound.kept


def _as_table(data: Any) -> pa.Table:
    try:
        table = data if isinstance(data, pa.Table) else pa.table(data)
    except (TypeError, ValueError) as error:
        raise SpecError(f"Cannot make an Arrow table of this {type(data).__name__}: {error}") from error
    # pandas adds the unnamed index of a frame that has been filtered or sorted.
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
