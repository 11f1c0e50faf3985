"""Transposes: of a graph's tensors, and of a caller's column-major array."""

import math
from functools import cache
from typing import Any

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import Node, Shape
from .....operators import all_float32, operator_of, permutation
from ...jit import Function, Index, MachineCode, Pointer, minimum, transposed
from ..tuned import NodeFunction, TunedKernel


def transpose_square(f: Function, source: Pointer, source_stride: Index, rows: Index, columns: Index) -> list[Any]:
    """Up to a square of vectors, as columns. Lanes past `rows` repeat the last row; vectors past `columns` are 0."""
    mask = f.first(minimum(columns, f.lanes))
    return transposed([source.load(minimum(i, rows - 1) * source_stride, mask) for i in range(f.lanes)])


def _emit_transpose(f: Function, source: Pointer, out: Pointer) -> None:
    """out[n, i, j] = source[n, j, i], a square of vectors at a time."""
    matrices, rows, columns = f.size(), f.size(), f.size()
    for matrix in f.tasks(matrices):
        start = matrix * rows * columns
        for i in f.range(0, rows, f.lanes):
            for j, mask in f.vectors(columns):
                square = transpose_square(f, source + start + j * rows + i, rows, columns - j, rows - i)
                for k, row in enumerate(square):
                    with f.when(i + k < rows):
                        out.store(start + (i + k) * columns + j, row, mask)


@register("Transpose")
class SwapAxes(TunedKernel):
    """A transpose that swaps the last axes, as a group, with the group before: channels first to last, or back."""

    @staticmethod
    def _groups(order: list[int]) -> tuple[int, int] | None:
        """The axes at which the two groups start."""
        first = next((axis for axis, source in enumerate(order) if axis != source), None)
        if first is None or order[first:] != [*range(order[first], len(order)), *range(first, order[first])]:
            return None
        return first, order[first]

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if operator_of(node) and all_float32(*node.inputs) and cls._groups(permutation(node)) else 0

    def emit(self, f: NodeFunction, node: Node) -> None:
        self.first, self.second = self._groups(permutation(node)) or (0, 0)
        self.keeps_images_apart = self.first > 0
        _emit_transpose(f, f.input(node.inputs[0]), f.outputs[0])

    def sizes(self, call: Call, x: Shape) -> list[int]:
        return [math.prod(axes) for axes in (x[: self.first], x[self.second :], x[self.first : self.second])]


@cache
def transposer(target: Target) -> MachineCode:
    f = Function(target)
    _emit_transpose(f, f.array(np.float32), f.array(np.float32, written=True))
    return f.compile()
