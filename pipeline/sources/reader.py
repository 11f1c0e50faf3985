"""The rows of any input file, as batches of one schema."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..rows import Findings, Rows
from ..rows.arrays import from_numpy, is_text, strings
from .formats import Format, InputFile, Request, partition_of
from .numbers.marks import DecimalMarkError
from .types import without_views

PLACES = pa.schema({"_file": pa.string(), "_row": pa.int64()})
"""Columns that any input can give."""
RESERVED = (*PLACES.names, "_error")
RENAMED = {f"_input{name}": name for name in RESERVED}
"""What we call an input's own columns of those names, which an earlier job's rejected rows have."""


class Reader:
    def __init__(self, format: Format, source: pa.Schema, request: Request, declared: Collection[str]) -> None:
        self.format, self._declared = format, declared
        fields = {field.name: field for field in source}
        numbers = {name: type for name, type in request.numbers.items() if is_text(fields[name].type)}
        parsed = fields | {name: fields[name].with_type(type).with_nullable(True) for name, type in numbers.items()}
        columns = {_stored(name): parsed[name] for name in request.columns if name in fields}
        self._types = {name: field.type for name, field in columns.items()}
        self._places = [field for field in PLACES if field.name in request.columns]
        self.schema = pa.schema([*columns.values(), *self._places])
        self.request = request._replace(
            columns=set(columns),
            numbers={_stored(name): type for name, type in numbers.items()},
            features=set(map(_stored, request.features)),
            kept={_stored(name) for name in request.kept if name in fields},
            known={_stored(name): field.type for name, field in fields.items()},
        )
        """Under the names that the files have."""

    def read(self, file: InputFile, start: int = 0, stop: int | None = None) -> Iterator[Rows]:
        """Those of the rows from `start` to before `stop` that the file has, under their numbers in it."""
        if file.rows is not None:
            stop = file.rows if stop is None else min(stop, file.rows)
        if stop is not None and start >= stop:
            return
        if file.chosen:
            yield from filter(len, (between(rows, start, stop) for rows in file.chosen.read(self.read, start, stop)))
            return
        row, mark = file.seek_row(start), self.format.decimal(file)
        with file.blamed():
            for batch, errors, blank_rows in self.format.read(file, self.request, row, stop):
                first, row = row, row + batch.num_rows
                if row > max(first, start):
                    rejected = {first + position: reason for position, reason in errors.items()}
                    rows = Rows(batch, np.arange(first, row), rejected, Findings.of("", "blank", blank_rows), mark)
                    yield self._conform(file, between(rows, start, stop))
                if stop is not None and row >= stop:
                    return
            if file.rows is not None:
                raise ValueError(f"it ends after {row} of its {file.rows} rows")

    def _conform(self, file: InputFile, rows: Rows) -> Rows:
        """With the schema's columns, in its types."""
        if not self._places and (plain := rows.columns.replace_schema_metadata()).schema.equals(self.schema, True):
            return replace(rows, columns=plain)
        found, errors = dict(zip(rows.columns.schema.names, rows.columns.columns, strict=True)), {}
        for column, value in partition_of(file.name).items():
            if value is not None and column in self._types and column not in found:
                found[column] = _repeated(value, len(rows))

        def typed(column: str, type: pa.DataType) -> pa.Array:
            values = found.get(column)
            if values is None:
                return pa.nulls(len(rows), type)
            if values.type != type and (plain := without_views(values.type)) != values.type:
                values = values.cast(plain)
            if values.type == type:
                return values
            if column in self.request.numbers or is_text(values.type) or column in self._declared:
                from .numbers.convert import convert_column

                return convert_column(column, values, type, rows.decimal, errors, may_quote=column in self.request.kept)
            try:
                return values.cast(type)
            except pa.ArrowException:  # its message quotes the value
                raise ValueError(
                    f"its column {column!r} is {values.type}, and does not fit the {type} that other files need. "
                    "Choose a type in input.types."
                ) from None

        try:
            columns = [typed(column, type) for column, type in self._types.items()]
        except DecimalMarkError as error:
            raise DecimalMarkError(f"{file.location}: {error}") from None
        for field in self._places:
            columns.append(from_numpy(rows.origin) if field.name == "_row" else _repeated(file.name, len(rows)))
        batch = pa.RecordBatch.from_arrays(columns, schema=self.schema) if columns else rows.columns.select([])
        unfit = {int(rows.origin[position]): reason for position, reason in errors.items()}
        return Rows(batch, rows.origin, {**unfit, **rows.rejected}, rows.findings, rows.decimal)


def between(rows: Rows, start: int, stop: int | None) -> Rows:
    """Of rows that follow each other in a file, those from `start` to before `stop`."""
    first = int(rows.origin[0])
    if stop is not None and stop < first + len(rows):
        rows = rows.split(max(stop - first, 0))[0]
    return rows.split(start - first)[1] if start > first else rows


def _stored(column: str) -> str:
    return RENAMED.get(column, column)


def _repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(strings([text])[0], count)
