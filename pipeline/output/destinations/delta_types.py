"""The type in which a Delta table holds each of Arrow's with no loss."""

import pyarrow as pa
from pyarrow import types

from ...errors import SpecError
from ...rows.arrays import is_bytes, is_list, is_text

WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.null(): pa.string(),
}
MAX_DIGITS = 38


def widened(schema: pa.Schema) -> pa.Schema:
    """Raises SpecError."""
    if len({name.lower() for name in schema.names}) < len(schema):
        twins = [name for name in schema.names if sum(name.lower() == other.lower() for other in schema.names) > 1]
        raise SpecError(f"Delta cannot tell the columns {twins[0]!r} and {twins[1]!r} apart. Rename or drop one.")
    return pa.schema((field.name, _widened(field.type, field.name)) for field in schema)


def _widened(type_: pa.DataType, column: str) -> pa.DataType:
    if isinstance(type_, pa.BaseExtensionType):
        return _widened(type_.storage_type, column)
    if types.is_dictionary(type_):
        return _widened(type_.value_type, column)
    if types.is_struct(type_):
        return pa.struct((field.name, _widened(field.type, column)) for field in type_)
    if types.is_map(type_):
        return pa.map_(_widened(type_.key_type, column), _widened(type_.item_type, column))
    if is_list(type_):
        return pa.list_(_widened(type_.value_type, column))
    if is_text(type_) or is_bytes(type_):
        return pa.string() if is_text(type_) else pa.binary()
    if types.is_timestamp(type_) and type_.unit != "ns":
        return pa.timestamp("us", type_.tz and "UTC")
    if types.is_decimal(type_) and 0 <= type_.scale <= type_.precision <= MAX_DIGITS:
        return pa.decimal128(type_.precision, type_.scale)
    if any(
        kind(type_) for kind in (types.is_integer, types.is_floating, types.is_boolean, types.is_date, types.is_null)
    ):
        return WIDER.get(type_, type_)
    advice = "timestamp[us]" if types.is_timestamp(type_) else "string"
    raise SpecError(
        f"Delta has no type for {type_}, which is in the column {column!r}. Leave the column out with output.drop, "
        f"or give it another type, as with input.types: {{{column}: '{advice}'}}."
    )
