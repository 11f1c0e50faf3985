"""A few heads of one token attend to a long sequence, which is both their keys and their values."""

import math
import operator

from .....execute import Call, register, round_up
from .....ir import Node, Shape
from .....operators import shape_of
from ...jit import Expr, Pointer, across_lanes, fma, minimum
from ..tuned import NodeFunction, TunedKernel, reserve
from ..vectors.normalization import exponentiate_row, largest_of_row
from .product import panel_vectors

HEIGHT = 6
KEYS_AT_ONCE = 24
"""They stay in the first-level cache while each panel of their columns is weighed."""


@register("MemoryAttention")
class StreamedAttention(TunedKernel):
    # for each token and each tile of its heads:
    #     score them against a few keys at a time, and exponentiate
    #     for each block of keys and each panel of columns: add the weighted keys to the result
    def emit(self, f: NodeFunction, node: Node) -> None:
        q, memory, owners = map(f.input, node.inputs)
        (heads, _, width), (_, length, _) = map(shape_of, node.inputs[:2])
        tokens = f.size()
        for token in f.tasks(tokens):
            own = memory + owners[token] * (length * width)
            for first, count in f.pieces(heads, HEIGHT):
                starts = [((first + row) * tokens + token) * width for row in range(count)]
                scores = [f.workspace + row * length for row in range(count)]
                _score(f, [q + start for start in starts], own, scores, length, width)
                _weigh(f, scores, own, [f.outputs[0] + start for start in starts], length, width)

    def sizes(self, call: Call, q: Shape, memory: Shape, owners: Shape) -> list:
        if (q[1], q[2]) != (owners[0], memory[2]):
            raise ValueError("its inputs do not fit each other")
        reserve(call, round_up(HEIGHT * memory[1], 16))
        return [q[1]]

    def run(self, call: Call) -> None:
        if not 0 <= call.inputs[2].min() <= call.inputs[2].max() < len(call.inputs[1]):
            raise ValueError("a token's owner has no memory")
        self.launch(call, *call.state)


def _score(f: NodeFunction, queries: list[Pointer], keys: Pointer, out: list[Pointer], length: int, width: int) -> None:
    for first, count in f.pieces(length, panel_vectors(f.target)):
        sums = [[f.variable(0.0) for _ in range(count)] for _ in queries]
        for i, mask in f.vectors(width):
            vectors = [keys.load((first + key) * width + i, mask) for key in range(count)]
            for key in range(count):
                keys.prefetch((first + key + 3 * count) * width + i)
            for query, row in zip(queries, sums, strict=True):
                x = query.load(i, mask)
                for vector, total in zip(vectors, row, strict=True):
                    total.set(fma(x, vector, total.value))
        for scores, row in zip(out, sums, strict=True):
            for key, total in enumerate(row):
                scores[first + key] = across_lanes(operator.add, total.value).lane(0)


def _weigh(f: NodeFunction, scores: list[Pointer], keys: Pointer, out: list[Pointer], length: int, width: int) -> None:
    def share(row: Pointer) -> Expr:
        largest = largest_of_row(f, lambda i, mask: row.load(i, mask, -math.inf), length)
        return 1.0 / exponentiate_row(f, row, largest, row, length)

    shares = list(map(share, scores))
    for result in out:
        for i, mask in f.vectors(width):
            result.store(i, f.vector(0.0), mask)
    for first in f.range(0, length, KEYS_AT_ONCE):
        for column, count in f.pieces(width, panel_vectors(f.target) * f.lanes):
            places = [(column + at, f.first(count - at)) for at in range(0, count, f.lanes)]
            sums = [[f.variable(0.0) for _ in places] for _ in out]
            for key in f.range(first, minimum(first + KEYS_AT_ONCE, length)):
                vectors = [keys.load(key * width + at, mask) for at, mask in places]
                for at, _ in places:
                    keys.prefetch((key + KEYS_AT_ONCE) * width + at)
                for weights, row in zip(scores, sums, strict=True):
                    for vector, total in zip(vectors, row, strict=True):
                        total.set(fma(weights[key], vector, total.value))
            for result, part, row in zip(out, shares, sums, strict=True):
                for (at, mask), total in zip(places, row, strict=True):
                    result.store(at, fma(total.value, part, result.load(at, mask)), mask)
