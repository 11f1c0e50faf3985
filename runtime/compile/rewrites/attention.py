"""Recognise attention by what it computes, and spare the layers around it what work can be spared."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...analysis import along_last_axis, is_tokenwise, takes_first_token
from ...editing import Declined, Op, Replacement, rewrite
from ...ir import ABSENT, Node, Shape, Value
from ...operators import Heads, acts_on_last_axis, all_float32, is_per_column, per_column, shape_of
from .heads import by_head, is_same_order, origins, scaled, split_from

MOST_STEPS = 6  # between the product and the softmax


@dataclass(frozen=True)
class Scores:
    """product * scale, then each of the biases"""

    product: Node
    scale: float = 1.0
    biases: tuple[Value | Op, ...] = ()
    fills: dict[int, float] = field(default_factory=dict)
    grouping: frozenset[Shape] = frozenset()
    """The leading axes of the scores, wherever a bias that may differ along them was added."""


@rewrite(Op("Reshape"))
def recognize_attention(node: Node) -> Replacement:
    """merge_heads(softmax(split(q) @ split(k)^T * scale + biases) @ split(v)) -> FusedAttention on q, k and v."""
    *_, merging = [None, *origins(node.output)]
    context = merging and merging.source.made_by("MatMul")
    if not (merging and context and node.output.rank == 3 and isinstance(found := _attention(context), tuple)):
        return None
    (q, k, v), scores, heads = found
    rows, _, width = shape_of(node.output)
    if not isinstance(width, int) or not width or width % heads.value_depth or merging.scale != 1:
        return None
    count, example = width // heads.value_depth, merging.numbered()
    if not (example and is_same_order(example[0], by_head(example[1], count)) and scores.grouping <= {(rows, count)}):
        return None
    splits = list(filter(None, [split_from(q, count), split_from(k, count, transposed=True), split_from(v, count)]))
    if len(splits) < 3 or splits[2][0].scale != 1:
        return None
    sources, offsets = [origin.source for origin, _ in splits], tuple(offset for _, offset in splits)
    if any(shape_of(x)[0] != rows for x in sources) or shape_of(sources[0])[1] != shape_of(node.output)[1]:
        return None
    heads = replace(heads, count=count, scale=heads.scale * splits[0][0].scale * splits[1][0].scale, offsets=offsets)
    return Op("FusedAttention", *sources, None, None, *scores.biases, heads=heads)


@rewrite(Op("MatMul"))
def recognize_attention_by_head(node: Node) -> Replacement:
    """The same where the heads come about another way, as with rotary positions. The transposes put here then sink."""
    if not isinstance(found := _attention(node), tuple):
        return found
    (q, k, v), scores, heads = found
    leading = shape_of(q)[:-2]
    count = leading[1] if len(leading) == 2 else 1
    if any(shape_of(x)[:-2] != leading for x in (k, v)) or len(leading) not in (1, 2) or not isinstance(count, int):
        return Declined("the queries, keys and values may differ in their rows or heads")
    if not scores.grouping <= ({leading} if len(leading) == 2 else set()):
        return Declined("a bias is added while the rows and heads are grouped another way")
    heads = replace(heads, count=count)
    if len(leading) == 1:
        return Op("FusedAttention", q, Op("Transpose", k, perm=[0, 2, 1]), v, None, None, *scores.biases, heads=heads)
    orders = [0, 2, 1, 3], [0, 3, 1, 2], [0, 2, 1, 3]
    merged = (
        Op("Reshape", Op("Transpose", x, perm=order), [0, 0, count * depth])
        for x, order, depth in zip((q, k, v), orders, heads.depths, strict=True)
    )
    context = Op("FusedAttention", *merged, None, None, *scores.biases, heads=heads)
    return Op("Transpose", Op("Reshape", context, [0, 0, count, heads.value_depth]), perm=[0, 2, 1, 3])


def _attention(context: Node) -> tuple[list[Value], Scores, Heads] | Declined | None:
    """If the node is softmax(scores) @ v: the queries, transposed keys and values, the scores, and one head."""
    softmax, zeroes = _softmax(context.inputs[0]) if all_float32(*context.inputs) else (None, "nothing")
    if softmax is None:
        return None
    scores = _scores(softmax.inputs[0])
    if scores is None or not acts_on_last_axis(softmax):
        return Declined("the softmax is not over the keys of scaled and biased products")
    operands = [*scores.product.inputs, context.inputs[1]]
    depths = [shape_of(x)[-1] for x in operands[::2]]
    if any(len(shape_of(x)) < 3 for x in operands) or not all(isinstance(size, int) and size for size in depths):
        return Declined("the size of a head is not fixed")
    return operands, scores, Heads(1, depths[0], depths[1], scores.scale, zeroes=zeroes, fills=scores.fills)


def _unreshaped(value: Value) -> Value:
    """Scores are reshaped between [rows, heads, queries, keys] and [rows * heads, queries, keys]."""
    while (node := value.made_by("Reshape")) and (node.inputs[0].shape or ())[-2:] == shape_of(value)[-2:]:
        value = node.inputs[0]
    return value


def _softmax(weights: Value) -> tuple[Node | None, Any]:
    weights = _unreshaped(weights)
    if names := Op("Where", Op("IsNaN", "weights"), 0, "weights").match(weights):
        return names["weights"].made_by("Softmax"), "NaN rows"
    softmax = weights.made_by("Softmax", "SoftmaxOrZero")
    return softmax, "masked rows" if softmax and softmax.op == "SoftmaxOrZero" else "nothing"


def _scores(value: Value, steps: int = 0) -> Scores | None:
    if value.shape is None or steps == MOST_STEPS:
        return None
    value = _unreshaped(value)
    if product := value.made_by("MatMul"):
        return Scores(product) if all_float32(*product.inputs) else None
    if scaling := scaled(value):
        inner = _scores(scaling[0], steps + 1)
        return replace(inner, scale=inner.scale * scaling[1]) if inner and not inner.biases else None
    for before, operand, bias, fill in _biasings(value):
        # Whatever the bias would enlarge by broadcasting in some run, the kernel refuses in that run.
        fits = operand.rank is not None and before.rank == value.rank
        fits = fits and all(old != 1 or new == 1 for old, new in zip(shape_of(before), shape_of(value), strict=True))
        if fits and (inner := _scores(before, steps + 1)):
            grouping = {shape_of(before)[:-2]} if len(shape_of(operand)) > 2 else set()
            fills = inner.fills | ({} if fill is None else {len(inner.biases): fill})
            return replace(inner, biases=(*inner.biases, bias), fills=fills, grouping=inner.grouping | grouping)
    return None


def _biasings(value: Value) -> list[tuple[Value, Value, Value | Op, float | None]]:
    """The ways to read the value as biased scores: the scores, the operand that gives the bias, the bias, its fill."""
    if node := value.made_by("Add"):
        return [(scores, bias, _unexpanded(bias), None) for scores, bias in (node.inputs, node.inputs[::-1])]
    if node := value.made_by("Where"):
        condition, yes, no = node.inputs
        if yes.scalar is not None:
            return [(no, condition, _unexpanded(condition), yes.scalar)]
        if no.scalar is not None:
            return [(yes, condition, Op("Not", _unexpanded(condition)), no.scalar)]
    return []


def _unexpanded(bias: Value) -> Value:
    """The kernel broadcasts for itself."""
    while node := bias.made_by("Expand"):
        bias = node.inputs[0]
    return bias


@rewrite(Op("Where", Op("Expand", "condition", "shape"), "a", "b"), duplicates=True)
def choose_before_expanding(condition: Value, shape: Value, a: Value, b: Value) -> Replacement:
    """Where(Expand(c), constant, constant) -> Expand(Where(c, ...)), so that attention can drop the Expand."""
    return None if None in (a.scalar, b.scalar) else Op("Expand", Op("Where", condition, a, b), shape)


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


FIRST = np.zeros(1, np.int64)


@rewrite(Op("Gather|Slice", "x"))
def take_first_token_early(node: Node, x: Value) -> Replacement:
    """f(x)[:, 0] -> f(x[:, 0]). A classifier needs only that token's last layer, and of attention only its query."""
    inner = x.producer
    if x.rank != 3 or shape_of(x)[1] == 1 or not takes_first_token(node) or not inner or not x.is_private:
        return None
    if inner.op == "FusedAttention":
        q, k, v, _, _, *biases = inner.inputs
        cut = [Op("Gather", bias, FIRST, axis=-2) if (bias.rank or 0) > 1 else bias for bias in biases]
        first = Op("FusedAttention", Op("Gather", q, FIRST, axis=1), k, v, None, None, *cut, **inner.attributes)
    elif is_tokenwise(inner):
        inputs = (Op("Gather", each, FIRST, axis=1) if each.varies else each for each in inner.inputs)
        first = Op(inner.op, *inputs, **along_last_axis(inner))
    else:
        return None
    return first if node.output.rank == 3 else Op("Squeeze", first, [1])
