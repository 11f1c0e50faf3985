"""The rows of any input file, as batches of one schema."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from .arrays import strings
from .format import Chunk, Format, InputFile, Request
from .partitions import partition_of
from .types import CATEGORIES, is_text

ORIGIN = pa.schema({"_file": pa.string(), "_row": pa.int64(), "_error": pa.string()})

RENAMED = {f"_input{name}": name for name in ORIGIN.names}
"""What we call an input's own columns of those names, which an earlier job's rejected rows have."""


def parsed_name(column: str) -> str:
    """The name of the column that holds a text column's values as numbers, or as CATEGORIES."""
    return f"_parsed:{column}"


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
    ) -> None:
        fields = [source.field(column) for column in dict.fromkeys(columns)]
        twins = [pa.field(parsed_name(column), type) for column, type in numbers.items()]
        self.schema = pa.schema([*fields, *ORIGIN, *twins])
        self._format = format
        self._declared = declared
        self._columns = {RENAMED.get(field.name, field.name): field.type for field in fields}
        self._numbers = {RENAMED.get(column, column): type for column, type in numbers.items()}
        stored = {RENAMED.get(field.name, field.name): field.type for field in source}
        self._request = Request(
            types={column: stored[column] for column in self._columns | self._numbers},
            numbers={column: type for column, type in self._numbers.items() if column not in self._columns},
            features=features,
            known=stored,
            keeps_all=keeps_all,
        )

    def fetch_ahead(self, files: Sequence[InputFile]) -> Iterable[InputFile]:
        return self._format.fetch_ahead(files, self._request)

    def read(self, file: InputFile, start: int = 0, stop: int | None = None) -> Iterator[pa.RecordBatch]:
        """Those of the rows from `start` to before `stop` that the file has."""
        if file.rows is not None:
            stop = file.rows if stop is None else min(stop, file.rows)
        if stop is not None and start >= stop:
            return
        names = pa.nulls(0, pa.string())
        with file.blamed():
            for row, chunk in self._chunks(file, start, stop):
                rows = chunk.batch.num_rows
                if len(names) < rows:
                    names = pa.repeat(strings([file.name])[0], rows)
                columns, twins, errors = self._conform(file, chunk)
                reasons = pa.array(map(errors.get, range(rows)), pa.string()) if errors else pa.nulls(rows, pa.string())
                origin = [names[:rows], pa.arange(row, row + rows), reasons]
                yield pa.RecordBatch.from_arrays([*columns, *origin, *twins], schema=self.schema)

    def _chunks(self, file: InputFile, start: int, stop: int | None) -> Iterator[tuple[int, Chunk]]:
        """The format's chunks cut to the range, each with the number of its first row."""
        row = start if file.seek_rows is None else file.seek_rows[bisect_right(file.seek_rows, start) - 1]
        for batch, errors in self._format.read(file, self._request, row, stop):
            low = max(start - row, 0)
            high = batch.num_rows if stop is None else min(stop - row, batch.num_rows)
            if low < high:
                inside = {at - low: error for at, error in errors.items() if low <= at < high}
                yield row + low, Chunk(batch.slice(low, high - low), inside)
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
            if value is not None and column in self._request.types and column not in found:
                found[column] = pa.repeat(strings([value])[0], rows)

        def typed(column: str, type: pa.DataType, is_twin: bool) -> pa.Array:
            values = found.get(column)
            if values is None:
                return pa.nulls(rows, type)
            values = _without_views(values)
            if values.type == type:
                return values
            if type == CATEGORIES:
                return values.cast(pa.string()).dictionary_encode()
            if not (is_twin or is_text(values.type) or column in self._declared):
                return _widened(column, values, type)
            from .convert import convert

            values, failures = convert(values, type, self._format.decimal(file))
            for position, failure in failures.items():
                errors.setdefault(position, f"column {column!r}: {failure}")
            return values

        columns = [typed(column, type, False) for column, type in self._columns.items()]
        return columns, [typed(column, type, True) for column, type in self._numbers.items()], errors


def _without_views(values: pa.Array) -> pa.Array:
    """Polars writes its text and categories as views, which Arrow can neither parse nor decode."""
    if pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    if isinstance(values, pa.DictionaryArray) and pa.types.is_string_view(values.type.value_type):
        return values.cast(pa.dictionary(values.type.index_type, pa.large_string(), values.type.ordered))
    return values


def _widened(column: str, values: pa.Array, type: pa.DataType) -> pa.Array:
    try:
        return values.cast(type)
    except pa.ArrowException as error:
        raise ValueError(
            f"its column {column!r} is {values.type}, and does not fit the {type} that other files need ({error}). "
            "Choose a type in input.types."
        ) from error
