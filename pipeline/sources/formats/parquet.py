from collections.abc import Iterator
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from ..format import Chunk, Format, Hints, InputFile, Request, batch_bytes
from ..types import CATEGORIES

FIRST_BATCH_ROWS = 256
PREFETCH_BYTES = 128 << 20


class Parquet(Format):
    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        with file.open() as handle:
            parquet = pq.ParquetFile(handle)
            metadata = parquet.metadata
            # Spark's INT96 timestamps are microseconds. As nanoseconds, the year 9999 would wrap round to 1816.
            int96_unit = "us" if b"org.apache.spark.version" in (metadata.metadata or {}) else None
            if int96_unit:
                parquet = pq.ParquetFile(handle, metadata=metadata, coerce_int96_timestamp_unit=int96_unit)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        *starts, rows = accumulate((group.num_rows for group in groups), initial=0)  # the footer's total can be wrong
        data_bytes = max(sum(group.total_byte_size for group in groups), file.size)
        seek_rows = tuple(sorted({0, *starts} - {rows})) or (0,)
        return parquet.schema_arrow, file.counted(rows, data_bytes, seek_rows, int96_unit)

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        with file.open() as handle:
            metadata = pq.read_metadata(handle)
            categories = {name for name, type in request.numbers.items() if type == CATEGORIES}
            parquet = pq.ParquetFile(
                handle,
                metadata=metadata,
                read_dictionary=categories and [column.path for column in metadata.schema if column.path in categories],
                # Prefetching holds whole row groups, and saves an object store a request for every page.
                pre_buffer=not file.location.is_local and _largest_group_bytes(file) < PREFETCH_BYTES,
                buffer_size=batch_bytes(len(request.types)) // max(len(request.types), 16),
                coerce_int96_timestamp_unit=file.layout,
                page_checksum_verification=True,
            )
            fields = [field for field in parquet.schema_arrow if field.name in request.types]
            columns = [field.name for field in fields]
            batch_rows = _first_batch_rows(file, request, fields)
            for group in _groups_from(parquet.metadata, start):
                for batch in parquet.iter_batches(batch_rows, [group], columns, use_threads=False):
                    batch_rows = request.batch_rows(batch.get_total_buffer_size() / max(batch.num_rows, 1))
                    parquet.reader.set_batch_size(batch_rows)
                    yield Chunk(batch)


def _largest_group_bytes(file: InputFile) -> float:
    starts = file.seek_rows or (0,)
    ends = (*starts[1:], file.estimated_rows)
    return file.bytes_per_row * max(end - start for start, end in zip(starts, ends, strict=True))


def _first_batch_rows(file: InputFile, request: Request, fields: list[pa.Field]) -> int:
    """Metadata gives only encoded sizes, and a dictionary can hide any amount of text: measure a few rows first."""
    if all(pa.types.is_primitive(field.type) for field in fields):
        return request.batch_rows(sum(field.type.bit_width for field in fields) / 8)
    return min(request.batch_rows(file.bytes_per_row), FIRST_BATCH_ROWS)


def _groups_from(metadata: pq.FileMetaData, start: int) -> Iterator[int]:
    row = 0
    for index in range(metadata.num_row_groups):
        if row >= start:
            yield index
        row += metadata.row_group(index).num_rows
