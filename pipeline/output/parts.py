"""Part files: the name and footer of one, and how it is written."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import JobError
from ..rows.findings import Findings
from ..sources import Position, Span
from ..steps.steward import Briefs
from ..storage.locations import Location
from .folders import FORMAT_VERSION, READABLE_VERSIONS, delete, sync

PART_NAME = re.compile(r"part-\d{9}-\d{13}(-[0-9a-f]{8}|)\.parquet")
FOOTER_KEY = b"batchinfer"
ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_ROWS = 1 << 17
SMALL_DICTIONARY = 4096


@dataclass(frozen=True, slots=True)
class Part:
    """A part's footer: which job scored which rows."""

    job: str
    fingerprint: str
    span: Span
    rows_read: int
    """Of the input, the rejected ones included."""
    rows_written: int
    rows_rejected: int
    version: int = FORMAT_VERSION
    edition: str = ""
    """Ends its name, where that must differ from the names of all deleted parts. It is not in the footer."""

    @property
    def name(self) -> str:
        """Named for its first row, so name order is input order however the input was cut, and whenever."""
        return f"part-{self.span.start.file:09}-{self.span.start.row:013}{self.edition}.parquet"

    @property
    def footer(self) -> dict[bytes, str]:
        return {FOOTER_KEY: json.dumps({name: getattr(self, name) for name in self.__slots__ if name != "edition"})}

    @classmethod
    def read(cls, file: Location) -> Self | None:
        """None for a Parquet file that is not ours. Raises for one that is damaged."""
        with file.fs.open_input_file(file.path) as source:
            footer = (pq.read_metadata(source).metadata or {}).get(FOOTER_KEY)
        if footer is None:
            return None
        record = json.loads(footer)
        if record["version"] not in READABLE_VERSIONS:
            return cls("", "", Span(Position(0), Position(0)), 0, 0, 0, record["version"])
        span, name = Span(*(Position(*place) for place in record["span"])), PART_NAME.fullmatch(file.name)
        record.setdefault("rows_read", record["rows_written"] + record["rows_rejected"])  # format 1 had no explode
        return cls(**record | {"span": span}, edition=name[1] if name else "")


@dataclass(frozen=True)
class Staged:
    """A worker's answer to a task. Its part may cover only the start of the task's span."""

    part: Part
    file: Location | None = None
    """None if no row was written: only the driver is sure to know the schema of an empty part."""
    schema: pa.Schema | None = None
    rejected_file: Location | None = None
    first_error: str | None = None
    batch_error: str | None = None
    """Why a batch failed, though all its rows were then scored in smaller ones."""
    killed_worker: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    """By stage: read, prepare, model and write."""
    least_seconds: float = 0.0
    """A shard with less work than this would be mostly the fixed cost of calling the steps."""
    findings: Findings = field(default_factory=Findings)
    worker: str = ""
    briefs: Briefs = field(default_factory=dict)
    """Its task's, with what the steps wrote in them."""
    tracebacks: dict[str, str] = field(default_factory=dict)
    """What to show of the errors that users' code raised, by their type and place."""


class PartWriter:
    """Gathers tables into row groups. Without a schema, it takes the widest types in its first row group."""

    def __init__(self, file: Location, schema: pa.Schema | None = None) -> None:
        self.file, self.schema = file, schema
        self.rows = 0
        self._tables: list[pa.Table] = []
        self._rows_held = self._bytes_held = 0
        self._writer: pq.ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        self._tables.append(table)
        self.rows += table.num_rows
        self._rows_held += table.num_rows
        self._bytes_held += table.nbytes
        if self._rows_held >= ROW_GROUP_ROWS or self._bytes_held >= ROW_GROUP_BYTES:
            self._flush()

    def close(self, part: Part) -> Location | None:
        """The finished file, or None if it was given no table."""
        if self._tables:
            self._flush()
        if self._writer is None:
            return None
        self._writer.add_key_value_metadata(part.footer)
        self._writer.close()
        self._stream.close()
        sync(self.file)
        return self.file

    def discard(self) -> None:
        """At once, as the disk may be full."""
        if self._writer is not None:
            self._writer.is_open = False  # or it would try to add a footer when it is collected
            with suppress(OSError):
                self._stream.close()
            delete(self.file)

    def _flush(self) -> None:
        table = _with_small_dictionaries(_unite(self._tables, self.schema))
        self._tables, self._rows_held, self._bytes_held = [], 0, 0
        if self._writer is None:
            self.schema = table.schema
            self._stream = self.file.fs.open_output_stream(self.file.path, compression=None)
            self._writer = open_writer(self._stream, table)
        self._writer.write_table(table)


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
    found = next((table.schema for table in tables if table.schema != schema), schema)
    try:
        if all(table.schema == found for table in tables):
            table = pa.concat_tables(tables)
        else:
            table = pa.concat_tables(tables, promote_options="permissive")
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
