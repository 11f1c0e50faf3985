"""A classifier that reads only the first token needs only that token's last layer."""

import numpy as np

from ...analysis import along_last_axis, is_tokenwise, takes_first_token
from ...editing import Op, Replacement, rewrite
from ...ir import Node, Value
from ...operators import shape_of

FIRST = np.zeros(1, np.int64)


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
