"""One product for the queries, keys and values of attention."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...editing import Op, Replacement, rewrite
from ...ir import ABSENT, Node, Value
from ...operators import Heads, is_per_column, per_column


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
