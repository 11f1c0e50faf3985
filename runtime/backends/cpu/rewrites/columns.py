"""Write each matrix of a tabular model's features once."""

from collections.abc import Iterator

import numpy as np

from ....analysis import columns_of
from ....editing import Op, Replacement, rewrite
from ....ir import Dim, Node, Value
from ....operators import FLOATS, INTEGERS, shape_of, trusted
from ....operators.tabular.encoders import Part

JOINED_TYPES = (FLOATS | INTEGERS) - {np.dtype(np.float16)}
MOST_PARTS = 256
"""Each has its own loop in the machine code."""


@rewrite(Op(lambda traits: traits.joins or traits.view))
def join_columns(node: Node) -> Replacement:
    """Nested Concats of columns and one-hot vectors -> one JoinColumns."""
    matrix = node.output
    if matrix.rank != 2 or matrix.dtype not in JOINED_TYPES or isinstance(shape_of(matrix)[1], Dim):
        return None
    found = list(_parts(matrix, is_whole=True))
    inputs, parts = [x for x, _ in found], [part for _, part in found]
    if len(parts) > MOST_PARTS or any(x.quantization or 0 in shape_of(x) for x in inputs):
        return None
    return Op("JoinColumns", *inputs, parts=parts) if len(parts) > 1 or parts[0].one_hot else None


def _parts(value: Value, *, is_whole: bool = False) -> Iterator[tuple[Value, Part]]:
    width, node = shape_of(value)[-1], value.producer
    if node and value.made_by("Indicators"):
        yield node.inputs[0], Part(width, one_hot=True)
    elif not (is_whole or value.is_private):
        yield value, Part(width)
    elif node and trusted(node).view and (node.inputs[0].shape or ())[-1:] == (width,):
        yield from _parts(node.inputs[0])
    elif columns := columns_of(value):
        for x in columns:
            yield from _parts(x)
    else:
        yield value, Part(width)
