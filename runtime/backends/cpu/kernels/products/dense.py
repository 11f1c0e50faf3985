"""Products with constant weights, several layers at a time, with all that follows each fused into its store."""

import math
from collections.abc import Sequence

from .....execute import Call, Target, register, round_up
from .....ir import ABSENT, Node, Shape, Value
from .....operators import BYTES, Layer, shape_of, with_operands
from ...jit import Expr, Index, Pointer
from ..compact import as_floats
from ..tuned import NodeFunction, TunedKernel
from ..vectors.lanewise import evaluate
from ..vectors.normalization import normalize_row
from .narrow import is_faster
from .product import Store, rows_of
from .weights import PackedWeight, block_rows_for, can_narrow, even_blocks


def epilogue(
    f: NodeFunction,
    layer: Layer,
    extras: Sequence[Value],
    out: Pointer,
    width: int,
    first_row: Index,
    first_column: Index = 0,
) -> Store:
    """Rows and columns count from `first_row` and `first_column` of the layer's result. `out` is that row."""

    def store(row: Expr, column: Index, sums: Expr, mask: Expr | None) -> None:
        column = first_column + column

        def load(extra: Value) -> Expr:
            if not extra.varies:
                return f.input(extra).load(column, mask)
            if shape_of(extra)[-1] == 1:
                return f.input(extra)[row + first_row].splat(f.lanes)
            return (f.input(extra) + (row + first_row) * width).load(column, mask)

        (out + row * width).store(column, evaluate(f, layer.epilogue, [sums, *map(load, extras)]), mask)

    def touches(row: Expr, column: Index) -> list[Pointer]:
        whole = (f.input(x) + first_row * width for x in extras if x.varies and shape_of(x)[-1] != 1)
        return [start + row * width + first_column + column for start in (out, *whole)]

    return Store(store, touches)


def normalize_rows(
    f: NodeFunction, layer: Layer, affine: Sequence[Value], x: Pointer, out: Pointer, rows: Index, width: int
) -> None:
    if layer.epsilon is not None:
        for row in f.range(0, rows):
            normalize_row(f, x + row * width, out + row * width, width, *map(f.input, affine), epsilon=layer.epsilon)


@register("Dense")
class PackedDense(TunedKernel):
    keeps_images_apart = True

    @classmethod
    def narrows(cls, node: Node, target: Target, precision: str) -> bool:
        weights = (weight.constant for _, weight, _, _ in with_operands(node.attributes["layers"], node.inputs[1:]))
        return (
            is_faster(precision, target)
            and node.inputs[0].dtype not in BYTES
            and any(weight is not None and can_narrow(weight) for weight in weights)
        )

    # for each block of rows:
    #     for each layer:                         (all but the last write to the workspace, which stays in cache)
    #         for each panel of its weights:
    #             multiply the block by the panel, applying the epilogue as the sums are stored
    #         normalise the block's rows
    def emit(self, f: NodeFunction, node: Node) -> None:
        layers = list(with_operands(node.attributes["layers"], node.inputs[1:]))
        widths = [shape_of(affine[0] if weight is ABSENT else weight)[-1] for _, weight, _, affine in layers]
        self.block_rows = block_rows_for(sum(w.constant.nbytes for _, w, _, _ in layers if w.constant is not None))
        self.row_floats = hidden = sum(round_up(width, f.lanes) for width in widths[:-1])

        total, block_rows = f.size(), f.size()
        for first, rows in f.blocks(total, block_rows):
            depth = (layers[0][1].shape or widths)[0]
            x, spare = f.input(node.inputs[0]) + first * depth, f.workspace
            for at, ((layer, weight, extras, affine), width) in enumerate(zip(layers, widths, strict=True)):
                out = f.outputs[0] + first * width if at == len(layers) - 1 else spare.view(layer.dtype)
                if (matrix := weight.constant) is not None:
                    x = as_floats(x, layer.zero_point)
                    packed = PackedWeight(f, x, matrix[None], depth, node.precision, layer.sizes)
                    store = epilogue(f, layer, extras, out, width, first)
                    packed.multiply(rows, rows_of(x, depth, depth), store, f.workspace + block_rows * hidden)
                    x, self.row_floats = out, max(self.row_floats, hidden + packed.row_floats)
                normalize_rows(f, layer, affine, x, out, rows, width)
                x, depth, spare = out, width, spare + block_rows * round_up(width, f.lanes)

    def sizes(self, call: Call, x: Shape, *_: object) -> tuple[int, int]:
        rows = math.prod(x[:-1])
        return rows, even_blocks(rows, self.block_rows, call.threads.count)

    def workspace_floats(self, rows: int, block_rows: int) -> int:
        return block_rows * self.row_floats
