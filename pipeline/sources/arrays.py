"""Arrays built from buffers. `pa.array` and `pa.scalar` import pandas, which takes longer than a small job."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def from_numpy(values: np.ndarray) -> pa.Array:
    """A flat array of the values in C order."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    if values.dtype.kind not in "iuf":
        return pa.array(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def binaries(values: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.binary(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    )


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
    """Among float64 values at any depth. It may also see one that a null or a slice hides."""
    if pa.types.is_struct(values.type):
        return any(map(has_infinity, values.flatten()))
    if pa.types.is_list(values.type):
        return has_infinity(values.values)
    is_float = values.type == pa.float64() and len(values) > 0
    return is_float and bool(np.isinf(np.frombuffer(values.buffers()[1], np.float64, len(values))).any())


def one_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)
