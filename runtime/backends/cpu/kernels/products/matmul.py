"""Products of any shape whose right operand is packed as it is used."""

import math

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import Node
from .....operators import all_float32
from ...jit import minimum
from ..tuned import NodeFunction, TunedKernel
from .product import copy_panel, into, multiply, panel_vectors, panels, rows_of
from .weights import even_blocks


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
        return [*(numbers.flatten() for numbers in numbered), batch, a[-2], block_rows, a[-1], b[-1]]

    def workspace_floats(self, *sizes: int) -> int:
        return sizes[-2] * self.panel_floats
