"""A classifier that reads only the first token needs only that token's last layer."""

import numpy as np

from ...backends.cpu.kernels.vectors.lanewise import is_lanewise
from ...backends.cpu.kernels.vectors.normalization import acts_on_last_axis
from ...backends.cpu.rewrites.fuse import is_per_column
from ...editing.driver import Op, Replacement, rewrite
from ...ir.graph import ABSENT, Node, Value
from ...operators.define import operator_of, shape_of

FIRST = np.zeros(1, np.int64)


def is_tokenwise(node: Node) -> bool:
    """Whether the node does the same to each token of [rows, length, width] tensors, with nothing but constants."""
    if node.pinned or node.output.rank != 3 or operator_of(node) is None:
        return False
    tokens = shape_of(node.output)[:2]
    if node.op == "MatMul":
        return node.inputs[1].constant is not None and node.inputs[1].rank == 2
    if not (is_lanewise(node) or (node.op in ("LayerNormalization", "Softmax") and acts_on_last_axis(node))):
        return False
    return all(
        is_per_column(x) or (x.constant is None and x.rank == 3 and shape_of(x)[:2] == tokens)
        for x in node.inputs
        if x is not ABSENT
    )


@rewrite(Op("Gather|Slice", "x"))
def take_first_token_early(node: Node, x: Value) -> Replacement:
    """f(x)[:, 0] -> f(x[:, 0]). Through attention, only the queries are cut."""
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


def takes_first_token(node: Node) -> bool:
    if node.op == "Gather":
        return node.attributes.get("axis") in (1, -2) and node.inputs[1].scalar == 0 and node.inputs[1].rank in (0, 1)
    bounds = [node.ints(name, at) for at, name in enumerate(("starts", "ends", "axes"), 1)]
    return node.op == "Slice" and bounds == [[0], [1], [1]] and (node.input(4) is ABSENT or node.input(4).scalar == 1)


def along_last_axis(node: Node) -> dict:
    return node.attributes | ({"axis": -1} if "axis" in node.attributes else {})
