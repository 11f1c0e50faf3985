"""Let products read their operands as bytes or as float16, which kernels convert in registers."""

from dataclasses import replace

import numpy as np

from ....editing import Op, Replacement, rewrite
from ....ir import Graph, Node, Value
from ....operators import BYTES, permutation, shape_of, traits_of, with_operands
from ..kernels.vectors.lanewise import is_lanewise
from .transposes import transposed_source


@rewrite(
    Op("Dense|WindowConv", Op("Sub", Op("Cast", "q"), "zero_point")),
    Op("Dense|WindowConv", Op("Cast", "q")),
    duplicates=True,
)
def read_bytes(node: Node, q: Value, zero_point: Value | None = None) -> Replacement:
    """product(float(q) - z) -> a product that reads the bytes itself."""
    z, (first, *rest) = 0 if zero_point is None else zero_point.scalar, node.attributes["layers"]
    limits = np.iinfo(q.dtype) if q.dtype in BYTES else None
    if not limits or q.shape != node.inputs[0].shape or z not in range(limits.min, limits.max + 1):
        return None
    layers = (replace(first, zero_point=int(z)), *rest)
    window = node.attributes.get("window")
    if not window or not any(window.pads) or shape_of(node.inputs[1])[-2] not in range(2, 16):
        return Op(node.op, q, *node.inputs[1:], **node.attributes | {"layers": layers})
    # With so few channels, a tap is too short to copy alone. Without padding, a row of the window is one stretch.
    pads = np.pad(np.reshape(window.pads, (2, -1)), [(0, 0), (1, 1)]).ravel()
    attributes = node.attributes | {"layers": layers, "window": replace(window, pads=(0,) * len(window.pads))}
    return Op(node.op, Op("Pad", q, pads, np.array(z, q.dtype)), *node.inputs[1:], **attributes)


@rewrite(Op("Transpose", "x"))
def transpose_before_quantizing(node: Node, x: Value) -> Replacement:
    """Transpose(f(x)) -> f(Transpose(x)), where f goes through bytes, so that a network's first product reads those."""
    chain, order = [], permutation(node)
    while (inner := x.producer) and x.is_private and is_lanewise(inner) and inner.inputs[0].shape == x.shape:
        if any(value.varies for value in inner.inputs[1:]):
            break
        chain.append(inner)
        x = inner.inputs[0]
    feeds_product = any(traits_of(reader).heavy for reader in node.output.consumers)
    if not feeds_product or x.dtype != np.float32 or not any(each.output.dtype in BYTES for each in chain):
        return None
    moved, back = Op("Transpose", x, perm=order), np.argsort(order).tolist()
    for each in reversed(chain):
        moved = Op(each.op, moved, *(transposed_source(value, back) for value in each.inputs[1:]), **each.attributes)
    return moved


def store_halves(graph: Graph) -> None:
    """Go back to float16 for each weight that is not changed by it."""
    for node in graph.nodes:
        for _, weight, _, _ in with_operands(node.attributes.get("layers", ()), node.inputs[1:]):
            if weight.constant is None:
                continue
            if np.array_equal(halved := weight.constant.astype(np.float16), weight.constant):
                node.inputs[node.inputs.index(weight)] = replace(weight, dtype=halved.dtype, constant=halved)
