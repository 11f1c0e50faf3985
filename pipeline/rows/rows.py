"""What passes between a reader, the steps and the writer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from .arrays import one_batch, take
from .findings import Findings

NOTHING = Findings()
FEW_COLUMNS = 16  # each costs a pass over the others, in C++


@dataclass(slots=True)
class Rows:
    """An input row gives any number of these, and they are written or rejected together. They are never changed."""

    columns: pa.RecordBatch
    """The user's columns, and nothing of ours."""
    origin: np.ndarray
    """The number of the input row that each came from. They ascend, and after a step may repeat or skip."""
    rejected: Mapping[int, str] = field(default_factory=dict)
    """Reasons, by input row. A reader leaves such rows among the others; no step sees them."""
    findings: Findings = field(default_factory=lambda: NOTHING)
    decimal: Any = None
    """What their file's decimal mark is, for numbers that are still text. None if the file has types of its own."""

    @classmethod
    def numbered(cls, columns: pa.RecordBatch, first: int = 0, decimal: Any = None) -> Self:
        return cls(columns, np.arange(first, first + len(columns)), decimal=decimal)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        rejected = {row: reason for part in parts for row, reason in part.rejected.items()}
        origin, findings = np.concatenate([p.origin for p in parts]), sum((p.findings for p in parts), Findings())
        is_even = all(part.columns.schema == parts[0].columns.schema for part in parts)
        columns = pa.concat_batches([part.columns for part in parts]) if is_even else one_batch(table_of(parts))
        return cls(columns, origin, rejected, findings, parts[0].decimal)

    def __len__(self) -> int:
        return len(self.origin)

    def split(self, count: int) -> tuple[Self, Self]:
        """Input rows, as the first `count` and the rest. The findings stay with the first row."""
        edge = self.origin[count] if count < len(self) else np.inf
        before = {row: reason for row, reason in self.rejected.items() if row < edge}
        after = {row: reason for row, reason in self.rejected.items() if row >= edge}
        early, late = (self.findings, NOTHING) if count else (NOTHING, self.findings)
        head = type(self)(self.columns[:count], self.origin[:count], before, early, self.decimal)
        return head, type(self)(self.columns[count:], self.origin[count:], after, late, self.decimal)

    def renumbered(self, shift: int) -> Self:
        rejected = {row + shift: reason for row, reason in self.rejected.items()}
        return replace(self, origin=self.origin + shift, rejected=rejected) if shift else self

    def take(self, positions: np.ndarray) -> Self:
        return replace(self, columns=take(self.columns, positions), origin=self.origin[positions])

    def select(self, names: Iterable[str]) -> Self:
        """Those of the columns that it has."""
        find = self.columns.schema.get_field_index
        columns = self.columns.select([at for at in map(find, names) if at >= 0])
        return type(self)(columns, self.origin, self.rejected, self.findings, self.decimal)

    def extended(self, made: Self) -> Self:
        """With what a step made of these rows. A new column takes the place of its namesake, or else comes last."""
        is_row_for_row = len(made) == len(self) and (len(made) < 2 or (made.origin[1:] > made.origin[:-1]).all())
        old = self if is_row_for_row else self.take(made.origin)
        failed = {int(self.origin[row]): made.rejected[row] for row in sorted(made.rejected, reverse=True)}
        columns, findings = _merged(old.columns, made.columns), self.findings + made.findings
        rows = type(self)(columns, old.origin, {**self.rejected, **failed}, findings, self.decimal)
        return rows.good() if failed else rows

    def all_rejected(self, reason: str) -> Self:
        return replace(self, rejected=dict.fromkeys(self.origin.tolist(), reason) | dict(self.rejected)).good()

    def good(self) -> Self:
        """Without the rejected input rows, and whatever came from them."""
        is_bad = np.isin(self.origin, list(self.rejected)) if self.rejected else None
        return self if is_bad is None or not is_bad.any() else self.take(np.flatnonzero(~is_bad))


def table_of(parts: Sequence[Rows]) -> pa.Table:
    """A part with no rows may not know its columns."""
    tables = [pa.Table.from_batches([part.columns]) for part in [p for p in parts if len(p)] or parts[:1]]
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")


def _merged(old: pa.RecordBatch, new: pa.RecordBatch) -> pa.RecordBatch:
    if not old.num_columns:
        return new
    if new.num_columns <= FEW_COLUMNS:
        for each, column in zip(new.schema, new.columns, strict=True):
            at = old.schema.get_field_index(each.name)
            old = old.append_column(each, column) if at < 0 else old.set_column(at, each, column)
        return old
    pairs = (pair for batch in (old, new) for pair in zip(batch.schema, batch.columns, strict=True))
    fields, columns = zip(*{each.name: (each, column) for each, column in pairs}.values(), strict=True)
    return pa.RecordBatch.from_arrays(list(columns), schema=pa.schema(fields))
