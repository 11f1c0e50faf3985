"""Staging a part's rows: what every destination's writer does, and the Parquet one that rejected rows take too."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import JobError
from ..storage import Location, delete, sync
from .parts import Part

FOOTER_KEY = b"batchinfer"
ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_ROWS = 1 << 17
SMALL_DICTIONARY = 4096


class PartWriter(ABC):
    """Gathers tables into row groups. Without a schema, it takes the widest types in its first row group."""

    is_full = False
    """Whether it holds so much that its part should end."""
    least_seconds = 0.0
    """A part with less work than this would be mostly the cost of its files."""

    def __init__(self, schema: pa.Schema | None) -> None:
        self.schema, self.rows = schema, 0
        self._tables: list[pa.Table] = []
        self._rows_held = self._bytes_held = 0

    def write(self, table: pa.Table) -> None:
        self._tables.append(table)
        self.rows += table.num_rows
        self._rows_held += table.num_rows
        self._bytes_held += table.nbytes
        if self._rows_held >= ROW_GROUP_ROWS or self._bytes_held >= ROW_GROUP_BYTES:
            self._flush()

    def close(self, part: Part) -> Any:
        """What is to be published, or None if it was given no table."""
        if self._tables:
            self._flush()
        elif not self.rows:
            return None
        return self.seal(part)

    @abstractmethod
    def write_group(self, table: pa.Table) -> None:
        """To new staging files. All groups have one schema."""

    @abstractmethod
    def seal(self, part: Part) -> Any:
        """Make the files durable, and give what `Destination.publish` needs of them. That must pickle."""

    @abstractmethod
    def discard(self) -> None:
        """At once, as the disk may be full."""

    def _flush(self) -> None:
        table = _unite(self._tables, self.schema)
        self.schema, self._tables, self._rows_held, self._bytes_held = table.schema, [], 0, 0
        self.write_group(table)


class ParquetWriter(PartWriter):
    def __init__(self, file: Location, schema: pa.Schema | None = None) -> None:
        super().__init__(schema)
        self._file, self._is_open = file, False

    def write_group(self, table: pa.Table) -> None:
        table = _with_small_dictionaries(table)
        if not self._is_open:
            self._stream = self._file.fs.open_output_stream(self._file.path, compression=None)
            self._writer, self._is_open = open_writer(self._stream, table), True
        self._writer.write_table(table)

    def seal(self, part: Part) -> Location:
        self._writer.add_key_value_metadata({FOOTER_KEY: part.footer})
        self._writer.close()
        self.size = self._stream.tell()
        self._stream.close()
        sync(self._file)
        return self._file

    def discard(self) -> None:
        if self._is_open:
            self._writer.is_open = False  # or it would try to add a footer when it is collected
            with suppress(OSError):
                self._stream.close()
            delete(self._file)


def open_writer(stream: pa.NativeFile, sample: pa.Table) -> pq.ParquetWriter:
    """Dictionaries and statistics cost more than the rest of writing, and pay off only on labels and keys."""
    schema, head = sample.schema, sample[:1000]
    texts = (f.name for f in schema if f.type in (pa.string(), pa.large_string()))
    labels = [name for name in texts if 2 * len(head[name].unique()) <= len(head)]
    labels += [f.name for f in schema if pa.types.is_dictionary(f.type)]
    keys = [f.name for f in schema if pa.types.is_integer(f.type) or pa.types.is_temporal(f.type)]
    settings: dict[str, Any] = {"use_dictionary": labels, "write_statistics": labels + keys, "compression": "snappy"}
    return pq.ParquetWriter(stream, schema, **settings)


def widens_to(schema: pa.Schema, wider: pa.Schema) -> bool:
    """Whether `wider` has the same columns, in types that hold all their values."""
    try:
        united = pa.unify_schemas([wider, schema], promote_options="permissive")
    except pa.ArrowException:
        return False
    return sorted(schema.names) == sorted(wider.names) and united.types == wider.types


def _with_small_dictionaries(table: pa.Table) -> pa.Table:
    """Parquet would store all of a dictionary in each row group, however few of its values the rows use."""
    for at, type_ in enumerate(table.schema.types):
        if pa.types.is_dictionary(type_) and not type_.ordered:
            column = table.column(at)
            if any(len(chunk.dictionary) > max(len(table), SMALL_DICTIONARY) for chunk in column.chunks):
                used = column.cast(type_.value_type).combine_chunks().dictionary_encode()
                table = table.set_column(at, table.field(at), used.cast(type_))
    return table


def _unite(tables: list[pa.Table], schema: pa.Schema | None) -> pa.Table:
    is_even = all(table.schema == tables[0].schema for table in tables)
    try:
        table = pa.concat_tables(tables, promote_options="none" if is_even else "permissive")
        if schema is None or table.schema == schema:
            return table
        if widens_to(table.schema, schema):
            return table.select(schema.names).cast(schema)
        cause = describe_change(schema, table.schema)
    except pa.ArrowException as error:
        cause = str(error)
    raise JobError(
        f"The output's columns differ from one batch to the next ({cause}). "
        "A Python step must always return the same columns and types: give them, as in pa.array(values, pa.float64())."
    )


def describe_change(before: pa.Schema, after: pa.Schema) -> str:
    old, new = ({field.name: str(field.type) for field in schema} for schema in (before, after))
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(f"{name!r} was {old.get(name, 'absent')}, now {new.get(name, 'absent')}" for name in changed[:5])
