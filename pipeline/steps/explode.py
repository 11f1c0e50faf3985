"""A row for each item of a list column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from ..errors import SpecError
from ..rows import Rows
from ..rows.arrays import decoded, is_list, list_lengths, value_type
from ..rows.findings import Findings
from ..rows.names import require
from .step import BoundStep, PreparedStep, Runner, StepOptions, Types


class ExplodeOptions(StepOptions):
    """A row for each item of a list, with the other columns repeated. An empty or null list gives none."""

    key = "explode"

    explode: str
    """The column of lists. The items keep its name."""

    def load(self, folder: str) -> "Explode":
        return Explode(self.explode)


@dataclass
class Explode(BoundStep, PreparedStep, Runner):
    column: str
    item: pa.DataType | None = None
    repeats_rows = True

    def __post_init__(self) -> None:
        self.name = f"explode {self.column}"
        self.wanted, self.writes, self.replaces = {self.column: None}, {self.column: self.item}, (self.column,)

    def bind(self, schema: pa.Schema | None) -> "Explode":
        if schema is None:
            return self
        type_ = value_type(schema.field(require(self.column, schema.names, "explode")).type)
        if not (is_list(type_) or pa.types.is_null(type_)):
            raise SpecError(f"Column {self.column!r} is {type_}, but explode needs a list in each row.")
        return Explode(self.column, getattr(type_, "value_type", type_))

    def reads(self, schema: pa.Schema) -> Types:
        return {self.column: None} if self.column in schema.names else {}

    def fingerprint(self) -> dict[str, str]:
        return {"explode": self.column}

    def explain(self) -> list[str]:
        return [f"a row for each item of {self.column!r}"]

    def prepare(self, target: Any, *, thorough: bool) -> Self:
        return self

    def open(self, threads: int) -> Self:
        return self

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        self.bind(rows.columns.schema)
        lists = decoded(rows.columns[self.column])
        lists = lists.cast(pa.list_(pa.null())) if pa.types.is_null(lists.type) else lists
        findings = Findings.of(self.column, "nulls", lists.null_count)
        items = pa.RecordBatch.from_arrays([lists.flatten()], [self.column])
        return Rows(items, rows.origin.repeat(list_lengths(lists)), findings=findings)
