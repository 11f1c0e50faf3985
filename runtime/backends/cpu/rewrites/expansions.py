"""Spell an operator in others, which have kernels and fuse with their neighbours, so that it needs none of its own."""

from collections.abc import Iterator

import numpy as np

from ....analysis import columns_of
from ....editing import Op, Replacement, rewrite
from ....ir import ABSENT, Dim, Node, Value
from ....operators import FLOATS, INTEGERS, all_float32, shape_of, trusted
from ....operators.networks.normalization import stored_statistics
from ....operators.tabular.encoders import Part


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


JOINED_TYPES = (FLOATS | INTEGERS) - {np.dtype(np.float16)}
MOST_PARTS = 256
"""Each has its own loop in the machine code."""


@rewrite(Op(lambda traits: traits.joins or traits.view))
def join_columns(node: Node) -> Replacement:
    """Nested Concats of columns and one-hot vectors -> one JoinColumns, which writes the matrix once."""
    matrix = node.output
    if matrix.rank != 2 or matrix.dtype not in JOINED_TYPES or isinstance(shape_of(matrix)[1], Dim):
        return None
    found = list(_parts(matrix, is_whole=True))
    inputs, parts = [x for x, _ in found], [part for _, part in found]
    if len(parts) > MOST_PARTS or any(x.quantization or 0 in shape_of(x) for x in inputs):
        return None
    return Op("JoinColumns", *inputs, parts=parts) if len(parts) > 1 or parts[0].one_hot else None


def _parts(value: Value, *, is_whole: bool = False) -> Iterator[tuple[Value, Part]]:
    width, node, is_ours = shape_of(value)[-1], value.producer, is_whole or value.is_private
    if node and value.made_by("Indicators"):
        yield node.inputs[0], Part(width, one_hot=True)
    elif is_ours and node and trusted(node).view and (node.inputs[0].shape or ())[-1:] == (width,):
        yield from _parts(node.inputs[0])
    elif is_ours and (columns := columns_of(value)):
        for x in columns:
            yield from _parts(x)
    else:
        yield value, Part(width)
