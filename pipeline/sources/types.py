"""Kinds of column type, and the names that users give them."""

import re
from collections.abc import Callable

import pyarrow as pa
from pyarrow import types

from ..errors import SpecError
from ..rows.arrays import PLAIN_OF_VIEW

TEXT = pa.string()
CATEGORIES = pa.dictionary(pa.int32(), TEXT)
"""Text for a model's encoders, which then look each distinct value up once."""


def is_number(type: pa.DataType) -> bool:
    return types.is_integer(type) or types.is_floating(type) or types.is_decimal(type)


def parse_type(column: str, text: str) -> pa.DataType:
    try:
        if found := re.fullmatch(r"decimal(?:128)?\((\d+), *(\d+)\)", text):
            return pa.decimal128(int(found[1]), int(found[2]))
        if found := re.fullmatch(r"timestamp\[(s|ms|us|ns), *tz=(.+)\]", text):
            return pa.timestamp(found[1], found[2])
        if found := re.fullmatch(r"list<(.+)>", text):
            return pa.list_(parse_type(column, found[1]))
        everyday = {"int": "int64", "float": "float64", "date": "date32", "timestamp": "timestamp[us]"}
        return pa.type_for_alias(everyday.get(text, text))
    except ValueError as error:
        raise SpecError(
            f"input.types gives {column!r} the unknown type {text!r}. Use one such as string, int64, float32, "
            "bool, date32, timestamp[us], decimal(10, 2) or list<float32>."
        ) from error


def without_views(type: pa.DataType) -> pa.DataType:
    return map_type(type, lambda part: PLAIN_OF_VIEW.get(part, part)) if "_view" in str(type) else type


def map_type(type: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Apply `change` to a type and to the types in its lists, structs and maps, innermost first."""
    if not type.num_fields and not isinstance(type, pa.DictionaryType):
        return change(type)

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(map_type(field.type, change))

    if types.is_struct(type):
        type = pa.struct([changed(field) for field in type])
    elif types.is_large_list(type):
        type = pa.large_list(changed(type.value_field))
    elif isinstance(type, pa.ListType | pa.FixedSizeListType):
        type = pa.list_(changed(type.value_field), getattr(type, "list_size", -1))
    elif types.is_map(type):
        type = pa.map_(changed(type.key_field), changed(type.item_field), type.keys_sorted)
    elif types.is_dictionary(type):
        type = pa.dictionary(type.index_type, change(type.value_type), type.ordered)
    return change(type)
