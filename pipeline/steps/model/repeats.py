"""Rows that repeat within a batch are scored once."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ...rows import Rows
from ...rows.arrays import decoded, take, to_numpy
from ..feeds import Notes


def score_once_each(rows: Rows, columns: Sequence[str], at_once: int, score: Callable[[Rows, Notes], Rows]) -> Rows:
    """`score` gets `at_once` rows at most, and notes that say how many copies each stands for."""
    batch = rows.columns.select(columns)
    codes = np.column_stack([_codes(column) for column in batch.columns])
    _, firsts, groups = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    originals = np.sort(firsts)
    stand_ins = np.searchsorted(originals, firsts[groups])
    distinct, copies = take(batch, originals) if len(firsts) < len(rows) else batch, np.bincount(stand_ins)
    pieces = (slice(start, start + at_once) for start in range(0, len(distinct), at_once))
    scored = (score(Rows.numbered(distinct[p]), Notes(copies[p], rows.decimal)).renumbered(p.start) for p in pieces)
    made = Rows.concat(list(scored))
    if len(firsts) == len(rows):
        return made
    failed = np.isin(stand_ins, list(made.rejected))
    rejected = {row: made.rejected[stand_ins[row]] for row in np.flatnonzero(failed).tolist()}
    repeated = take(made.columns, np.searchsorted(made.origin, stand_ins[~failed]))
    return Rows(repeated, np.flatnonzero(~failed), rejected, made.findings)


def _codes(column: pa.Array) -> np.ndarray:
    """Equal for equal values. Nested ones are not compared."""
    column = decoded(column)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return np.arange(len(column))
    return to_numpy(column.dictionary_encode(null_encoding="encode").indices)
