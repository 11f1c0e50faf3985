"""A table's Parquet files, whose columns may since have been renamed, added, dropped or widened."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyarrow import types

from ..formats.format import Chunk, Hints, InputFile, Request
from ..formats.parquet import Parquet

ID, NAMES = b"PARQUET:field_id", b"names"
"""In a field's metadata: its number, if files know it by that; and else the names that it has in files, one a line."""


@dataclass(frozen=True)
class Projected(Parquet):
    schema: pa.Schema

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        """The layout also has each column's name in the file."""
        schema, file = super().probe(file, hints._replace(declared={}))
        names = {each.name: schema.names[at] for each in self.schema if (at := _place(each, schema)) is not None}
        return schema, replace(file, layout=(file.layout, names))

    def statistics(self, file: InputFile, columns: Mapping[str, pa.DataType]) -> list[Any]:
        ours = {stored: name for name, stored in file.layout[1].items() if name in columns}
        groups = super().statistics(file, {stored: columns[name] for stored, name in ours.items()})
        return [(rows, {ours[stored]: each for stored, each in bounds.items()}) for rows, bounds in groups]

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        (layout, names), constants = file.layout, file.partition or {}
        fields = [each for each in self.schema if each.name in request.columns]
        names = {each.name: names[each.name] for each in fields if each.name in names and each.name not in constants}
        stored, schema = request._replace(columns=set(names.values()), numbers={}), pa.schema(map(plain, fields))
        for chunk in super().read(replace(file, layout=layout), stored, start, stop):
            columns = [
                _as(chunk.batch[names[each.name]], each)
                if each.name in names
                else pa.repeat(pa.scalar(constants.get(each.name), own.type), len(chunk.batch))
                for each, own in zip(fields, schema, strict=True)
            ]
            yield Chunk(pa.RecordBatch.from_arrays(columns, schema=schema) if fields else chunk.batch)

    def corrections(self, files: Any, request: Request) -> dict[str, str]:
        return {}


def plain(field: pa.Field) -> pa.Field:
    """With no metadata, and with room for the nulls of older files."""
    type_ = field.type
    if types.is_struct(type_):
        type_ = pa.struct(list(map(plain, type_)))
    elif types.is_map(type_):
        type_ = pa.map_(plain(type_.key_field).type, plain(type_.item_field).type)
    elif types.is_list(type_) or types.is_large_list(type_):
        type_ = pa.list_(plain(type_.value_field).type)
    return pa.field(field.name, {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(type_, type_))


def _place(field: pa.Field, stored: Iterable[pa.Field]) -> int | None:
    marks, fields = field.metadata or {}, list(stored)
    numbers = [(each.metadata or {}).get(ID) for each in fields]
    if ID in marks and any(numbers):
        return numbers.index(marks[ID]) if marks[ID] in numbers else None
    sought = marks[NAMES].decode().split("\n") if NAMES in marks else [field.name]
    exact = [at for at, each in enumerate(fields) if each.name in sought]
    return next(
        iter(exact or [at for at, each in enumerate(fields) if each.name.lower() in map(str.lower, sought)]), None
    )


def _as(array: Any, field: pa.Field) -> pa.Array:
    type_, wanted = field.type, plain(field).type
    if types.is_struct(type_) and types.is_struct(array.type):
        places = (_place(each, array.type) for each in type_)
        children = [
            pa.nulls(len(array), own.type) if at is None else _as(array.field(at), each)
            for at, each, own in zip(places, type_, wanted, strict=True)
        ]
        return pa.StructArray.from_arrays(children, fields=list(wanted), mask=array.is_null())
    if types.is_map(type_) and types.is_map(array.type):
        parts = _as(array.keys, type_.key_field), _as(array.items, type_.item_field)
        return pa.MapArray.from_arrays(array.offsets, *parts, wanted, mask=array.is_null())
    if types.is_list(wanted) and wanted.value_type.num_fields and isinstance(array, pa.ListArray | pa.LargeListArray):
        array = type(array).from_arrays(array.offsets, _as(array.values, type_.value_field), mask=array.is_null())
    return array if array.type == wanted else array.cast(wanted)
