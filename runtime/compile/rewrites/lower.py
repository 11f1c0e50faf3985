"""Rewrites that spell an operator in simpler ones, so that it needs no kernel of its own."""

import math

import numpy as np

from ...editing.driver import Op, Replacement, rewrite
from ...ir.dims import differ
from ...ir.dtypes import FLOAT
from ...ir.graph import ABSENT, Node, Value
from ...operators.define import all_float32, shape_of


@rewrite(Op("Gemm", "a", "b"))
def split_gemm(node: Node, a: Value, b: Value) -> Replacement:
    """Gemm -> MatMul, Mul and Add, which then fuse like any others."""
    if not all_float32(a, b):
        return None
    given, c = node.attributes, node.input(2)
    left, right = (Op("Transpose", x) if given.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    product = Op("Mul", Op("MatMul", left, right), np.float32(given.get("alpha", 1)))
    beta = np.float32(given.get("beta", 1))
    return product if c is ABSENT or beta == 0 else Op("Add", product, Op("Mul", c, beta))


@rewrite(Op("Attention", "q", "k", "v"))
def expand_attention(node: Node, q: Value, k: Value, v: Value) -> Replacement:
    """Attention -> its products and softmax, to be recognised as any other spelling is. A cache is not covered."""
    given, mask = node.attributes, node.input(3)
    unused = {"softcap": 0, "qk_matmul_output_mode": 0, "softmax_precision": 1}
    known = given.keys() <= {*unused, "is_causal", "scale", "q_num_heads", "kv_num_heads"}
    plain = known and all(given.get(name, off) == off for name, off in unused.items())
    if node.domain or not plain or len(node.inputs) > 4 or len(node.outputs) > 1 or not all_float32(q, k, v):
        return None
    heads = [given.get("q_num_heads"), given.get("kv_num_heads")] if q.rank == 3 else [shape_of(x)[1] for x in (q, k)]
    keys = shape_of(k)[-2]
    if heads[0] != heads[1] or not heads[0] or (mask is not ABSENT and (mask.shape or [None])[-1] != keys):
        return None
    depth = shape_of(q)[-1] // (heads[0] if q.rank == 3 else 1)
    if not isinstance(depth, int) or not all(isinstance(shape_of(x)[-1], int) for x in (k, v)):
        return None

    def split(x: Value) -> Op | Value:
        by_head = [0, 0, heads[0], shape_of(x)[-1] // heads[0]]
        return x if x.rank == 4 else Op("Transpose", Op("Reshape", x, by_head), perm=[0, 2, 1, 3])

    def hide_unless(visible: Op | Value) -> Op:
        return Op("Where", visible, np.float32(0), np.float32(-np.inf))

    scores = Op("MatMul", split(q), Op("Transpose", split(k), perm=[0, 1, 3, 2]))
    scores = Op("Mul", scores, np.float32(given.get("scale", 1 / math.sqrt(depth))))
    if mask is not ABSENT:
        scores = Op("Add", scores, hide_unless(mask) if mask.dtype == bool else Op("Cast", mask, to=FLOAT))
    if given.get("is_causal"):
        queries, keys = (Op("Range", 0, Op("Gather", Op("Shape", x), -2), 1) for x in (q, k))
        scores = Op("Add", scores, hide_unless(Op("LessOrEqual", keys, Op("Unsqueeze", queries, [1]))))
    context = Op("MatMul", Op("SoftmaxOrZero", scores), split(v))
    return (
        context if q.rank == 4 else Op("Reshape", Op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, shape_of(v)[-1]])
    )


@rewrite(Op("BatchNormalization", "x"))
def fold_batch_normalization(node: Node, x: Value) -> Replacement:
    """BatchNormalization -> a factor and a shift for each channel, which go into a convolution before it."""
    given, statistics = node.attributes, [value.constant for value in node.inputs[1:] if value.constant is not None]
    plain = given.keys() <= {"epsilon", "momentum", "training_mode"} and not given.get("training_mode")
    if not plain or len(node.outputs) > 1 or len(statistics) != 4 or not all_float32(*node.inputs):
        return None
    if len(shape_of(x)) < 2 or any(each.ndim != 1 or differ(len(each), shape_of(x)[1]) for each in statistics):
        return None
    scale, bias, mean, variance = statistics
    factor = scale / np.sqrt(variance + np.float32(given.get("epsilon", 1e-5)))
    conv, per_channel = x.made_by("Conv"), (-1, *[1] * (len(shape_of(x)) - 2))
    if conv and x.is_private and not any(value.varies for value in conv.inputs[1:]):
        weight, own_bias, *_ = (*(value.constant for value in conv.inputs[1:] if value.constant is not None), 0)
        folded = weight * factor.reshape(*per_channel, 1), (own_bias - mean) * factor + bias
        return Op("Conv", conv.inputs[0], *folded, **conv.attributes)
    centred = Op("Sub", x, mean.reshape(per_channel))
    return Op("Add", Op("Mul", centred, factor.reshape(per_channel)), bias.reshape(per_channel))


@rewrite(Op("InstanceNormalization", "x", "scale", "bias"))
def expand_instance_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Replacement:
    """InstanceNormalization -> two means over each channel's pixels."""
    if not all_float32(x, scale, bias) or len(shape_of(x)) < 3:
        return None
    axes = list(range(2, len(shape_of(x))))
    centred = Op("Sub", x, Op("ReduceMean", x, axes))
    variance = Op(
        "Add", Op("ReduceMean", Op("Mul", centred, centred), axes), np.float32(node.attributes.get("epsilon", 1e-5))
    )
    gain, shift = (Op("Reshape", value, [1, -1, *[1] * len(axes)]) for value in (scale, bias))
    return Op("Add", Op("Mul", centred, Op("Div", gain, Op("Sqrt", variance))), shift)


LOWER = (
    split_gemm,
    expand_attention,
    fold_batch_normalization,
    expand_instance_normalization,
)
