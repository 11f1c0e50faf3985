"""Scoring tables in memory, for `Job.score`."""

import itertools
import threading
import warnings
from collections import deque
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from ..pipeline.errors import JobError, SpecError
from ..pipeline.options import JobOptions
from ..pipeline.rows.arrays import from_numpy, one_batch
from ..pipeline.rows.rows import Rows, table_of
from ..pipeline.shortage import is_out_of_memory
from ..pipeline.sources import RENAMED, draw_from_table
from ..pipeline.steps import Briefs, Chain, OwnFiles, Stakes, UserCodeError, until_settled
from ..pipeline.storage import Location
from ..pipeline.workers.cpus import usable_cpus

SCHEMAS_KEPT = 4
SMALL_CHUNK_ROWS = 1024  # a table in smaller chunks than this is worth a copy
MAX_JOINED_BYTES = 1 << 30


class RejectedRowsError(JobError):
    """Some rows could not be scored. `errors` maps each one's position to the reason; `table` holds the others."""

    def __init__(self, table: pa.Table, errors: dict[int, str], rows: int) -> None:
        self.table, self.errors = table, errors
        first = "".join(f"\n  row {row}: {reason}" for row, reason in itertools.islice(errors.items(), 5))
        super().__init__(f"{len(errors):,} of {rows:,} rows were rejected:{first}")


class TableScorer:
    """Keeps the models prepared for the last few schemas that it has met."""

    def __init__(self, options: JobOptions) -> None:
        self._chain = Chain(options.steps, options.folder, options.output.keep, options.output.drop)
        output = Location.parse(options.output.path)
        self._own = OwnFiles(output, Location.parse(f"{output}.job"), ())
        self._threads = options.run.workers or usable_cpus()
        self._recent = deque[_SchemaScorer](maxlen=SCHEMAS_KEPT)
        self._lock = threading.Lock()  # an engine has one arena

    def score(self, data: Any) -> pa.Table:
        try:
            table = data if isinstance(data, pa.Table) else pa.table(data)
        except (TypeError, ValueError) as error:
            raise SpecError(f"Cannot make an Arrow table of this {type(data).__name__}: {error}") from error
        with self._lock:
            # Comparing schemas ignores their metadata, where pandas notes a frame's length. Hashing them does not.
            scorer = next((each for each in self._recent if each.schema.equals(table.schema)), None)
            if scorer is None:
                self._recent.appendleft(scorer := _SchemaScorer(self._chain, table.schema, self._threads, self._own))
            parts, notes = scorer.score(table)
        if any(part.rejected for part in parts):
            errors = dict(sorted(item for part in parts for item in part.rejected.items()))
            raise RejectedRowsError(table_of(parts), errors, len(table))
        for line in [*notes, *reduce(add, (part.findings for part in parts)).lines()]:
            warnings.warn(line, stacklevel=3)
        return table_of(parts)


class _SchemaScorer:
    def __init__(self, chain: Chain, schema: pa.Schema, threads: int, own: OwnFiles) -> None:
        self.schema, ours = schema, {theirs: name for name, theirs in RENAMED.items()}
        named = pa.schema(field.with_name(ours.get(field.name, field.name)) for field in schema)
        # pandas adds the unnamed index of a frame that has been filtered or sorted.
        bound = chain.bind(pa.schema(field for field in named if not field.name.startswith("__index_level_")), own)
        self._names = None if named.names == schema.names else named.names
        self._columns = [name for name in bound.columns if name != "_file"]
        self._is_whole, self._adds_row = self._columns == schema.names, "_row" in self._columns
        self._scorer, self._stewards = bound.prepare().open(threads), bound.stewards({})
        self._has_said = False

    def score(self, table: pa.Table) -> tuple[list[Rows], list[str]]:
        """The results in pieces, and what the first call has to say of the steps."""
        table = table.rename_columns(self._names) if self._names else table
        table = table.append_column("_row", from_numpy(np.arange(len(table)))) if self._adds_row else table
        table, stewards = table if self._is_whole else table.select(self._columns), self._stewards
        if questions := stewards.questions(Stakes(len(table), len(table))):
            stewards.learn(self._scorer.answer(questions, partial(draw_from_table, table)))
        briefs = stewards.brief(0)
        try:
            parts = until_settled(partial(self._attempt, table, briefs))
        except UserCodeError as error:
            parts = error.__cause__
        finally:
            stewards.take_back(briefs)
        if not isinstance(parts, list):
            raise parts or AssertionError
        stewards.count(briefs)
        notes = [] if self._has_said else stewards.report()["notes"]
        self._has_said = self._has_said or any(map(len, parts))
        return parts, notes

    def _attempt(self, table: pa.Table, briefs: Briefs) -> list[Rows]:
        batches, score = table.to_batches(), partial(self._scorer.score, briefs=briefs)
        if not batches or (len(table) < SMALL_CHUNK_ROWS * (len(batches) - 1) and table.nbytes < MAX_JOINED_BYTES):
            batches = [one_batch(table)]
        first, parts = 0, []
        for batch in batches:
            parts += [scored for _, scored in self._scorer.isolating(Rows.numbered(batch, first), score, _let_out)]
            first += len(batch)
        return parts


def _let_out(error: Exception, rows: Rows) -> None:
    """The caller gets an exception of their own code as it is."""
    if isinstance(error, UserCodeError) and not is_out_of_memory(error):
        raise error
