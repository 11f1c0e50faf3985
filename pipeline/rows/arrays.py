"""Arrow arrays as NumPy arrays and back, sharing memory.

`pa.array` and `to_numpy` would import pandas into every actor, so the common cases go by buffers.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import pyarrow as pa

NO_ROWS = np.empty(0, np.int64)
PLAIN_OF_VIEW = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
"""Polars writes its text and categories as views, which Arrow can neither filter, parse nor merge with others."""
_FLOATS = {pa.HalfFloatArray: np.float16, pa.FloatArray: np.float32, pa.DoubleArray: np.float64}
_TEXT_IDS = {pa.string().id, pa.large_string().id, pa.string_view().id}


def is_text(type_: pa.DataType) -> bool:
    return value_type(type_).id in _TEXT_IDS


def is_bytes(type_: pa.DataType) -> bool:
    type_ = value_type(type_)
    return type_ in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(type_)


def is_list(type_: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(value_type(type_), lists)


def value_type(type_: pa.DataType) -> pa.DataType:
    """The type of the values, whatever their encoding."""
    if isinstance(type_, pa.DictionaryType | pa.RunEndEncodedType):
        return value_type(type_.value_type)
    return value_type(type_.storage_type) if isinstance(type_, pa.BaseExtensionType) else type_


def decoded(array: pa.Array) -> pa.Array:
    """The same values in a layout that all of Arrow's functions take."""
    if isinstance(array, pa.ExtensionArray):
        return decoded(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return decoded(array.dictionary).take(array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        return decoded(pc.call_function("run_end_decode", [array]))
    is_view = isinstance(array, pa.StringViewArray | pa.BinaryViewArray)
    return array.cast(PLAIN_OF_VIEW[array.type]) if is_view else array


def arrow_type(dtype: np.dtype) -> pa.DataType:
    return pa.string() if dtype.kind in "OU" else pa.from_numpy_dtype(dtype)


def to_numpy(array: pa.Array) -> np.ndarray:
    """A read-only view of numbers, or a copy of booleans. What lies under a null is arbitrary."""
    if pa.types.is_boolean(array.type):
        return _unpack(array.buffers()[1], array)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    size = array.type.byte_width
    if not len(array):
        return np.empty(0, f"{kind}{size}")
    return np.frombuffer(array.buffers()[1], f"{kind}{size}", len(array), array.offset * size)


def null_rows(array: pa.Array) -> np.ndarray:
    if array.null_count in (0, len(array)):
        return np.arange(array.null_count)
    return np.flatnonzero(~_unpack(array.buffers()[0], array))


def _unpack(bits: pa.Buffer | None, array: pa.Array) -> np.ndarray:
    first_byte, first_bit = divmod(array.offset, 8)
    packed = np.frombuffer(bits or b"", np.uint8)[first_byte:]
    return np.unpackbits(packed, count=first_bit + len(array), bitorder="little")[first_bit:].view(bool)


def from_numpy(values: np.ndarray) -> pa.Array:
    """All the values, flattened."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    if values.dtype.kind in "iuf":
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])
    if names := values.dtype.names:
        return pa.StructArray.from_arrays([from_numpy(values[name]) for name in names], names)
    if values.dtype.kind != "O":
        return pa.array(values)
    cells = values.tolist()
    codes = {text: code for code, text in enumerate(dict.fromkeys(cells))}
    return strings(list(codes)).take(from_numpy(np.fromiter(map(codes.get, cells), np.int32, len(cells))))


def to_column(values: pa.Array, shape: tuple[int, ...], list_axes: int = 0) -> pa.Array:
    """One row for each index of the first axis of `shape`. The next `list_axes` axes vary in length."""
    cell = shape[1 + list_axes :]
    if prod(cell) == 1 and len(cell) <= 1:
        column = values
    elif len(cell) == 1 or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        column = values
        for size in reversed(cell):
            column = pa.FixedSizeListArray.from_arrays(column, size)
    else:
        storage = pa.FixedSizeListArray.from_arrays(values, prod(cell))
        column = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type, cell), storage)
    for axis in range(list_axes, 0, -1):
        column = to_lists(column, np.full(prod(shape[:axis]), shape[axis]))
    return column


def to_lists(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(from_numpy(offsets_of(lengths).astype(np.int32)), values)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def binaries(values: Sequence[bytes]) -> pa.Array:
    offsets, data = np.cumsum([0, *map(len, values)], dtype=np.int32), b"".join(values)
    return pa.Array.from_buffers(pa.binary(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def strings(values: Sequence[str]) -> pa.Array:
    return binaries([value.encode() for value in values]).view(pa.string())


def row_bytes(batch: pa.RecordBatch) -> float:
    """The size of an average row. A dictionary comes whole with every batch, so only its average value counts."""
    encoded = (at for at, type in enumerate(batch.schema.types) if pa.types.is_dictionary(type))
    dictionaries = [batch.column(at).dictionary for at in encoded]
    sizes = [(values.get_total_buffer_size(), max(len(values), 1)) for values in dictionaries]
    own_bytes = batch.get_total_buffer_size() - sum(size for size, _ in sizes)
    return max(own_bytes, 0) / max(batch.num_rows, 1) + sum(size / count for size, count in sizes)


def has_infinity(values: pa.Array) -> bool:
    """At any depth. It may also see one that a null or a slice hides."""
    if dtype := _FLOATS.get(type(values)):
        count = values.offset + len(values)
        return bool(count and np.count_nonzero(np.isinf(np.frombuffer(values.buffers()[1], dtype, count))))
    if isinstance(values, pa.StructArray):
        return any(map(has_infinity, values.flatten()))
    return isinstance(values, pa.ListArray) and has_infinity(values.values)


def one_batch(table: pa.Table) -> pa.RecordBatch:
    if len(batches := table.to_batches()) == 1:
        return batches[0]
    filled = (
        [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)] for column in table.columns
    )
    columns = [chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks) for chunks in filled]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def list_lengths(lists: pa.Array) -> np.ndarray:
    """0 for a null."""
    lengths = to_numpy(lists.value_lengths()).copy()
    lengths[null_rows(lists)] = 0
    return lengths


def take(batch: pa.RecordBatch, positions: np.ndarray) -> pa.RecordBatch:
    try:
        return batch.take(from_numpy(positions))
    except pa.ArrowNotImplementedError:  # for views and run-end encodings, which a kept column may have
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        return pa.concat_batches([batch[run[0] : run[-1] + 1] if len(run) else batch[:0] for run in runs])


def evenly(length: int, count: int) -> np.ndarray:
    """At most `count` positions, from 0."""
    return np.arange(min(count, length)) * length // max(min(count, length), 1)
