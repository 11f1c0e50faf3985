"""A model of tables, whose features bind by its own names, or else in the order of `inputs.x`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .....runtime import Field
from ....errors import SpecError
from ....rows.arrays import decoded, from_numpy, is_list, is_text
from ....rows.names import expand, listed, matches, namesake, not_found
from ...step import Types
from .. import Feed, Loaded, Notes, Selection, Tensors
from .nested import shape_of
from .values import Port, with_gaps

KEY = "model.inputs.x"


@dataclass
class Naming:
    fields: list[Field]
    given: list[str] | None
    """Columns and patterns, from the job file."""

    def sought(self, input: str) -> list[str]:
        return self.given or [field.name for field in self.fields if field.name and field.input == input]

    def present(self, input: str, schema: pa.Schema) -> list[str]:
        """Those of the columns that `columns` would take."""
        if self.given:
            return [column for name in self.given for column in matches(name, schema.names)]
        return [column for name in self.sought(input) if (column := namesake(name, schema.names))]

    def columns(self, input: str, schema: pa.Schema) -> list[str]:
        """Those that fill one input of the graph."""
        if not self.given and not (self.fields and self.fields[0].name):
            count = f"its {len(self.fields):,} features" if self.fields else "what it reads"
            raise SpecError(
                f"The model does not know the names of {count}. List their columns in the job file, in the order of "
                f"training: `inputs: {{x: [a, b, ...]}}`. The data has: {listed(schema.names)}."
            )
        if not self.given:
            return [column_for(name, schema.names) for name in self.sought(input)]
        columns = expand(self.given, schema.names, KEY)
        is_whole = all(field.input == input for field in self.fields)
        if is_whole and (not self.fields or any(is_list(schema.field(name).type) for name in columns)):
            return columns
        if len(columns) != len(self.fields):
            raise SpecError(
                f"The model takes {len(self.fields):,} features, but {KEY} gives {len(columns):,}: {listed(columns)}."
            )
        return [column for column, field in zip(columns, self.fields, strict=True) if field.input == input]

    def lacks_float64(self, schema: pa.Schema) -> bool:
        needs = [field.needs_float64 for field in self.fields if field.input == "x"]
        types = [shape_of(schema.field(name).type)[1] for name in self.columns("x", schema)] if any(needs) else []
        is_each = len(types) == len(needs)
        return any(type_ == pa.float32() and (not is_each or needs[at]) for at, type_ in enumerate(types))

    def labels(self, schema: pa.Schema | None) -> list[str] | None:
        """For features with no names of their own, those of their columns, if each has one."""
        if not self.given or not self.fields or self.fields[0].name:
            return None
        columns = self.given if schema is None else expand(self.given, schema.names, KEY)
        is_each = len(set(columns)) == len(columns) == len(self.fields)
        return [column for column, field in zip(columns, self.fields, strict=True) if field.input] if is_each else None


def column_for(name: str, columns: Sequence[str]) -> str:
    if not (column := namesake(name, columns)):
        advice = f"Rename it in a Python step, or list all the model's features in order under {KEY}."
        raise SpecError(f"{not_found('The model has a feature that the data lacks,', name, columns)} {advice}")
    return column


@dataclass
class FieldPort(Feed):
    """An input that is yet to be given its columns."""

    naming: Naming
    open: Feed
    """It is bound once it has them."""

    def bind(self, schema: pa.Schema) -> Feed:
        return replace(self.open, columns=self.naming.columns(self.inputs[0], schema)).bind(schema)

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(self.naming.present(self.inputs[0], schema))


@dataclass
class FrameFeed(Feed):
    """Whole columns, for a model that its own library runs."""

    fields: list[Field]
    """For each column, or none at all."""

    def bind(self, schema: pa.Schema) -> Feed:
        line = f"{self.inputs[0]}: from {listed(self.columns, len(self.columns))}"
        return replace(self, description=[line], fields=self.fields if len(self.fields) == len(self.columns) else [])

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(self.columns) | {
            name: _type_of(field)
            for name, field in zip(self.columns, self.fields, strict=False)
            if field.kind == "number"
        }

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        columns = []
        for name, field in zip(self.columns, self.fields or [Field()] * len(self.columns), strict=True):
            column = decoded(with_gaps(batch.column(name), field, notes))
            if notes.decimal is not None and not field.kind and is_text(column.type):
                column = _as_numbers(column, notes.decimal)
            if field.categories:  # for what it notes
                dtype = np.dtype(object if field.kind == "text" else np.float64)
                Port(name, dtype, dtype, (), True, 0).load(name, column, field, notes)
            if is_list(column.type) and len(self.columns) == 1:
                flat, lengths = column.flatten(), set(column.value_lengths().to_pylist())
                if len(lengths) > 1 or None in lengths:
                    raise ValueError(f"{name!r} is null, or differs in length from the other rows")
                columns += [flat[at :: max(lengths)] for at in range(max(lengths))]
            else:
                is_other_kind = field.kind and is_text(column.type) != (field.kind == "text")
                is_flag = field.kind == "text" and column.type == pa.bool_()  # the library has its own spelling
                must_cast = field.dtype or pa.types.is_decimal(column.type) or (is_other_kind and not is_flag)
                columns.append(column.cast(_type_of(field)) if must_cast else column)
        rows = pa.StructArray.from_arrays(columns, list(map(str, range(len(columns)))))

        def take(chosen: Selection) -> Tensors:
            return {self.inputs[0]: rows[chosen] if isinstance(chosen, slice) else rows.take(from_numpy(chosen))}

        return Loaded(take)


def _type_of(field: Field) -> pa.DataType:
    return pa.string() if field.kind == "text" else pa.type_for_alias(field.dtype or "float64")


def _as_numbers(cells: pa.Array, decimal: Any) -> pa.Array:
    """Cells of a CSV file, if they are all numbers. That is how pandas would have read them."""
    from ....sources.numbers.convert import convert

    attempts = (convert(cells, type_, decimal) for type_ in (pa.int64(), pa.float64()))
    return next((numbers for numbers, failures in attempts if not failures), cells)
