"""Attention for one head at a time, a few queries at a time, so that the scores stay in the first-level cache."""

import math
from typing import Any, NamedTuple

import numpy as np

from .....execute import Call, register, round_up
from .....ir import Node, Shape, show
from .....operators import Heads, shape_of
from ...jit import Expr, Function, Index, Pointer, minimum, where
from ..tuned import NodeFunction, TunedKernel, checked_starts, reserve
from ..vectors.elementwise import load_or_splat
from ..vectors.layout import transpose_square
from ..vectors.normalization import exponentiate_row, largest_of_row
from .product import ROW_MULTIPLE, Store, copy_panel, multiply, panels, rows_of

QUERIES = ROW_MULTIPLE
KEY_VECTORS = 2  # narrower than a weight's panel, since rows are short and the last panel is partly wasted


class Matrix(NamedTuple):
    start: Pointer
    stride: Index
    rows: Expr


Bias = tuple[Pointer, Expr, Expr]
"""Its start, and its strides for queries and for keys."""


@register("FusedAttention")
class TiledAttention(TunedKernel):
    def emit(self, f: NodeFunction, node: Node) -> None:
        heads: Heads = node.attributes["heads"]
        self.heads, self.lanes = heads, f.lanes
        q_starts, k_starts, rows = f.array(np.int64), f.array(np.int64), f.size()
        biases = [(f.input(bias), [f.size() for _ in range(4)]) for bias in node.inputs[5:]]
        for task in f.tasks(rows * heads.count):
            row, head = task // heads.count, task % heads.count

            def part(x: Pointer, starts: Pointer, stride: int, column: Index, row: Expr = row) -> Matrix:
                return Matrix(x + starts[row] * stride + column, stride, starts[row + 1] - starts[row])

            q, k, v = (
                part(f.input(x), k_starts if at else q_starts, shape_of(x)[-1], head * depth + heads.offsets[at])
                for at, (x, depth) in enumerate(zip(node.inputs[:3], heads.depths, strict=True))
            )
            out = part(f.outputs[0], q_starts, heads.count * heads.value_depth, head * heads.value_depth)
            _attend(f, heads, q, k, v, [(p + row * s[0] + head * s[1], s[2], s[3]) for p, s in biases], out)

    def sizes(self, call: Call, q: Shape, k: Shape, v: Shape, q_starts: Any, k_starts: Any, *biases: Shape) -> list:
        """Packed rows are no longer than the biases are wide, so those set the size of the workspace."""
        rows = q_starts[0] - 1 if q_starts else q[0]
        shapes = [(1,) * (4 - len(bias)) + bias for bias in biases]
        widest = [max((shape[axis] for shape in shapes if shape[axis] != 1), default=None) for axis in (2, 3)]
        queries, keys = (
            x[1] if starts is None else x[0] if limit is None else limit
            for x, starts, limit in zip((q, k), (q_starts, k_starts), widest, strict=True)
        )
        scores, strides = (rows, self.heads.count, queries, keys), []
        for shape in shapes:
            if len(shape) != 4 or any(size not in (1, wanted) for size, wanted in zip(shape, scores, strict=True)):
                raise ValueError(f"a bias of {show(shape)} does not fit scores of {show(scores)}")
            strides += [math.prod(shape[axis + 1 :]) * (shape[axis] != 1) for axis in range(4)]
        per_key = self.heads.depth + round_up(self.heads.value_depth, self.lanes) + QUERIES
        reserve(call, per_key * round_up(keys, KEY_VECTORS * self.lanes))
        return [queries, keys, rows, *strides]

    def run(self, call: Call) -> None:
        queries, keys, rows, *strides = call.state
        starts = [
            checked_starts(call.inputs[3 + at], rows, longest, call.input_types[at])
            for at, longest in enumerate((queries, keys))
        ]
        self.launch(call, *starts, rows, *strides)


# pack the keys, transposed, and the values
# for each block of queries:
#     scores = block times keys, scaled as they are stored
#     bias and exponentiate each row of scores
#     out = scores times values, divided by each row's total as it is stored
def _attend(f: Function, heads: Heads, q: Matrix, k: Matrix, v: Matrix, biases: list[Bias], out: Matrix) -> None:
    panel_keys = KEY_VECTORS * f.lanes
    padded = (k.rows + panel_keys - 1) // panel_keys * panel_keys
    keys, scores = f.workspace, f.workspace + padded * heads.depth
    values, shares = scores + padded * QUERIES, f.stack(np.float32, QUERIES)

    for key in f.range(0, padded, f.lanes):
        packed = keys + key // panel_keys * panel_keys * heads.depth + key % panel_keys
        last = minimum(key, k.rows - 1)  # a vector past the last key repeats it
        for d in range(0, heads.depth, f.lanes):
            square = transpose_square(f, k.start + last * k.stride + d, k.stride, k.rows - last, heads.depth - d)
            for at, column in enumerate(square[: heads.depth - d], d):
                packed.store(at * panel_keys, column)
    for panel in panels(f, heads.value_depth):
        copy_panel(f, v.start, v.stride, k.rows, panel, values + k.rows * panel.column)

    for first in f.range(0, q.rows, QUERIES):
        rows = minimum(q.rows - first, QUERIES)

        def store_scores(row: Expr, key: Index, sums: Expr, _: Expr | None) -> None:
            scores.store(row * padded + key, sums * heads.scale)

        def store_result(row: Expr, column: Index, sums: Expr, mask: Expr | None, first: Expr = first) -> None:
            share = shares[row]
            out.start.store((first + row) * out.stride + column, where(share == 0.0, 0.0, sums * share), mask)

        block = rows_of(q.start + first * q.stride, q.stride, heads.depth)
        for panel in panels(f, k.rows, KEY_VECTORS):
            multiply(f, rows, block, keys + panel.column * heads.depth, panel, Store(store_scores))
        for row in f.range(0, rows):
            own = scores + row * padded
            for matrix, depth in ((q, heads.depth), (k, heads.depth), (v, heads.value_depth), (out, heads.value_depth)):
                for line in range(depth, 2 * depth, 16):  # the next head's, whose rows are too far apart to foresee
                    matrix.start.prefetch((first + row) * matrix.stride + line)

            def biased(key: Index, mask: Expr | None, own: Pointer = own, query: Expr = first + row) -> Expr:
                score = own.load(key)
                for at, (start, query_stride, key_stride) in enumerate(biases):
                    given = load_or_splat(f, start + query * query_stride, key_stride, key, mask)
                    score = where(given, heads.fills[at], score) if at in heads.fills else score + given
                score = score if mask is None else where(mask, score, -math.inf)
                own.store(key, score)  # whole, as a masked store would stall the load that follows
                return score

            shares[row] = largest_of_row(f, biased, k.rows).lane(0)
        for row in f.range(0, rows):  # apart from the loop above, so that several rows' latencies overlap
            own, whole = scores + row * padded, (k.rows + f.lanes - 1) // f.lanes * f.lanes
            # The total is 0 if all the keys were masked, and then its share makes NaN.
            total = exponentiate_row(f, own, shares[row], own, whole).lane(0)
            is_zeroed = {"nothing": k.rows == 0, "masked rows": total == 0.0, "NaN rows": ~(total > 0.0)}[heads.zeroes]
            shares[row] = where(is_zeroed, 0.0, 1.0 / total)
        for panel in panels(f, heads.value_depth):
            right = values + k.rows * panel.column
            multiply(f, rows, rows_of(scores, padded, k.rows), right, panel, Store(store_result))
