"""Transposes: of a graph's tensors, and of a caller's column-major array."""

import math
from functools import cache
from typing import Any

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import Node, Shape, count
from .....operators import all_float32, operator_of, permutation, shape_of
from ...jit import Function, Index, MachineCode, Pointer, minimum, transposed
from ..tuned import NodeFunction, TunedKernel

FEW_COLUMNS = 4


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


def _emit_interleave(f: Function, source: Pointer, out: Pointer, columns: int) -> None:
    """As above, for a few columns, which would leave most of each square empty."""
    matrices, rows, _ = f.size(), f.size(), f.size()
    for matrix in f.tasks(matrices):
        planes, pixels = source + matrix * rows * columns, out + matrix * rows * columns
        whole = rows // f.lanes * f.lanes
        for i in f.range(0, whole, f.lanes):
            vectors = [planes.load(j * rows + i) for j in range(columns)]
            for start in range(0, columns * f.lanes, f.lanes):
                picks, mixed = [divmod(start + lane, columns) for lane in range(f.lanes)], vectors[0]
                for j, vector in enumerate(vectors):
                    order = [f.lanes + row if own == j else lane for lane, (row, own) in enumerate(picks)]
                    mixed = mixed.shuffle(order, vector)
                pixels.store(i * columns + start, mixed)
        for i in f.range(whole, rows):
            for j in range(columns):
                pixels[i * columns + j] = planes[j * rows + i]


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
        columns = count(shape_of(node.inputs[0])[self.first : self.second])
        self.columns = columns if isinstance(columns, int) and 0 < columns <= FEW_COLUMNS else None
        if self.columns:
            _emit_interleave(f, f.input(node.inputs[0]), f.outputs[0], self.columns)
        else:
            _emit_transpose(f, f.input(node.inputs[0]), f.outputs[0])

    def sizes(self, call: Call, x: Shape) -> list[int]:
        sizes = [math.prod(axes) for axes in (x[: self.first], x[self.second :], x[self.first : self.second])]
        if self.columns not in (None, sizes[-1]):
            raise ValueError(f"it should move {self.columns} values to the end")
        return sizes


@cache
def transposer(target: Target) -> MachineCode:
    f = Function(target)
    _emit_transpose(f, f.array(np.float32), f.array(np.float32, written=True))
    return f.compile()
