"""Splitting a part by the values of some columns, into files that belong in Hive folders."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..errors import SpecError
from ..rows.arrays import decoded, from_numpy, is_text, to_numpy, value_type
from ..storage import Location, Lock, delete, make_folder, map_requests
from .folders import Output
from .parts import Part
from .writer import ParquetWriter, PartWriter

NULL = "__HIVE_DEFAULT_PARTITION__"
HELD_BYTES = 128 << 20
WORK_PER_SEAL = 3
MAX_NAME_BYTES = 255
_UNSAFE = re.compile(rf"[^\w.\x80-\U0010ffff-]|^(?={NULL}$).|^(?=(?i:null)$).", re.ASCII)
"""Spark decodes escapes byte by byte, so letters outside ASCII stay. The two words would be read as null."""


class Slice(NamedTuple):
    """A staged file."""

    values: dict[str, str | None]
    file: Location
    rows: int
    size: int

    @property
    def folder(self) -> str:
        return "".join(f"{folder_name(*each)}/" for each in self.values.items())


class PartitionWriter(PartWriter):
    """It holds its rows until the part ends, so one file is open at a time however many values there are."""

    def __init__(self, output: Output, keys: Sequence[str], schema: pa.Schema | None) -> None:
        super().__init__(schema)
        self._output, self._keys = output, keys
        self._groups, self._bytes, self._files = list[pa.Table](), 0, list[Location]()

    def write_group(self, table: pa.Table) -> None:
        if len(table):
            check_keys(self._keys, table.schema)
        self._groups.append(table)
        self._bytes += table.nbytes
        self.is_full = self._bytes >= HELD_BYTES

    def seal(self, part: Part) -> Any:
        started, slices = time.perf_counter(), []
        for values, rows in split(self.finished(pa.concat_tables(self._groups), part), self._keys):
            self._files.append(file := self._output.new_staging_file())
            (writer := ParquetWriter(file)).write(rows.drop_columns(self._keys))
            writer.close(part)
            slices.append(Slice(values, file, len(rows), writer.size))
        self.least_seconds = WORK_PER_SEAL * (time.perf_counter() - started) if len(slices) > 1 else 0
        return slices

    def finished(self, table: pa.Table, part: Part) -> pa.Table:
        """As it is to be stored."""
        return table

    def discard(self) -> None:
        for file in self._files:
            delete(file)


def place_all(lock: Lock, folder: Location, slices: list[Slice], name: str) -> dict[str, int]:
    """Each under this name in its partition. Gives their sizes, by their paths under `folder`."""

    def place(each: Slice) -> tuple[str, int]:
        target = folder / (path := each.folder + name)
        make_folder(target.parent)
        lock.place(each.file, target, is_new=True)
        return path, each.size

    return dict(map_requests(place, slices, is_local=folder.is_local))


def check_keys(keys: Sequence[str], schema: pa.Schema) -> None:
    for key in keys:
        if key not in schema.names:
            advice = " Add it to output.keep." * (key in ("_file", "_row", "_model"))
            raise SpecError(
                f"output.partition_by names {key!r}, but the output has: {', '.join(schema.names)}.{advice}"
            )
        kinds = types.is_integer, types.is_boolean, types.is_date, types.is_timestamp, types.is_null, is_text
        if not any(kind(value_type(schema.field(key).type)) for kind in kinds):
            raise SpecError(
                f"output.partition_by takes integers, text, booleans, dates and times, and {key!r} is "
                f"{schema.field(key).type}."
            )
    if len(set(keys)) < len(keys) or len(keys) == len(schema):
        raise SpecError("output.partition_by must name each column at most once, and leave one for the files.")


def split(table: pa.Table, keys: Sequence[str]) -> Iterator[tuple[dict[str, str | None], pa.Table]]:
    """The rows of each partition in their order, with its values as text."""
    groups, columns = np.zeros(len(table), np.int64), {}
    for key in keys if len(table) else ():
        encoded: Any = decoded(table[key].combine_chunks()).dictionary_encode("encode")
        columns[key] = codes, texts = to_numpy(encoded.indices), spelled(encoded.dictionary)
        groups = np.unique(groups * len(texts) + codes, return_inverse=True)[1] if len(columns) > 1 else codes
    counts = np.bincount(groups).tolist()
    order = np.argsort(groups.astype(np.min_scalar_type(len(counts))), kind="stable")
    table, start = table.take(from_numpy(order)) if len(counts) > 1 else table, 0
    for count in counts:
        yield {key: texts[codes[order[start]]] for key, (codes, texts) in columns.items()}, table.slice(start, count)
        start += count


def spelled(values: pa.Array) -> list[Any]:
    """An instant is in UTC."""
    is_instant = getattr(values.type, "tz", None)
    return (values.cast(pa.timestamp(values.type.unit)) if is_instant else values).cast(pa.string()).to_pylist()


def _escaped(unsafe: re.Pattern[str], text: str) -> str:
    return unsafe.sub(lambda found: f"%{ord(found[0]):02X}", text)


def column_name(key: str) -> str:
    """As a folder has it. Not every reader decodes it, so spaces stay. A leading `.` or `_` would hide the folder."""
    return _escaped(re.compile("^[._]"), _escaped(_UNSAFE, key)).replace("%20", " ")


def folder_name(key: str, value: str | None) -> str:
    name = f"{column_name(key)}={NULL if value is None else _escaped(_UNSAFE, value)}"
    if len(name.encode()) > MAX_NAME_BYTES:
        raise SpecError(
            f"A value of {key!r} is too long for a folder's name: {name[:60]}... Partition by another column."
        )
    return name
