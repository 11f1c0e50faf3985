"""Spell an operator in simpler ones, which fuse with their neighbours, so that it needs no kernel of its own."""

import numpy as np

from ....editing import Op, Replacement, rewrite
from ....ir import ABSENT, Node, Value
from ....operators import all_float32, shape_of
from ....operators.networks.normalization import stored_statistics


@rewrite(Op("Gemm", "a", "b"))
def split_gemm(node: Node, a: Value, b: Value) -> Replacement:
    """Gemm -> MatMul, Mul and Add."""
    if not all_float32(a, b):
        return None
    given, c = node.attributes, node.input(2)
    left, right = (Op("Transpose", x) if given.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    product = Op("Mul", Op("MatMul", left, right), np.float32(given.get("alpha", 1)))
    beta = np.float32(given.get("beta", 1))
    return product if c is ABSENT or beta == 0 else Op("Add", product, Op("Mul", c, beta))


@rewrite(Op("BatchNormalization", "x"))
def expand_batch_normalization(node: Node, x: Value) -> Replacement:
    """BatchNormalization -> a factor and a shift for each channel."""
    if not (statistics := stored_statistics(node)):
        return None
    mean, factor, bias = (each.reshape(-1, *[1] * (len(shape_of(x)) - 2)) for each in statistics)
    return Op("Add", Op("Mul", Op("Sub", x, mean), factor), bias)


@rewrite(Op("InstanceNormalization", "x", "scale", "bias"))
def expand_instance_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Replacement:
    """InstanceNormalization -> two means over each channel's pixels."""
    if not all_float32(x, scale, bias) or len(shape_of(x)) < 3:
        return None
    axes, epsilon = list(range(2, len(shape_of(x)))), np.float32(node.attributes.get("epsilon", 1e-5))
    centred = Op("Sub", x, Op("ReduceMean", x, axes))
    variance = Op("Add", Op("ReduceMean", Op("Mul", centred, centred), axes), epsilon)
    gain, shift = (Op("Reshape", value, [1, -1, *[1] * len(axes)]) for value in (scale, bias))
    return Op("Add", Op("Mul", centred, Op("Div", gain, Op("Sqrt", variance))), shift)


EXPAND = (split_gemm, expand_batch_normalization, expand_instance_normalization)
