"""Matrix products. With constant weights, several layers run at a time, and what follows is fused into each store."""

import math

import numpy as np

from .....execute import TUNED, Call, Target, register, round_up
from .....ir import ABSENT, Node, Shape, Value
from .....operators import BYTES, Layer, all_float32, shape_of, with_operands
from ...jit import Expr, Index, Pointer, minimum
from ..tuned import NodeFunction, TunedKernel, as_floats, reserve
from ..vectors.lanewise import evaluate
from ..vectors.normalization import normalize_row
from .product import Store, copy_panel, into, multiply, panel_vectors, panels, rows_of
from .weights import PackedWeight, block_rows_for, can_narrow, even_blocks


def epilogue(
    f: NodeFunction, layer: Layer, extras: list[Value], out: Pointer, width: int, first_row: Index, first_column: Index
) -> Store:
    """Rows and columns count from `first_row` and `first_column` of the layer's result. `out` is that row."""

    def write(row: Expr, column: Index, result: Expr, mask: Expr | None) -> None:
        (out + row * width).store(first_column + column, result, mask)

    def finish(row: Expr, column: Index, sums: Expr, mask: Expr | None) -> Expr:
        column = first_column + column

        def load(extra: Value) -> Expr:
            if not extra.varies:
                return f.input(extra).load(column, mask)
            if shape_of(extra)[-1] == 1:
                return f.input(extra)[row + first_row].splat(f.lanes)
            return (f.input(extra) + (row + first_row) * width).load(column, mask)

        return evaluate(f, layer.epilogue, [sums, *map(load, extras)])

    def touches(row: Expr, column: Index) -> list[Pointer]:
        whole = (f.input(x) + first_row * width for x in extras if x.varies and shape_of(x)[-1] != 1)
        return [start + row * width + first_column + column for start in (out, *whole)]

    return Store(write, finish, touches)


def residuals(node: Node, extras: list[Value]) -> tuple[int, ...]:
    """The places of those operands of the last epilogue that have the result's own shape and type."""
    y = node.output
    return tuple(node.inputs.index(x) for x in extras if x.varies and (x.dtype, x.shape) == (y.dtype, y.shape))


@register("Dense")
class PackedDense(TunedKernel):
    keeps_images_apart = True

    @classmethod
    def narrows(cls, node: Node, target: Target, precision: str) -> bool:
        weights = (weight.constant for _, weight, _, _ in with_operands(node.attributes["layers"], node.inputs[1:]))
        is_plain = node.inputs[0].dtype not in BYTES
        return is_plain and target.is_tuned and any(w is not None and can_narrow(w) for w in weights)

    # for each block of rows:
    #     for each layer:                         (all but the last write to the workspace, which stays in cache)
    #         for each panel of its weights:
    #             multiply the block by the panel, applying the epilogue as the sums are stored
    #         normalise the block's rows
    def emit(self, f: NodeFunction, node: Node) -> None:
        layers = list(with_operands(node.attributes["layers"], node.inputs[1:]))
        widths = [shape_of(affine[0] if weight is ABSENT else weight)[-1] for _, weight, _, affine in layers]
        self.block_rows = block_rows_for(sum(w.constant.nbytes for _, w, _, _ in layers if w.constant is not None))
        self.overwrites = residuals(node, layers[-1][2])
        self.row_floats = hidden = sum(round_up(width, f.lanes) for width in widths[:-1])

        total, block_rows = f.size(), f.size()
        for first, rows in f.blocks(total, block_rows):
            depth = (layers[0][1].shape or widths)[0]
            x, spare = f.input(node.inputs[0]) + first * depth, f.workspace
            for at, ((layer, weight, extras, affine), width) in enumerate(zip(layers, widths, strict=True)):
                out = f.outputs[0] + first * width if at == len(layers) - 1 else spare.view(layer.dtype)
                if (matrix := weight.constant) is not None:
                    x = as_floats(x, layer.zero_point)
                    packed = PackedWeight(
                        f, x, matrix[None], depth, node.precision, layer.sizes, of_pixels=node.output.rank == 4
                    )
                    store = epilogue(f, layer, extras, out, width, first, 0)
                    packed.multiply(rows, rows_of(x, depth, depth), store, f.workspace + block_rows * hidden)
                    x, self.row_floats = out, max(self.row_floats, hidden + packed.row_floats)
                if layer.epsilon is not None:
                    for row in f.range(0, rows):
                        source, target = x + row * width, out + row * width
                        normalize_row(f, source, target, width, *map(f.input, affine), epsilon=layer.epsilon)
                x, depth, spare = out, width, spare + block_rows * round_up(width, f.lanes)

    def sizes(self, call: Call, x: Shape, *_: object) -> tuple[int, int]:
        rows = math.prod(x[:-1])
        block_rows = even_blocks(rows, self.block_rows, call.threads.count)
        reserve(call, block_rows * self.row_floats)
        return rows, block_rows


@register("MatMul")
class BatchedMatMul(TunedKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if all_float32(*node.inputs) else 0

    # for each matrix of the batch, and each block of its rows:
    #     for each panel of the right operand: pack it, and multiply the block by it
    def emit(self, f: NodeFunction, node: Node) -> None:
        self.panel_floats = panel_vectors(f.target) * f.lanes
        left_at, right_at = f.array(np.int64), f.array(np.int64)
        batch, total, block_rows, depth, width = (f.size() for _ in range(5))
        blocks = (total + block_rows - 1) // block_rows
        for task in f.tasks(batch * blocks):
            matrix, first = task // blocks, task % blocks * block_rows
            left = f.input(node.inputs[0]) + (left_at[matrix] * total + first) * depth
            right = f.input(node.inputs[1]) + right_at[matrix] * depth * width
            store = into(f.outputs[0] + (matrix * total + first) * width, width)
            for panel in panels(f, width):
                packed = copy_panel(f, right, width, depth, panel, f.workspace)
                multiply(f, minimum(total - first, block_rows), rows_of(left, depth, depth), packed, panel, store)

    def sizes(self, call: Call, a: tuple[int, ...], b: tuple[int, ...]) -> list:
        a, b = (1, *a)[-max(len(a), 2) :], (*b, 1)[: max(len(b), 2)]
        numbered = np.broadcast_arrays(*(np.arange(math.prod(shape[:-2])).reshape(shape[:-2]) for shape in (a, b)))
        batch = numbered[0].size
        block_rows = even_blocks(a[-2], 240, 1 if batch > 1 else call.threads.count)
        reserve(call, a[-1] * self.panel_floats)
        return [*(numbers.flatten() for numbers in numbered), batch, a[-2], block_rows, a[-1], b[-1]]
