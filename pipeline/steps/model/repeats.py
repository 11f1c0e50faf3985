"""Rows that repeat within a batch are scored once."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ...rows.arrays import decoded, from_numpy, to_numpy
from ...sources import parsed_name
from ..feeds.notes import Scored, good_rows, without_rows


def score_once_each(
    batch: pa.RecordBatch, columns: Sequence[str], score: Callable[[pa.RecordBatch, np.ndarray], Scored]
) -> Scored:
    """`score` is also told how many copies each of its rows stands for."""
    present = {*columns, *map(parsed_name, columns)}.intersection(batch.schema.names)
    codes = np.column_stack([_codes(batch.column(name)) for name in present])
    _, firsts, groups = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    if len(firsts) == len(batch):
        return score(batch, np.ones(len(batch), np.int64))
    originals = np.sort(firsts)
    stand_ins = np.searchsorted(originals, firsts[groups])
    scored = score(without_rows(batch, good_rows(len(batch), originals).tolist()), np.bincount(stand_ins))
    failed = np.isin(stand_ins, list(scored.errors))
    errors = {row: scored.errors[stand_ins[row]] for row in np.flatnonzero(failed).tolist()}
    places = np.searchsorted(good_rows(len(originals), scored.errors), stand_ins[~failed])
    return Scored(scored.table.take(from_numpy(places)), errors, scored.findings)


def _codes(column: pa.Array) -> np.ndarray:
    """Equal for equal values. Nested ones are not compared."""
    column = decoded(column)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return np.arange(len(column))
    return to_numpy(column.dictionary_encode(null_encoding="encode").indices)
