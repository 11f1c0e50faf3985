"""Rewrites that take an operator out of the graph, for every back end."""

import math
from collections.abc import Collection

import numpy as np

from ...editing import GraphBuilder, Op, Replacement, blaming, infer, rewrite
from ...ir import ABSENT, FLOAT, Graph, Node, Value
from ...operators import all_float32, operator_of, shape_of, trusted
from ...operators.networks.normalization import stored_statistics


@rewrite(Op("Attention", "q", "k", "v"))
def expand_attention(node: Node, q: Value, k: Value, v: Value) -> Replacement:
    """Attention -> its products and softmax, to be recognised as any other spelling is. A cache is not covered."""
    given, mask = node.attributes, node.input(3)
    unused = {"softcap": 0, "qk_matmul_output_mode": 0, "softmax_precision": 1}
    known = given.keys() <= {*unused, "is_causal", "scale", "q_num_heads", "kv_num_heads"}
    plain = known and all(given.get(name, off) == off for name, off in unused.items())
    if not plain or len(node.inputs) > 4 or len(node.outputs) > 1 or not all_float32(q, k, v):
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
    merged = Op("Reshape", Op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, shape_of(v)[-1]])
    return context if q.rank == 4 else merged


@rewrite(Op("BatchNormalization", "y"))
def fold_batch_normalization(node: Node, y: Value) -> Replacement:
    """BatchNormalization(Conv(x)) -> a Conv with other weights."""
    conv, statistics = y.made_by("Conv"), stored_statistics(node)
    if not (conv and statistics and y.is_private) or any(value.varies for value in conv.inputs[1:]):
        return None
    weight, own_bias, *_ = (*(value.constant for value in conv.inputs[1:] if value.constant is not None), 0)
    mean, factor, bias = statistics
    folded = weight * factor.reshape(-1, *[1] * (weight.ndim - 1)), (own_bias - mean) * factor + bias
    return Op("Conv", conv.inputs[0], *folded, **conv.attributes)


@rewrite(Op("Log", "p"))
def take_log_within_softmax(p: Value) -> Replacement:
    """Log(Softmax(x)), perhaps rearranged in between -> LogSoftmax(x). A tiny probability would be flushed to 0."""
    return _logarithm(p)


def _logarithm(p: Value) -> Op | None:
    if (node := p.made_by("Softmax")) and operator_of(node):
        x, axis = node.inputs[0], node.attributes.get("axis", -1 if node.opset >= 13 else 1)
        if node.opset >= 13:
            return Op("LogSoftmax", x, axis=axis)
        return Op("Reshape", Op("LogSoftmax", Op("Flatten", x, axis=axis)), Op("Shape", x), allowzero=1)
    if (node := p.producer) and trusted(node).rearranges and len(node.outputs) == 1:
        return (inner := _logarithm(node.inputs[0])) and Op(node.op, inner, *node.inputs[1:], **node.attributes)
    return None


LOWER = (expand_attention, fold_batch_normalization, take_log_within_softmax)


def expand_composites(graph: Graph, leaving: Collection[str] = ()) -> None:
    """Put the operators that define a composite in its place. It is no Rewrite, since they must see each other's types.

    leaving: operators to keep, unless they only make a constant scalar or vector.
    """
    for node in graph.nodes:
        operator = operator_of(node)
        is_left = node.op in leaving and (node.inputs[0].varies or len(node.output.shape or ()) > 1)
        if operator and operator.expansion and not node.pinned and not is_left:
            with blaming(operator.expansion, node):
                made = operator.expansion(GraphBuilder(graph, node).op, *node.inputs, **node.attributes)
            results = made if isinstance(made, list) else [made]
            for old, new in zip(node.outputs, results, strict=False):
                graph.replace(old, new)
            for new in results:
                graph.discard(new)
        elif node.inputs and not any(value.varies for value in node.inputs):
            infer(node, graph.budget)  # an expansion may just have made its inputs constants
