"""Kernels for matrices with short rows, on each of which NumPy would start its inner loop anew."""

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import Node, Shape
from .....operators import operator_of, shape_of
from .....operators.tabular.encoders import Part
from ...jit import Expr, Function, Pointer, Type, minimum, where
from ..tuned import NodeFunction, TunedKernel

JOINED_BLOCK_BYTES = 16 << 10
"""Stays in the first-level cache while each part is written to it."""
WIDEST_SEARCH = 32
SEARCHED_BLOCK_ROWS = 1024


@register("JoinColumns")
class BlockedJoin(TunedKernel):
    # for each block of rows:
    #     clear it, if any part is one-hot
    #     for each part, and each row: copy its columns, or set the one that its code names
    def emit(self, f: NodeFunction, node: Node) -> None:
        parts, width = node.attributes["parts"], shape_of(node.output)[1]
        for first, rows in f.blocks(f.size(), max(JOINED_BLOCK_BYTES // (width * f.outputs[0].dtype.itemsize), 1)):
            out = f.outputs[0] + first * width
            if any(part.one_hot for part in parts):
                for at, mask in f.vectors(rows * width):
                    out.store(at, f.vector(0), mask)
            for x, part in zip(node.inputs, parts, strict=True):
                for row in f.range(0, rows):
                    _write_part(f, part, f.input(x), first + row, out + row * width)
                out += part.width

    def sizes(self, call: Call, *_: object) -> tuple[int]:
        return (shape_of(call.output_types[0])[0],)


def _write_part(f: Function, part: Part, source: Pointer, row: Expr, out: Pointer) -> None:
    if part.one_hot:
        code = source[row].view(np.uint32)
        out[minimum(code, part.width - 1)] = (code < part.width).to(np.float32)
    else:
        for at, lanes in f.pieces(part.width, f.lanes):
            out.store(at, source.load(row * part.width + at, lanes=lanes))


@register("ArgMax")
class NarrowArgMax(TunedKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        x, given = node.inputs[0], node.attributes
        along_rows = x.rank == 2 and given.get("axis") in (1, -1) and not given.get("select_last_index")
        fits = along_rows and x.dtype in (np.float32, np.float64) and shape_of(x)[1] in range(1, WIDEST_SEARCH + 1)
        return TUNED if fits and operator_of(node) else 0

    # for each vector of rows: compare their columns from left to right, with no branch
    def emit(self, f: NodeFunction, node: Node) -> None:
        x, width = f.input(node.inputs[0]), shape_of(node.inputs[0])[1]
        self.width, lanes = width, 4
        for first, rows in f.blocks(f.size(), SEARCHED_BLOCK_ROWS):
            whole = first + rows // lanes * lanes
            for start, stop, step in ((first, whole, lanes), (whole, first + rows, 1)):
                for row in f.range(start, stop, step):
                    columns = [_strided(f, x + row * width + column, width, step) for column in range(width)]
                    f.outputs[0].store(row, _position_of_largest(columns))

    def sizes(self, call: Call, x: Shape) -> tuple[int]:
        if x[1:] != (self.width,):
            raise ValueError(f"its rows should have {self.width} columns")
        return (x[0],)


def _strided(f: Function, source: Pointer, stride: int, lanes: int) -> Expr:
    vector = source[0].splat(lanes)
    for lane in range(1, lanes):
        vector = f.emit(vector.type, f"insertelement {vector}, {source[lane * stride]}, i32 {lane}")
    return vector


def _position_of_largest(columns: list[Expr]) -> Expr:
    """As in NumPy, the first NaN wins."""
    best = columns[0]
    position = best.f.literal(0, Type(np.dtype(np.int32), best.type.lanes))
    for at, column in enumerate(columns[1:], 1):
        wins = ~(column <= best) & (best == best)
        best, position = where(wins, column, best), where(wins, at, position)
    return position.to(np.int64)
