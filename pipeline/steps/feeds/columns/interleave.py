"""Columns of floats as the rows of a matrix, in one pass, with no Python for each column.

The kernel finds the columns through Arrow's C data interface, whose `ArrowArray` is ten words.
"""

import ctypes
import operator
from functools import cache

import numpy as np
import pyarrow as pa

from .....runtime.backends.cpu.jit import Function, MachineCode, across_lanes, minimum, transposed
from .....runtime.execute import Recycler, Target, Threads
from ....storage.cache import once

NULL_COUNT, OFFSET, BUFFERS, CHILDREN, RELEASE, WORDS = 1, 2, 5, 6, 8, 10
STRIP_ROWS = 256
"""Of each column at a time: enough for the CPU to foresee the next, while the rows that they fill stay in cache."""
Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Interleaver:
    def __init__(self, places: list[int], given: np.dtype, wanted: np.dtype) -> None:
        """The columns at these places of each batch must all be of the `given` type."""
        self._places, self._dtype, self._kernel = np.array(places, np.int64), wanted, _kernel(given, wanted)
        self._exported, self._starts = np.zeros(WORDS, np.int64), np.empty(len(places), np.int64)
        self._address, self._is_unfit = self._exported.ctypes.data, np.zeros(1, bool)
        self._memory, self._threads = Recycler("a batch's features"), Threads(1)

    def __call__(self, batch: pa.RecordBatch, first: int, rows: int) -> np.ndarray | None:
        """None if a column has a null anywhere, or one of these rows a value too large for the matrix."""
        width, address = len(self._places), self._address
        assert 0 <= first <= first + rows <= len(batch)
        matrix = np.ndarray((rows, width), self._dtype, self._memory.take(self._dtype.itemsize * rows * width))
        batch._export_to_c(address)
        try:
            operands = self._exported, self._places, matrix, self._is_unfit, width, first, rows
            self._kernel(operands, self._starts, self._threads)
        finally:
            Release(self._exported.item(RELEASE))(address)
        return None if self._is_unfit[0] else matrix


@cache
def _kernel(given: np.dtype, wanted: np.dtype) -> MachineCode:
    return once(f"interleaving {given} {wanted} {Target.host().identity}", lambda: _compile(given, wanted))


# starts[column] = the address of its first row
# for each strip of rows, each vector of columns, and each vector of the strip's rows: transpose that square
def _compile(given: np.dtype, wanted: np.dtype) -> MachineCode:
    f = Function(Target.host())
    batch, places, out = f.array(np.int64), f.array(np.int64), f.array(wanted, written=True)
    is_unfit, starts = f.array(bool, written=True), f.workspace.view(np.int64)
    width, first, rows = f.size(), f.size(), f.size()
    nulls, overflows = f.variable(0), f.variable(f.literal(False, f.floats.of(bool)))
    for j in f.range(0, width):
        column = batch.at(batch.at(batch[CHILDREN])[places[j]])
        nulls.set(nulls.value | column[NULL_COUNT])
        starts[j] = batch.at(column[BUFFERS])[1] + (column[OFFSET] + first) * given.itemsize
    for strip in f.range(0, rows * (nulls.value == 0).to(np.int64), STRIP_ROWS):
        for j in f.range(0, width, f.lanes):
            columns = [out.view(given).at(starts[minimum(j + k, width - 1)]) for k in range(f.lanes)]
            mask = f.first(minimum(width - j, f.lanes))
            for i in f.range(strip, minimum(strip + STRIP_ROWS, rows), f.lanes):
                present = f.first(minimum(rows - i, f.lanes))
                loaded = [column.load(i, present) for column in columns]
                square = [vector.to(wanted) for vector in loaded]
                for wide, narrow in zip(loaded, square, strict=True) if wanted < given else ():
                    overflows.set(overflows.value | ((abs(narrow) == np.inf) & (abs(wide) != np.inf)))
                for k, row in enumerate(transposed(square)):
                    with f.when(i + k < rows):
                        out.store((i + k) * width + j, row, mask)
    is_unfit[0] = (nulls.value != 0) | across_lanes(operator.or_, overflows.value).lane(0)
    return f.compile()
