"""NumPy's `.npy`: the first axis is the rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import from_numpy
from ...rows.names import is_pattern
from .format import Chunk, Format, Hints, InputFile, Request


class Layout(NamedTuple):
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool
    names: list[str]


class Npy(Format):
    name = "npy"
    suffixes = (".npy",)

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        with file.open() as handle:
            major, _ = np.lib.format.read_magic(handle)
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            shape, fortran_order, dtype = read_header(handle)
            if major == 3 and dtype.names:  # its header is UTF-8, which NumPy's public readers take for Latin-1
                dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
            layout = Layout(handle.tell(), dtype, shape, fortran_order, self._names(file, hints, dtype, shape))
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if dtype.hasobject:
            raise SpecError(f"{file.location} holds pickled Python objects. Save it with a numeric or string dtype.")
        if not shape or not row_bytes:
            raise SpecError(f"{file.location} has the shape {shape}, which is not rows of values.")
        if min(shape) < 0 or file.size != layout.offset + shape[0] * row_bytes:
            raise ValueError(f"its size is not that of one array of {dtype} with the shape {shape}")
        schema = _to_batch(np.empty((0, *shape[1:]), dtype), layout.names).schema
        return schema, file.counted(shape[0], file.size, None, layout)

    def _names(self, file: InputFile, hints: Hints, dtype: np.dtype, shape: tuple[int, ...]) -> list[str]:
        if dtype.names:
            return list(dtype.names)
        inputs = [name for name, type in hints.wanted.items() if type is not None] or list(hints.wanted)
        names = self.options.names or (inputs if len(inputs) == 1 and not is_pattern(inputs[0]) else ["data"])
        if len(names) > 1 and shape[1:2] != (len(names),):
            raise SpecError(f"input.names has {len(names)} names, but {file.location} has the shape {shape}.")
        return names

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        layout: Layout = file.layout
        stop = layout.shape[0] if stop is None else stop
        step = request.batch_rows(file.bytes_per_row)
        with file.open() as handle:
            for row in range(start, stop, step):
                yield Chunk(_to_batch(_read_rows(handle, layout, row, min(step, stop - row)), layout.names))


def _read_rows(handle: pa.NativeFile, layout: Layout, start: int, rows: int) -> np.ndarray:
    shape, item_bytes = (rows, *layout.shape[1:]), layout.dtype.itemsize
    if not layout.fortran_order:
        handle.seek(layout.offset + start * math.prod(shape[1:]) * item_bytes)
        return np.frombuffer(handle.read_buffer(math.prod(shape) * item_bytes), layout.dtype).reshape(shape)
    firsts = range(start, math.prod(layout.shape), layout.shape[0])
    data = b"".join(handle.read_at(rows * item_bytes, layout.offset + first * item_bytes) for first in firsts)
    return np.frombuffer(data, layout.dtype).reshape(shape, order="F")


def _to_batch(values: np.ndarray, names: list[str]) -> pa.RecordBatch:
    if values.dtype.names:
        columns = [values[name] for name in names]
    else:
        columns = [values] if len(names) == 1 else values.swapaxes(0, 1)
    return pa.RecordBatch.from_arrays([_to_column(column) for column in columns], names)


def _to_column(values: np.ndarray) -> pa.Array:
    flat, row_shape = from_numpy(values), values.shape[1:]
    if not row_shape:
        return flat
    rows = pa.FixedSizeListArray.from_arrays(flat, type=pa.list_(flat.type, math.prod(row_shape)))
    return rows if len(row_shape) == 1 else pa.fixed_shape_tensor(flat.type, row_shape).wrap_array(rows)
