"""Recognise activations and LayerNormalization, however an exporter has spelled them out."""

import numpy as np

from ...editing import Declined, Op, Replacement, rewrite
from ...ir import Node, Value
from ...operators import Formula, all_float32, axes_along, shape_of, trusted
from ...operators.networks.fused import evaluate
from ...operators.tensors.elementwise import gelu, swish

MOST_NODES = 12
POINTS = np.concatenate([np.linspace(-9, 9, 73), np.geomspace(1e2, 1e12, 6), -np.geomspace(1e2, 1e12, 6)])
with np.errstate(over="ignore"):
    ACTIVATIONS = [
        ("Gelu", {}, gelu(POINTS)),
        ("Gelu", {"approximate": "tanh"}, gelu(POINTS, approximate="tanh")),
        ("Swish", {}, swish(POINTS)),
    ]


@rewrite(Op("Mul|Div|Add"))
def recognize_activation(node: Node) -> Replacement:
    """A few smooth operators on one tensor -> the activation that they equal.

    A formula this short, with no branch in it, that agrees with an activation at all of POINTS is that activation.
    """
    nodes = [node]
    while len(nodes) <= MOST_NODES and all_float32(node.output):
        formula, inputs = Formula.of(nodes[::-1])
        if len(inputs) == 1 and any(len(each.inputs) == 1 for each in nodes) and all_float32(*inputs):
            with np.errstate(all="ignore"):
                values = evaluate(formula, [POINTS])
            for op, attributes, expected in ACTIVATIONS:
                if np.allclose(values, expected, rtol=3e-7, atol=1e-7):
                    return Op(op, inputs[0], **attributes)
        inner = (x.producer for x in inputs if not x.kept and set(x.consumers) <= set(nodes))
        if (producer := next((each for each in inner if trusted(each).smooth), None)) is None:
            break
        nodes.append(producer)
    return None


_CENTRED = Op("Sub", "x", Op("ReduceMean", "x", named="mean"))
_VARIANCE = Op("ReduceMean", Op("Mul", "centred", "centred"), named="variance")


@rewrite(
    Op("Div", "centred", Op("Sqrt", Op("Add", "variance", "epsilon"))),
    Op("Mul", "centred", Op("Reciprocal", Op("Sqrt", Op("Add", "variance", "epsilon")))),
    Op("Mul", "centred", Op("Div", 1, Op("Sqrt", Op("Add", "variance", "epsilon")))),
    Op("Mul", "centred", Op("Pow", Op("Add", "variance", "epsilon"), -0.5)),
)
def recognize_layer_normalization(centred: Value, variance: Value, epsilon: Value) -> Replacement:
    """(x - mean) / sqrt(mean((x - mean)^2) + epsilon) -> LayerNormalization. Its scale and bias are folded in next."""
    first, second = _CENTRED.match(centred), _VARIANCE.match(variance, centred=centred)
    if not (first and second and epsilon.scalar is not None and all_float32(centred)):
        return None
    x, rank, axes = first["x"], len(shape_of(centred)), axes_along(first["mean"]) or set()
    if len(axes) != 1 or axes != axes_along(second["variance"]) or {first["mean"].output.rank, variance.rank} != {rank}:
        return Declined("the mean and the variance are not over one and the same axis")
    (axis,) = axes
    if not isinstance(width := shape_of(x)[axis], int) or (epsilon.rank or 0) > rank:
        return Declined("the width is not fixed")
    order = [*range(axis), *range(axis + 1, rank), axis]
    moved, ones = Op("Transpose", x, perm=order), np.ones(width, np.float32)
    return Op("Transpose", Op("LayerNormalization", moved, ones, epsilon=epsilon.scalar), perm=np.argsort(order))
