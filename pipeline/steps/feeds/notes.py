"""The outcome of scoring a batch, and the notes that are taken on the way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...rows.findings import Findings, Kind


@dataclass
class Scored:
    table: pa.Table
    """The good rows, in order."""
    errors: dict[int, str] = field(default_factory=dict)
    """Why each other row was rejected, by its position in the batch."""
    findings: Findings = field(default_factory=Findings)

    @staticmethod
    def concat(parts: Sequence["Scored"]) -> "Scored":
        if len(parts) == 1:
            return parts[0]
        errors, start = {}, 0
        for part in parts:
            errors |= {start + row: reason for row, reason in part.errors.items()}
            start += len(part.table) + len(part.errors)
        # A part with no rows may not know the types of its columns.
        tables = [part.table for part in parts if len(part.table)] or [parts[0].table]
        findings = sum((part.findings for part in parts), Findings())
        return Scored(pa.concat_tables(tables, promote_options="default"), errors, findings)


@dataclass
class Notes:
    """Rejections and findings for some rows."""

    copies: np.ndarray | None = None
    """How many input rows each row stands for, if repeats have been merged."""
    errors: dict[int, str] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)

    def reject(self, rows: np.ndarray, reason: str) -> None:
        for row in rows.tolist():
            self.errors.setdefault(row, reason)

    def count(self, column: str, kind: Kind, rows: np.ndarray) -> None:
        if len(rows):
            self.findings.rows[column, kind] += len(rows) if self.copies is None else int(self.copies[rows].sum())

    def reject_nulls(self, column: str, rows: np.ndarray) -> None:
        self.count(column, "nulls", rows)
        self.reject(rows, f"{column!r} is null, and the model has no way to take a missing value there")


def good_rows(count: int, rejected: Collection[int]) -> np.ndarray:
    return np.delete(np.arange(count), list(rejected))


def without_rows(batch: pa.RecordBatch, rejected: Collection[int]) -> pa.RecordBatch:
    """By slicing, since Arrow's `filter` lacks some of the types that a kept column may have."""
    if not rejected:
        return batch
    edges = np.array([-1, *sorted(rejected), len(batch)])
    runs = np.flatnonzero(np.diff(edges) > 1)
    return pa.concat_batches([batch[edges[run] + 1 : edges[run + 1]] for run in runs] or [batch[:0]])
