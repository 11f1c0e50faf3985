"""Turn a caller's strided array into the row-major one that kernels take."""

from functools import cache
from typing import Any

import numpy as np

from ..jit.function import Function
from ..jit.machine_code import MachineCode
from ..jit.math import transposed
from ..jit.target import Target
from ..jit.values import Index, Pointer, minimum
from ..memory import Workspace
from ..threads import Threads


def transpose_square(f: Function, source: Pointer, source_stride: Index, rows: Index, columns: Index) -> list[Any]:
    """Up to a square of vectors, as columns. Lanes past `rows` repeat the last row; vectors past `columns` are 0."""
    mask = f.first(minimum(columns, f.lanes))
    return transposed([source.load(minimum(i, rows - 1) * source_stride, mask) for i in range(f.lanes)])


@cache
def transposer(target: Target) -> MachineCode:
    """out[i, j] = source[j, i], for 32-bit elements."""
    f = Function(target)
    source, out, rows, columns = f.array(np.float32), f.array(np.float32, written=True), f.size(), f.size()
    for i in f.range(0, rows, f.lanes):
        for j, mask in f.vectors(columns):
            for k, row in enumerate(transpose_square(f, source + j * rows + i, rows, columns - j, rows - i)):
                with f.when(i + k < rows):
                    out.store((i + k) * columns + j, row, mask)
    return f.compile()


class RowMajorCopier:
    """Tables arrive column by column, so a column-major matrix is the case that must be fast."""

    def __init__(self, transpose: MachineCode | None) -> None:
        self.transpose, self.memory = transpose, Workspace()

    def contiguous(self, data: Any, threads: Threads) -> Any:
        if not isinstance(data, np.ndarray) or data.flags.c_contiguous:
            return data
        if self.transpose and data.ndim == 2 and data.dtype == np.float32 and data.flags.f_contiguous:
            self.memory.reserve(data.nbytes, "a copy of an input")
            copy = self.memory.buffer[: data.nbytes].view(np.float32).reshape(data.shape)
            self.transpose([data.T, copy, *data.shape], self.memory.buffer, threads)
        else:
            copy = np.ascontiguousarray(data)
        copy.flags.writeable = False
        return copy
