"""Recognise attention by what it computes, and give it one product for its queries, keys and values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..graph import ABSENT, Node, Value
from ..kernel import all_float32
from ..kernels.normalization import acts_on_last_axis
from ..operators.attention import Heads
from ..operators.define import shape_of
from .driver import Declined, Op, Replacement, rewrite
from .fuse import is_per_column, per_column
from .heads import by_head, is_same_order, origins, scaled, split_from

SWAMPS_A_SCORE = -1e30
"""Adding a float this large to a score gives the same as putting it in the score's place."""


@dataclass(frozen=True)
class Scores:
    """product * scale + biases"""

    product: Node
    scale: float = 1.0
    biases: tuple[Value | Op, ...] = ()


@rewrite(Op("Reshape"))
def recognize_attention(node: Node) -> Replacement:
    """merge_heads(softmax(split(q) @ split(k)^T * scale + biases) @ split(v)) -> FusedAttention."""
    *_, merging = [None, *origins(node.output)]
    context = merging and merging.source.made_by("MatMul")
    if not (merging and context and node.output.rank == 3 and all_float32(*context.inputs)):
        return None
    softmax, zeroes = _softmax(context.inputs[0])
    if softmax is None:
        return None
    scores = _scores(softmax.inputs[0])
    if scores is None or not (softmax.op == "SoftmaxOrZero" or acts_on_last_axis(softmax)):
        return Declined("the softmax is not over the keys of scaled and biased products")
    q, k, v = *scores.product.inputs, context.inputs[1]
    width, depth, value_depth = shape_of(node.output)[2], shape_of(q)[-1], shape_of(v)[-1]
    if not all(isinstance(size, int) and size for size in (width, depth, value_depth)):
        return Declined("the size of a head is not fixed")
    count, example = width // value_depth, merging.numbered()
    is_merged = example and width % value_depth == 0 and is_same_order(example[0], by_head(example[1], count))
    if merging.scale != 1 or not is_merged:
        return None  # a later Reshape may be the one that merges the heads
    found = [split_from(q, count), split_from(k, count, transposed=True), split_from(v, count)]
    splits = [each for each in found if each]
    if len(splits) < 3 or splits[2][0].scale != 1:
        return Declined("the queries, keys and values are not each a tensor split into heads")
    sources, offsets = [origin.source for origin, _ in splits], tuple(offset for _, offset in splits)
    if len({shape_of(x)[0] for x in sources}) > 1 or shape_of(sources[0])[:2] != shape_of(node.output)[:2]:
        return Declined("the queries, keys and values may have different numbers of rows")
    scale = scores.scale * splits[0][0].scale * splits[1][0].scale
    heads = Heads(count, depth, value_depth, scale, offsets, zeroes)  # type: ignore[arg-type]
    return Op("FusedAttention", *sources, None, None, *scores.biases, heads=heads)


def _unreshaped(value: Value) -> Value:
    """Scores are reshaped between [rows, heads, queries, keys] and [rows * heads, queries, keys]."""
    while (node := value.made_by("Reshape")) and (node.inputs[0].shape or ())[-2:] == shape_of(value)[-2:]:
        value = node.inputs[0]
    return value


def _softmax(weights: Value) -> tuple[Node | None, Any]:
    weights = _unreshaped(weights)
    for names, _ in Op("Where", Op("IsNaN", "weights"), 0, "weights").matches(weights, {}):
        return names["weights"].made_by("Softmax"), "NaN rows"
    softmax = weights.made_by("Softmax", "SoftmaxOrZero")
    return softmax, "masked rows" if softmax and softmax.op == "SoftmaxOrZero" else "nothing"


def _scores(value: Value, most_steps: int = 6) -> Scores | None:
    if value.shape is None or not most_steps:
        return None
    value = _unreshaped(value)
    if product := value.made_by("MatMul"):
        return Scores(product) if all_float32(*product.inputs) else None
    if scaling := scaled(value):
        inner = _scores(scaling[0], most_steps - 1)
        return replace(inner, scale=inner.scale * scaling[1]) if inner and not inner.biases else None
    for before, operand, bias in _biasings(value):
        # With the rows and the heads on one axis, only a bias that is the same for all of them can be placed.
        fits = before.shape == value.shape and operand.rank is not None and (value.rank == 4 or operand.rank <= 2)
        if fits and (inner := _scores(before, most_steps - 1)):
            return replace(inner, biases=(*inner.biases, bias))
    return None


def _biasings(value: Value) -> list[tuple[Value, Value, Value | Op]]:
    """The ways to read the value as scores plus a bias: the scores, the operand that gives the bias, and the bias."""
    if node := value.made_by("Add"):
        return [(scores, bias, _unexpanded(bias)) for scores, bias in (node.inputs, node.inputs[::-1])]
    if node := value.made_by("Where"):
        condition, *choices = node.inputs
        for at, fill in enumerate(choices):
            if fill.scalar is not None and fill.scalar <= SWAMPS_A_SCORE:
                terms = [np.float32(fill.scalar), np.float32(0)][:: 1 if at == 0 else -1]
                return [(choices[1 - at], condition, Op("Where", _unexpanded(condition), *terms))]
    return []


def _unexpanded(bias: Value) -> Value:
    """The kernel broadcasts for itself."""
    while node := bias.made_by("Expand"):
        bias = node.inputs[0]
    return bias


@rewrite(Op("Where", "condition", "a", "b"))
def choose_before_expanding(condition: Value, a: Value, b: Value) -> Replacement:
    """Where(Expand(c), constant, constant) -> Expand(Where(c, ...)), so that attention can drop the Expand."""
    expand = condition.made_by("Expand")
    if expand and a.scalar is not None and b.scalar is not None:
        return Op("Expand", Op("Where", expand.inputs[0], a, b), expand.inputs[1])
    return None


@rewrite(Op("FusedAttention"))
def merge_projections(node: Node) -> Replacement:
    """x @ Wq + bq, x @ Wk + bk, x @ Wv + bv -> x @ [Wq Wk Wv] + [bq bk bv], or the last two if x differs."""
    heads: Heads = node.attributes["heads"]
    projections = {at: found for at, value in enumerate(node.inputs[:3]) if (found := _projection(value))}
    if 1 not in projections or len(set(node.inputs[:3])) < 3:
        return None
    x = projections[1][0]
    merged = {at: (weight, bias) for at, (source, weight, bias) in projections.items() if source is x}
    if len(merged) < 2:
        return None
    weights, biases = zip(*merged.values(), strict=True)
    together = Op("Add", Op("MatMul", x, np.concatenate(weights, axis=1)), np.concatenate(biases))
    starts = dict(zip(merged, np.cumsum([0, *map(len, biases)]).tolist(), strict=False))
    offsets: Any = tuple(offset + starts.get(at, 0) for at, offset in enumerate(heads.offsets))
    inputs = [together if at in merged else value for at, value in enumerate(node.inputs)]
    return Op("FusedAttention", *inputs, heads=replace(heads, offsets=offsets))


def _projection(value: Value) -> tuple[Value, np.ndarray, np.ndarray] | None:
    for pattern in (Op("Add", Op("MatMul", "x", "weight"), "bias"), Op("MatMul", "x", "weight")):
        for names, nodes in pattern.matches(value, {}):
            weight, bias = names["weight"].constant, names.get("bias", ABSENT)
            private = all(node.output.is_private and node.output.shape == value.shape for node in nodes)
            if private and weight is not None and weight.ndim == 2 and (bias is ABSENT or is_per_column(bias)):
                return names["x"], weight, per_column(bias, weight.shape[1])
    return None
