"""Parquet, in batches of a bounded size, however large a row group is."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...rows.arrays import row_bytes
from ..types import CATEGORIES, map_type
from .format import Chunk, Format, Hints, InputFile, Request, batch_bytes

FIRST_BATCH_ROWS = 256
PREFETCH_BYTES = 128 << 20
PLAIN_TEXT_BYTES = 4  # the least that a value takes without a dictionary
SPARK_KEYS = (b"org.apache.spark.version", b"org.apache.spark.sql.parquet.row.metadata")


class Int96(NamedTuple):
    """How a file's timestamps of that old type are read."""

    unit: str | None = None
    instants: tuple[str, ...] = ()
    """The columns that have Spark's."""


class Parquet(Format):
    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        with file.open() as handle:
            parquet = pq.ParquetFile(handle)
            metadata = parquet.metadata
            schema, int96 = _with_times(handle, parquet, hints)
        *starts, rows = _group_starts(metadata)
        data_bytes = max(sum(metadata.row_group(group).total_byte_size for group in range(len(starts))), file.size)
        seek_rows = tuple(sorted({0, *starts} - {rows})) or (0,)
        return schema, file.counted(rows, data_bytes, seek_rows, int96)

    def corrections(self, files: Sequence[InputFile], request: Request) -> dict[str, str]:
        is_read = any(name in request.columns for file in files for name in file.layout.instants)
        instants = {"Spark's timestamps": "they are now read as instants, in UTC"} if is_read else {}
        return super().corrections(files, request) | instants

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        with file.open() as handle:
            metadata = pq.read_metadata(handle)
            starts = _group_starts(metadata)[:-1]
            groups = [group for group, row in enumerate(starts) if row >= start and (stop is None or row < stop)]
            largest_bytes = max((metadata.row_group(group).total_byte_size for group in groups), default=0)
            parquet = pq.ParquetFile(
                handle,
                metadata=metadata,
                read_dictionary=_repetitive_categories(metadata, groups, request),
                # Prefetching holds whole row groups, and saves an object store a request for every page.
                pre_buffer=not file.location.is_local and largest_bytes < PREFETCH_BYTES,
                buffer_size=batch_bytes(len(request.columns)) // max(len(request.columns), 16),
                coerce_int96_timestamp_unit=file.layout.unit,
                page_checksum_verification=True,
            )
            fields = [field for field in parquet.schema_arrow if field.name in request.columns]
            columns = [field.name for field in fields]
            batch_rows = _first_batch_rows(file, request, fields)
            nanoseconds = [] if file.layout.unit else [n for n in _int96_columns(handle, parquet) if n in columns]
            for group in groups:
                if nanoseconds:
                    _check_years(handle, metadata, group, nanoseconds)
                for batch in parquet.iter_batches(batch_rows, [group], columns, use_threads=False):
                    batch_rows = request.batch_rows(row_bytes(batch))
                    parquet.reader.set_batch_size(batch_rows)
                    yield Chunk(batch)


def _repetitive_categories(metadata: pq.FileMetaData, groups: list[int], request: Request) -> list[str]:
    """Those stored as dictionaries, since Arrow would gather all of a row group's plain text into one."""
    categories = {name for name, type in request.numbers.items() if type == CATEGORIES}

    def is_repetitive(column: int) -> bool:
        chunks = (metadata.row_group(group).column(column) for group in groups)
        return all(chunk.total_uncompressed_size < PLAIN_TEXT_BYTES * chunk.num_values for chunk in chunks)

    paths = [column.path for column in metadata.schema] if categories else []
    return [path for at, path in enumerate(paths) if path in categories and is_repetitive(at)]


def _with_times(handle: pa.NativeFile, parquet: pq.ParquetFile, hints: Hints) -> tuple[pa.Schema, Int96]:
    """Spark's INT96 timestamps are instants, in microseconds. As nanoseconds, the year 9999 would become 1816."""
    schema, metadata = parquet.schema_arrow, parquet.metadata
    is_spark = any(key in (metadata.metadata or {}) for key in SPARK_KEYS)
    columns = _int96_columns(handle, parquet) if is_spark or hints.declared else []
    if columns and is_spark:
        instants = (f.with_type(map_type(f.type, _as_instant)) if f.name in columns else f for f in schema)
        return pa.schema(instants), Int96("us", tuple(columns))
    if any(name in hints.declared for name in columns):
        return pq.ParquetFile(handle, metadata=metadata, coerce_int96_timestamp_unit="us").schema_arrow, Int96("us")
    return schema, Int96()


def _as_instant(type: pa.DataType) -> pa.DataType:
    return pa.timestamp("us", type.tz or "UTC") if pa.types.is_timestamp(type) and type.unit == "ns" else type


def _in_nanoseconds(type: pa.DataType) -> pa.DataType:
    return pa.timestamp("ns", type.tz) if pa.types.is_timestamp(type) and type.unit == "s" else type


def _int96_columns(handle: pa.NativeFile, parquet: pq.ParquetFile) -> list[str]:
    """Those with such a timestamp at any depth. Arrow reads it in nanoseconds, unless it is asked for another unit."""
    if all(column.physical_type != "INT96" for column in parquet.metadata.schema):
        return []
    coerced = pq.ParquetFile(handle, metadata=parquet.metadata, coerce_int96_timestamp_unit="s").schema_arrow
    return [field.name for field, other in zip(parquet.schema_arrow, coerced, strict=True) if field != other]


def _check_years(handle: pa.NativeFile, metadata: pq.FileMetaData, group: int, columns: list[str]) -> None:
    """Arrow wraps an INT96 timestamp round if nanoseconds cannot hold it, whereas a cast objects."""
    parquet = pq.ParquetFile(handle, metadata=metadata, coerce_int96_timestamp_unit="s", buffer_size=1 << 20)
    for name in columns:
        for batch in parquet.iter_batches(row_groups=[group], columns=[name], use_threads=False):
            try:
                batch.column(0).cast(map_type(batch.column(0).type, _in_nanoseconds))
            except pa.ArrowInvalid:
                raise ValueError(
                    f"its column {name!r} has times outside the years 1678 to 2261. "
                    "Give it a type such as timestamp[us] or list<timestamp[us]> in input.types, or do not keep it."
                ) from None


def _first_batch_rows(file: InputFile, request: Request, fields: list[pa.Field]) -> int:
    """Metadata gives only encoded sizes, and a dictionary can hide any amount of text: measure a few rows first."""
    if all(pa.types.is_primitive(field.type) for field in fields):
        return request.batch_rows(sum(field.type.bit_width for field in fields) / 8)
    return min(request.batch_rows(file.bytes_per_row), FIRST_BATCH_ROWS)


def _group_starts(metadata: pq.FileMetaData) -> list[int]:
    """Then the number of rows, which the footer can have wrong."""
    return list(accumulate((metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)), initial=0))
