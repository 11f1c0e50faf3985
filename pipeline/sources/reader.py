"""The rows of any input file, as batches of one schema."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..rows.arrays import from_numpy, strings
from .format import Chunk, Format, InputFile, Request
from .marks import DecimalMarkError
from .partitions import partition_of
from .text import TextFormat
from .types import CATEGORIES, is_text, without_views

ORIGIN = pa.schema({"_file": pa.string(), "_row": pa.int64(), "_error": pa.string()})

BLANK_ROWS = pa.field("_text:blank rows", pa.int32())
"""Each blank row that was skipped is counted on one row near it, so that exactly one shard has it."""

MARK = pa.field("_text:decimal mark", pa.string())
"""For numbers that are parsed only after a Python step."""

RENAMED = {f"_input{name}": name for name in ORIGIN.names}
"""What we call an input's own columns of those names, which an earlier job's rejected rows have."""


def parsed_name(column: str) -> str:
    """The name of the column that holds a text column's values as numbers, or as CATEGORIES."""
    return f"_parsed:{column}"


def blank_rows_of(batch: pa.RecordBatch) -> np.ndarray:
    column = batch.column(BLANK_ROWS.name)
    return np.frombuffer(column.buffers()[1], np.int32, len(column), 4 * column.offset)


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
        fields = [source.field(column) for column in dict.fromkeys(columns)]
        twins = [pa.field(parsed_name(column), type) for column, type in numbers.items()]
        self.is_text = isinstance(format, TextFormat) or format.options.decimal is not None
        self.schema = pa.schema([*fields, *ORIGIN, *twins, *((BLANK_ROWS, MARK) if self.is_text else ())])
        self._format = format
        self._declared = declared
        self._columns = {RENAMED.get(field.name, field.name): field.type for field in fields}
        self._numbers = {RENAMED.get(column, column): type for column, type in numbers.items()}
        stored = {RENAMED.get(field.name, field.name): field.type for field in source}
        self.request = Request(
            types={column: stored[column] for column in self._columns | self._numbers},
            numbers={column: type for column, type in self._numbers.items() if column not in self._columns},
            features=features,
            kept={RENAMED.get(column, column) for column in kept},
            known=stored,
            keeps_all=keeps_all,
        )

    def fetch_ahead(self, files: Sequence[InputFile]) -> Iterable[InputFile]:
        return self._format.fetch_ahead(files, self.request)

    def read(self, file: InputFile, start: int = 0, stop: int | None = None) -> Iterator[pa.RecordBatch]:
        """Those of the rows from `start` to before `stop` that the file has."""
        if file.rows is not None:
            stop = file.rows if stop is None else min(stop, file.rows)
        if stop is not None and start >= stop:
            return
        names = marks = pa.nulls(0, pa.string())
        mark = self._format.decimal(file)
        with file.blamed():
            for row, chunk in self._chunks(file, start, stop):
                rows = chunk.batch.num_rows
                if len(names) < rows:
                    names = pa.repeat(strings([file.name])[0], rows)
                if self.is_text and len(marks) < rows:
                    marks = pa.repeat(strings([mark])[0], rows) if mark else pa.nulls(rows, pa.string())
                columns, twins, errors = self._conform(file, chunk)
                reasons = pa.array(map(errors.get, range(rows)), pa.string()) if errors else pa.nulls(rows, pa.string())
                origin = [names[:rows], pa.arange(row, row + rows), reasons]
                asides = [_on_first_row(chunk.blank_rows, rows), marks[:rows]] if self.is_text else []
                yield pa.RecordBatch.from_arrays([*columns, *origin, *twins, *asides], schema=self.schema)

    def _chunks(self, file: InputFile, start: int, stop: int | None) -> Iterator[tuple[int, Chunk]]:
        """The format's chunks cut to the range, each with the number of its first row."""
        row = start if file.seek_rows is None else file.seek_rows[bisect_right(file.seek_rows, start) - 1]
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

    def _conform(self, file: InputFile, chunk: Chunk) -> tuple[list[pa.Array], list[pa.Array], dict[int, str]]:
        """The columns and their twins in the schema's types, and the rows' errors."""
        rows, errors = chunk.batch.num_rows, dict(chunk.errors)
        found = dict(zip(chunk.batch.schema.names, chunk.batch.columns, strict=True))
        for column, value in partition_of(file.name).items():
            if value is not None and column in self.request.types and column not in found:
                found[column] = pa.repeat(strings([value])[0], rows)

        def typed(column: str, type: pa.DataType, is_twin: bool) -> pa.Array:
            values = found.get(column)
            if values is None:
                return pa.nulls(rows, type)
            if values.type != type:
                values = values.cast(without_views(values.type))
            if values.type == type:
                return values
            if type == CATEGORIES:
                return values.cast(pa.string()).dictionary_encode()
            if not (is_twin or is_text(values.type) or column in self._declared):
                return _widened(column, values, type)
            from .convert import convert

            try:
                may_quote = column in self.request.kept
                values, failures = convert(values, type, self._format.decimal(file), may_quote=may_quote)
            except DecimalMarkError as error:
                raise DecimalMarkError(f"The column {column!r} of {file.location} {error}") from None
            for position, failure in failures.items():
                errors.setdefault(position, f"column {column!r}: {failure}")
            return values

        columns = [typed(column, type, False) for column, type in self._columns.items()]
        return columns, [typed(column, type, True) for column, type in self._numbers.items()], errors


def _on_first_row(count: int, rows: int) -> pa.Array:
    counts = np.zeros(rows, np.int32)
    counts[0] = count
    return from_numpy(counts)


def _widened(column: str, values: pa.Array, type: pa.DataType) -> pa.Array:
    try:
        return values.cast(type)
    except pa.ArrowException:  # its message quotes the value
        raise ValueError(
            f"its column {column!r} is {values.type}, and does not fit the {type} that other files need. "
            "Choose a type in input.types."
        ) from None
