"""Iceberg tables, from a metadata file, a folder or a catalog. pyiceberg plans the scan, and we read its files."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...storage import Location, list_folder, read
from ..formats import NEVER_CHANGES, FormatOptions, InputFile
from ..where import Box, Values
from .lakes import ICEBERG_METADATA, first_names, location_of
from .projection import NAMES, Projected, plain
from .table import Snapshot, library

SCHEME = "iceberg://"
METADATA = re.compile(r"v?(\d+)(?:-[0-9a-f-]{36})?(?:\.gz)?\.metadata\.json(?:\.gz)?")


class Iceberg(Snapshot):
    kind = "an Iceberg"

    @staticmethod
    def claims(uri: str) -> bool:
        if uri.startswith(SCHEME) or uri.endswith((".metadata.json", ".metadata.json.gz")):
            return True
        return bool(
            (folder := location_of(uri)) and any(map(ICEBERG_METADATA.fullmatch, first_names(folder / "metadata")))
        )

    def __init__(self, uri: str, version: str | None) -> None:
        self._arrow = library("pyiceberg.io.pyarrow", "iceberg")
        self._table = table = self._load(uri)
        is_latest = version is None or version == str(table.metadata.current_snapshot_id)
        scan = table.scan(snapshot_id=None if is_latest else int(version or 0))
        self._fields = scan.projection()
        if any(self._fields.find_field(number).initial_default is not None for number in self._fields.field_ids):
            raise SpecError(f"The Iceberg table {uri} has columns with default values, which batchinfer cannot read.")
        names = {each.field_id: each for each in table.name_mapping() or ()}
        mapped = pa.schema(_named(field, names) for field in self._arrow.schema_to_pyarrow(self._fields))
        self.place = table.location().rstrip("/")
        self.version = str(version or table.metadata.current_snapshot_id or "")  # a new table has no snapshot
        self.schema, self.format = pa.schema(map(plain, mapped)), Projected(FormatOptions(), mapped)
        self._ids = sorted((number, self._fields.find_column_name(number)) for number in self._fields.field_ids)
        tasks = list(scan.plan_files())[::-1]
        self._tasks = {task.file.file_path.removeprefix(f"{self.place}/"): task for task in tasks}
        self.files = [self._file(*each) for each in self._tasks.items()]

    def _load(self, uri: str) -> Any:
        class Files(self._arrow.PyArrowFileIO):
            """With our own credentials."""

            def new_input(files, location: str) -> Any:  # pyright: ignore[reportSelfClsParameterName]
                found = location_of(location) or Location.parse(location)
                return self._arrow.PyArrowFile(location, found.path, found.fs)

        if uri.startswith(SCHEME):
            catalog, _, name = uri.removeprefix(SCHEME).partition("/")
            table = library("pyiceberg.catalog", "iceberg").load_catalog(catalog).load_table(name)
            table.io = Files()
            return table
        file = str(_latest_metadata(Location.parse(uri)))
        metadata = library("pyiceberg.serializers", "iceberg").FromInputFile.table_metadata(Files().new_input(file))
        return library("pyiceberg.table", "iceberg").StaticTable(("table",), metadata, file, Files(), None)

    def _file(self, name: str, task: Any) -> InputFile:
        data, partition = task.file, {}
        if data.file_format.name != "PARQUET":
            raise SpecError(
                f"The Iceberg table {self.place} has {data.file_format.name} files, and batchinfer reads only Parquet."
            )
        for at, field in enumerate(self._table.specs()[data.spec_id].fields):
            if str(field.transform) == "identity" and (column := self._columns.get(field.source_id)):
                partition[column] = self._value(data.partition[at], column)
        deletes = " ".join(sorted(each.file_path.rpartition("/")[2] for each in task.delete_files))
        location = location_of(data.file_path) or Location.parse(data.file_path)
        return InputFile(name, location, data.file_size_in_bytes, NEVER_CHANGES, version=deletes, partition=partition)

    @cached_property
    def _columns(self) -> dict[int, str]:
        return {each.field_id: each.name for each in self._fields.fields}

    def _value(self, stored: Any, column: str) -> Any:
        """Dates and times are stored as numbers."""
        return pa.scalar(stored, self.schema.field(column).type).as_py()

    def column_ids(self, file: InputFile) -> Mapping[str, object]:
        """Columns are numbered as they are added, so one that is newer than the file has no say."""
        sizes, ids = file.name and self._tasks[file.name].file.column_sizes, defaultdict(list)
        newest = max(sizes or [math.inf])
        for number, path in (each for each in self._ids if each[0] <= newest):
            ids[self._columns.get(number) or path.partition(".")[0]].append((number, path))
        return ids

    def bounds(self, file: InputFile, columns: Collection[str]) -> Box:
        decode, data, box = library("pyiceberg.conversions", "iceberg").from_bytes, self._tasks[file.name].file, {}
        for field in map(self._fields.find_field, columns):
            ends = [(each or {}).get(field.field_id) for each in (data.lower_bounds, data.upper_bounds)]
            with suppress(Exception):  # a bound of a type that has since been widened
                low, high = (self._value(decode(field.field_type, end), field.name) if end else None for end in ends)
                box[field.name] = Values([(low, high)], True)
        return box

    def live_rows(self, file: InputFile) -> np.ndarray | None:
        task = self._tasks[file.name]
        if not task.delete_files:
            return None
        live = np.ones(file.rows or 0, bool)
        for deletes in task.delete_files:
            for rows in filter(None, [self._arrow._read_deletes(self._table.io, deletes).get(task.file.file_path)]):
                live[rows.to_numpy()] = False
        return live


def _latest_metadata(place: Location) -> Location:
    if ".metadata.json" in place.name:
        return place
    numbered = [
        (int(found[1]), found[0])
        for info in list_folder(place / "metadata")
        if (found := METADATA.fullmatch(info.base_name))
    ]
    hint = (read(place / "metadata/version-hint.text") or b"").decode().strip()
    latest = [name for number, name in numbered if number == max(numbered)[0]]
    if len(latest := [name for _, name in numbered if name == hint] or latest) != 1:
        raise SpecError(
            f"Only its catalog can tell the current state of the Iceberg table {place}. "
            "Name iceberg://CATALOG/TABLE, or its metadata file."
        )
    return place / "metadata" / latest[0]


def _named(field: pa.Field, mapping: dict[int, Any]) -> pa.Field:
    """With the names that it has in files that were added without numbers."""
    if not (found := mapping.get(int((field.metadata or {}).get(b"PARQUET:field_id", -1)))):
        return field
    inner, type_ = {each.field_id: each for each in found.fields}, field.type
    if pa.types.is_struct(type_):
        type_ = pa.struct([_named(each, inner) for each in type_])
    return pa.field(field.name, type_, field.nullable, field.metadata | {NAMES: "\n".join(found.names)})
