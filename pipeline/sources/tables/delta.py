"""Delta tables. deltalake replays the log, and we read the files that it names."""

import json
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...storage import Location
from ..formats import NEVER_CHANGES, FormatOptions, InputFile
from ..where import Box, Values
from .lakes import first_names, location_of
from .projection import ID, NAMES, Projected, plain
from .table import Snapshot, library

KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}


def open_table(folder: Location, version: int | None = None) -> Any:
    return library("deltalake", "delta").DeltaTable(str(folder), version, folder.library_options())


class Delta(Snapshot):
    kind = "a Delta"

    @staticmethod
    def claims(uri: str) -> bool:
        return bool((folder := location_of(uri)) and first_names(folder / "_delta_log"))

    def __init__(self, uri: str, version: str | None) -> None:
        self._folder = folder = Location.parse(uri)
        self._table = table = open_table(folder, None if version is None else int(version))
        described, features = table.schema().to_json(), set(table.protocol().reader_features or ())
        harmless = (
            {"variantType", "variantShredding"} if '"type":"variant"' not in described.replace(" ", "") else set()
        )
        if unknown := {each.removesuffix("-preview") for each in features} - KNOWN_FEATURES - harmless:
            raise SpecError(f"The Delta table {uri} has the feature {min(unknown)}, which batchinfer cannot read.")
        mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        fields, stated = pa.schema(table.schema().to_arrow()), json.loads(described)["fields"]
        mapped = pa.schema(_mapped(*each, mode) for each in zip(fields, stated, strict=True))
        self.place, self.version = folder.real, str(table.version())
        self.schema, self.format = pa.schema(map(plain, mapped)), Projected(FormatOptions(), mapped)
        self._ids = {each["name"]: own for each in stated if (own := _renames(each))}
        self._adds = adds = pa.table(table.get_add_actions())
        keys = ("path", "size_bytes", "modification_time", "partition", "deletion_vector")
        self._rows, self.files = {}, []
        found = zip(
            *(adds[key].to_pylist() if key in adds.schema.names else [None] * len(adds) for key in keys), strict=True
        )
        for at, (path, size, _, partition, deletes) in sorted(
            enumerate(found), key=lambda each: (each[1][2], each[1][0])
        ):
            self._rows[name := unquote(path)] = at
            location = location_of(name) if "://" in name or name.startswith("/") else folder / name
            version_ = json.dumps(deletes, sort_keys=True, default=str) if deletes else ""
            self.files.append(
                InputFile(name, location or folder, size, NEVER_CHANGES, version=version_, partition=partition or {})
            )

    def column_ids(self, file: InputFile) -> Mapping[str, object]:
        return self._ids

    def bounds(self, file: InputFile, columns: Collection[str]) -> Box:
        """Writers round the ends of other types."""
        stated = [
            self._adds[key][self._rows[file.name]].as_py() or {}
            for key in ("min", "max")
            if key in self._adds.schema.names
        ]
        types = {name: self.schema.field(name).type for name in columns}
        exact = (name for name, type_ in types.items() if pa.types.is_integer(type_) or pa.types.is_date(type_))
        return {name: Values([(stated[0].get(name), stated[1].get(name))], True) for name in exact if stated[1:]}

    def live_rows(self, file: InputFile) -> np.ndarray | None:
        if not file.version:
            return None
        kept = self._vectors[file.location].values.to_numpy(False)
        return np.pad(kept, (0, (file.rows or 0) - len(kept)), constant_values=True)

    @cached_property
    def _vectors(self) -> dict[Location, Any]:
        table = pa.table(self._table.deletion_vectors())
        by_name = {file.location.name: file.location for file in self.files}
        found = [location_of(unquote(uri)) for uri in table["filepath"].to_pylist()]
        known = {file.location for file in self.files}
        places = (each if each in known else by_name[each.name] for each in found if each)
        return dict(zip(places, table["selection_vector"], strict=True))


def _mapped(field: pa.Field, stated: dict[str, Any], mode: str) -> pa.Field:
    """With the names or numbers that it and the fields in it have in the files."""
    marks, type_, inner = stated.get("metadata") or {}, field.type, stated["type"]
    if pa.types.is_struct(type_):
        type_ = pa.struct([_mapped(*each, mode) for each in zip(type_, inner["fields"], strict=True)])
    elif pa.types.is_map(type_):
        parts = (type_.key_field, "keyType"), (type_.item_field, "valueType")
        type_ = pa.map_(*(_mapped(part, {"type": inner[key]}, mode) for part, key in parts))
    elif pa.types.is_list(type_):
        type_ = pa.list_(_mapped(type_.value_field, {"type": inner["elementType"]}, mode))
    own = {NAMES: marks.get("delta.columnMapping.physicalName", field.name) if mode != "none" else field.name}
    own |= {ID: str(marks["delta.columnMapping.id"])} if mode == "id" and marks else {}
    return pa.field(field.name, type_, field.nullable, own)


def _renames(stated: Any) -> list[tuple[str, str]]:
    """Each name in a field of the log's schema that is another in the files."""
    if not isinstance(stated, dict):
        return []
    physical = (stated.get("metadata") or {}).get("delta.columnMapping.physicalName")
    inner = [*stated.get("fields", ()), *map(stated.get, ("type", "elementType", "keyType", "valueType"))]
    own = [(stated["name"], physical)] if physical and physical != stated["name"] else []
    return own + [pair for each in inner for pair in _renames(each)]
