"""The rows of any input file, as batches of one schema."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..rows.arrays import from_numpy, strings
from ..rows.findings import Findings
from ..rows.rows import Rows
from .formats.format import Chunk, Format, InputFile, Request
from .partitions import partition_of
from .types import is_text, without_views

PLACES = pa.schema({"_file": pa.string(), "_row": pa.int64()})
"""Columns that any input can give."""
RESERVED = (*PLACES.names, "_error")
RENAMED = {f"_input{name}": name for name in RESERVED}
"""What we call an input's own columns of those names, which an earlier job's rejected rows have."""


class Reader:
    def __init__(
        self,
        format: Format,
        source: pa.Schema,
        columns: Sequence[str],
        numbers: Mapping[str, pa.DataType],
        features: set[str],
        declared: set[str],
        keeps_all: bool,
        kept: Collection[str],
    ) -> None:
        fields = [source.field(column) for column in dict.fromkeys(columns) if column not in PLACES.names]
        parsed = [
            field.with_type(numbers[field.name]).with_nullable(True) if field.name in numbers else field
            for field in fields
        ]
        self._places = [field for field in PLACES if field.name in columns]
        self.schema = pa.schema([*parsed, *self._places])
        self._format, self._declared = format, declared
        self._types = {RENAMED.get(field.name, field.name): field.type for field in parsed}
        stored = {RENAMED.get(field.name, field.name): field.type for field in source}
        self.request = Request(
            types={column: stored[column] for column in self._types},
            numbers={RENAMED.get(column, column): type for column, type in numbers.items()},
            features=features,
            kept={RENAMED.get(column, column) for column in kept},
            known=stored,
            keeps_all=keeps_all,
        )

    def fetch_ahead(self, files: Sequence[InputFile]) -> Iterable[InputFile]:
        return self._format.fetch_ahead(files, self.request)

    def read(self, file: InputFile, start: int = 0, stop: int | None = None) -> Iterator[Rows]:
        """Those of the rows from `start` to before `stop` that the file has, under their numbers in it."""
        if file.rows is not None:
            stop = file.rows if stop is None else min(stop, file.rows)
        if stop is not None and start >= stop:
            return
        with file.blamed():
            for first, chunk in self._chunks(file, start, stop):
                origin = np.arange(first, first + chunk.batch.num_rows)
                columns, errors = self._conform(file, chunk)
                for field in self._places:
                    is_row = field.name == "_row"
                    columns.append(from_numpy(origin) if is_row else pa.repeat(strings([file.name])[0], len(origin)))
                batch = pa.RecordBatch.from_arrays(columns, schema=self.schema) if columns else chunk.batch.select([])
                rejected = {first + position: reason for position, reason in errors.items()}
                findings = Findings.of("", "blank", chunk.blank_rows)
                yield Rows(batch, origin, rejected, findings, self._format.decimal(file))

    def _chunks(self, file: InputFile, start: int, stop: int | None) -> Iterator[tuple[int, Chunk]]:
        """The format's chunks cut to the range, each with the number of its first row."""
        row = file.seek_row(start)
        for batch, errors, blank_rows in self._format.read(file, self.request, row, stop):
            low = max(start - row, 0)
            high = batch.num_rows if stop is None else min(stop - row, batch.num_rows)
            if low < high:
                inside = {at - low: error for at, error in errors.items() if low <= at < high}
                yield row + low, Chunk(batch.slice(low, high - low), inside, 0 if low else blank_rows)
            row += batch.num_rows
            if stop is not None and row >= stop:
                return
        if file.rows is not None:
            raise ValueError(f"it ends after {row} of its {file.rows} rows")

    def _conform(self, file: InputFile, chunk: Chunk) -> tuple[list[pa.Array], dict[int, str]]:
        """The columns in the schema's types, and the rows' errors."""
        rows, errors = chunk.batch.num_rows, dict(chunk.errors)
        found = dict(zip(chunk.batch.schema.names, chunk.batch.columns, strict=True))
        for column, value in partition_of(file.name).items():
            if value is not None and column in self.request.types and column not in found:
                found[column] = pa.repeat(strings([value])[0], rows)

        def typed(column: str, type: pa.DataType) -> pa.Array:
            values = found.get(column)
            if values is None:
                return pa.nulls(rows, type)
            if values.type != type:
                values = values.cast(without_views(values.type))
            if values.type == type:
                return values
            if not (column in self.request.numbers or is_text(values.type) or column in self._declared):
                return _widened(column, values, type)
            from .numbers.convert import convert_column

            mark, is_kept = self._format.decimal(file), column in self.request.kept
            return convert_column(column, values, type, mark, errors, may_quote=is_kept, of=f" of {file.location}")

        return [typed(column, type) for column, type in self._types.items()], errors


def _widened(column: str, values: pa.Array, type: pa.DataType) -> pa.Array:
    try:
        return values.cast(type)
    except pa.ArrowException:  # its message quotes the value
        raise ValueError(
            f"its column {column!r} is {values.type}, and does not fit the {type} that other files need. "
            "Choose a type in input.types."
        ) from None
