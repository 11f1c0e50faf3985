"""Rewrites that save sweeps over memory, by converting and computing each vector while it is in a register."""

from dataclasses import replace

import numpy as np

from ....editing import Declined, Op, Replacement, rewrite
from ....ir import Graph, Node, Value
from ....operators import BYTES, all_float32, is_per_column, normalization_of, per_column, shape_of
from ....operators.networks.fused import Formula, Layer, with_operands
from ..kernels.vectors.lanewise import is_lanewise

LONGEST_CHAIN = 48
FEW_CHANNELS = 16


@rewrite(Op("MatMul", "x", "weight"))
def pack_matmul(x: Value, weight: Value) -> Replacement:
    """x @ constant -> Dense, whose weight is packed once."""
    if weight.constant is None or not all_float32(x, weight):
        return None
    if weight.rank != 2:
        return Declined("the weight is not a matrix")
    return Op("Dense", x, weight, layers=(Layer(),))


@rewrite(Op("Add", "x", "bias"))
def fuse_bias(node: Node, x: Value, bias: Value) -> Replacement:
    """Done before chains form, so that a bias is fused even where the rest of its chain cannot be."""
    return _extend_epilogue(*Formula.of([node]), x, node) if bias.constant is not None and is_lanewise(node) else None


@rewrite(Op(lambda traits: traits.elementwise))
def fuse_elementwise(node: Node) -> Replacement:
    """A node, and all the elementwise nodes that only it depends on -> one Elementwise."""
    if not is_lanewise(node):
        return None
    chain = [node]
    for member in chain:
        for value in member.inputs:
            inner = value.producer
            is_only_ours = not value.kept and set(value.consumers) <= set(chain)
            is_as_large = value.shape == node.output.shape  # what is broadcast is cheaper to compute once, apart
            if inner and inner not in chain and is_lanewise(inner) and is_only_ours and is_as_large:
                chain += [inner] if len(chain) < LONGEST_CHAIN else []
    formula, inputs = Formula.of(chain[::-1])
    return Op("Elementwise", *inputs, formula=formula, dtype=node.output.dtype)


@rewrite(Op("Elementwise"))
def fuse_epilogue(node: Node) -> Replacement:
    """formula(product, ...) -> the product, with the formula applied as its sums are stored."""
    outcomes = [_extend_epilogue(node.attributes["formula"], node.inputs, value, node) for value in node.inputs]
    return max(outcomes, key=lambda outcome: (isinstance(outcome, Op), outcome is not None))


def _extend_epilogue(formula: Formula, inputs: list[Value], product: Value, node: Node) -> Replacement:
    producer = product.made_by("Dense", "WindowConv")
    if not producer or not product.is_private or not all_float32(product):
        return None
    *earlier, last = producer.attributes["layers"]
    shape, extras = shape_of(product), [value for value in inputs if value is not product]
    if last.epsilon is not None or node.output.shape != shape:
        return None
    for extra in extras:
        if not (is_per_column(extra) if extra.constant is not None else extra.shape in (shape, (*shape[:-1], 1))):
            return Declined(f"{extra} is not a constant for each column, and does not have the product's rows")
    operands = [x if x.constant is None else per_column(x, shape[-1]) for x in extras]
    epilogue = last.epilogue.then(formula, formula.inputs[inputs.index(product)])
    layers = (*earlier, replace(last, epilogue=epilogue, dtype=node.output.dtype))
    return Op(producer.op, *producer.inputs, *operands, **producer.attributes | {"layers": layers})


@rewrite(Op("LayerNormalization", "x"))
def fuse_normalization(node: Node, x: Value) -> Replacement:
    """LayerNormalization(product) -> the product, with each block of rows normalised while it is in cache."""
    producer, normalization = x.made_by("Dense"), normalization_of(node)
    if not (producer and x.is_private and normalization):
        return None
    (*earlier, last), (epsilon, affine) = producer.attributes["layers"], normalization
    if last.epsilon is not None:
        return None
    layers = (*earlier, replace(last, epsilon=epsilon))
    return Op(producer.op, *producer.inputs, *affine, **producer.attributes | {"layers": layers})


@rewrite(Op("Dense", "x"))
def chain_layers(node: Node, x: Value) -> Replacement:
    """Dense(Dense(x)) or Dense(LayerNormalization(x)) -> one Dense, so that what is between never leaves the cache."""
    inner, layers = x.made_by("Dense", "LayerNormalization"), node.attributes["layers"]
    if inner is None or x.kept or len(x.consumers) > 1:
        return None
    if inner.op == "Dense":
        return Op("Dense", *inner.inputs, *node.inputs[1:], layers=inner.attributes["layers"] + layers)
    if normalization := normalization_of(inner):
        epsilon, affine = normalization
        return Op("Dense", inner.inputs[0], None, *affine, *node.inputs[1:], layers=(Layer(epsilon=epsilon), *layers))
    return None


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
    if (
        not window
        or not any(window.pads)
        or shape_of(node.inputs[1])[-2] > FEW_CHANNELS
        or node.attributes["groups"] > 1
    ):
        return Op(node.op, q, *node.inputs[1:], **node.attributes | {"layers": layers})
    # With so few channels, a tap is too short to copy alone. Without padding, a row of the window is one stretch.
    pads = np.pad(np.reshape(window.pads, (2, -1)), [(0, 0), (1, 1)]).ravel()
    attributes = node.attributes | {"layers": layers, "window": replace(window, pads=(0,) * len(window.pads))}
    return Op(node.op, Op("Pad", q, pads, np.array(z, q.dtype)), *node.inputs[1:], **attributes)


def store_halves(graph: Graph) -> None:
    """Go back to float16 for each weight that is not changed by it."""
    for node in graph.nodes:
        for _, weight, _, _ in with_operands(node.attributes.get("layers", ()), node.inputs[1:]):
            if weight.constant is None:
                continue
            if np.array_equal(halved := weight.constant.astype(np.float16), weight.constant):
                node.inputs[node.inputs.index(weight)] = replace(weight, dtype=halved.dtype, constant=halved)
