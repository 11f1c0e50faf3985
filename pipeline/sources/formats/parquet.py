"""Parquet, in batches of a bounded size, however large a row group is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...rows.arrays import is_text, row_bytes
from ..types import CATEGORIES, map_type
from ..where import Box, Values, typed
from .format import Chunk, Format, Hints, InputFile, Request, batch_bytes

FIRST_BATCH_ROWS = 256
SMALL_BYTES, SMALL_COLUMN_BYTES = 1 << 20, 32 << 10  # such a file needs no buffer for each column
PREFETCH_BYTES = 128 << 20
PLAIN_TEXT_BYTES = 4  # the least that a value takes without a dictionary
SPARK_KEYS = (b"org.apache.spark.version", b"org.apache.spark.sql.parquet.row.metadata")


class Int96(NamedTuple):
    """How a file's timestamps of that old type are read."""

    unit: str | None = None
    columns: tuple[str, ...] = ()
    """Those that have one, at any depth."""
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

    def statistics(self, file: InputFile, columns: Mapping[str, pa.DataType]) -> list[tuple[int, Box]]:
        with file.open() as handle:
            parquet = pq.ParquetFile(handle)
        metadata, schema = parquet.metadata, parquet.schema_arrow
        usable = {each.name for each in schema if _orders_alike(each.type, columns.get(each.name))}
        places = {
            each.path: at for at, each in enumerate(metadata.schema) if each.path in usable and each.name == each.path
        }

        def bounds(group: pq.RowGroupMetaData) -> Iterator[tuple[str, Values]]:
            for name, at in places.items():
                if (stated := group.column(at).statistics) and stated.has_min_max:
                    may_be_null = stated.null_count != 0 or pa.types.is_floating(columns[name])  # or NaN
                    with suppress(ValueError, OverflowError):
                        low, high = (typed(each, columns[name]) for each in (stated.min, stated.max))
                        yield from [(name, Values([(low, high)], may_be_null))] * (low <= high)

        return [(each.num_rows, dict(bounds(each))) for each in map(metadata.row_group, range(metadata.num_row_groups))]

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        with file.open() as handle:
            parquet, groups = _open(handle, file, request, start, stop)
            metadata, schema = parquet.metadata, parquet.schema_arrow
            names = [name for name in schema.names if name in request.columns]
            columns = names if len(names) < len(schema) else None  # naming them takes time
            batch_rows = _first_batch_rows(file, request, schema)
            nanoseconds = [] if file.layout.unit else [name for name in file.layout.columns if name in names]
            for group in groups:
                if nanoseconds:
                    _check_years(handle, metadata, group, nanoseconds)
                for batch in parquet.iter_batches(batch_rows, [group], columns, use_threads=False):
                    if len(batch) < (file.rows or 0):
                        batch_rows = request.batch_rows(row_bytes(batch))
                        parquet.reader.set_batch_size(batch_rows)
                    yield Chunk(batch)


def _orders_alike(stored: pa.DataType, read: pa.DataType | None) -> bool:
    """Python would round nanoseconds, and a cast may change the order."""
    if read is None or getattr(stored, "unit", "") == "ns":
        return False
    kinds = is_text, pa.types.is_integer, pa.types.is_date32
    return stored == read or any(is_kind(stored) and is_kind(read) for is_kind in kinds)


def _open(
    handle: pa.NativeFile, file: InputFile, request: Request, start: int, stop: int | None
) -> tuple[pq.ParquetFile, list[int]]:
    """With the row groups that are to be read. It is opened again only if its footer calls for other settings."""
    columns = len(request.columns)
    is_small = file.size <= max(SMALL_BYTES, SMALL_COLUMN_BYTES * columns)
    opened = partial(
        pq.ParquetFile,
        handle,
        buffer_size=0 if is_small else batch_bytes(columns) // max(columns, 16),
        coerce_int96_timestamp_unit=file.layout.unit,
        page_checksum_verification=True,
    )
    parquet = opened(pre_buffer=False)
    metadata = parquet.metadata
    starts = _group_starts(metadata)[:-1]
    groups = [group for group, row in enumerate(starts) if row >= start and (stop is None or row < stop)]
    categories = _repetitive_categories(metadata, groups, request)
    # Prefetching holds whole row groups, and saves an object store a request for every page.
    sizes = (metadata.row_group(group).total_byte_size for group in groups)
    prefetches = not file.location.is_local and max(sizes, default=0) < PREFETCH_BYTES
    if categories or prefetches:
        parquet = opened(metadata=metadata, read_dictionary=categories, pre_buffer=prefetches)
    return parquet, groups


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
    columns = tuple(_int96_columns(handle, parquet))
    if columns and is_spark:
        instants = (f.with_type(map_type(f.type, _as_instant)) if f.name in columns else f for f in schema)
        return pa.schema(instants), Int96("us", columns, columns)
    if any(name in hints.declared for name in columns):
        coerced = pq.ParquetFile(handle, metadata=metadata, coerce_int96_timestamp_unit="us")
        return coerced.schema_arrow, Int96("us", columns)
    return schema, Int96(None, columns)


def _as_instant(type: pa.DataType) -> pa.DataType:
    return pa.timestamp("us", type.tz or "UTC") if pa.types.is_timestamp(type) and type.unit == "ns" else type


def _in_nanoseconds(type: pa.DataType) -> pa.DataType:
    return pa.timestamp("ns", type.tz) if pa.types.is_timestamp(type) and type.unit == "s" else type


def _int96_columns(handle: pa.NativeFile, parquet: pq.ParquetFile) -> list[str]:
    """Those with such a timestamp at any depth. Arrow reads it in nanoseconds, unless it is asked for another unit."""
    if " int96 " not in str(parquet.metadata.schema):  # far quicker than asking each column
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


def _first_batch_rows(file: InputFile, request: Request, schema: pa.Schema) -> int:
    """Metadata gives only encoded sizes, and a dictionary can hide any amount of text: measure a few rows first."""
    types = (type for name, type in zip(schema.names, schema.types, strict=True) if name in request.columns)
    if (file.rows or 0) > FIRST_BATCH_ROWS and all(map(pa.types.is_primitive, wanted := list(types))):
        return request.batch_rows(sum(type.bit_width for type in wanted) / 8)
    return min(request.batch_rows(file.bytes_per_row), FIRST_BATCH_ROWS)


def _group_starts(metadata: pq.FileMetaData) -> list[int]:
    """Then the number of rows, which the footer can have wrong."""
    return list(accumulate((metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)), initial=0))
