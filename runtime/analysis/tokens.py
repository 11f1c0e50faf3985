"""Whether a node treats the tokens of a row independently."""

from ..ir import ABSENT, Node
from ..operators import NUMBERS, acts_on_last_axis, is_per_column, operator_of, shape_of, trusted


def is_tokenwise(node: Node) -> bool:
    """Whether the node does the same to each token of [rows, length, width] tensors, with nothing but constants."""
    if node.pinned or node.output.rank != 3 or operator_of(node) is None:
        return False
    if node.op == "MatMul":
        return node.inputs[1].constant is not None and node.inputs[1].rank == 2
    tokens, inputs = shape_of(node.output)[:2], [x for x in node.inputs if x is not ABSENT]
    return (
        (trusted(node).elementwise or _normalizes_width(node))
        and all(x.dtype in NUMBERS and not x.quantization for x in inputs)
        and all(is_per_column(x) or (x.varies and x.rank == 3 and shape_of(x)[:2] == tokens) for x in inputs)
    )


def _normalizes_width(node: Node) -> bool:
    """And would do so at any rank, given `along_last_axis`."""
    traits, x = trusted(node), node.inputs[0]
    if not (traits.mixes and traits.axes and acts_on_last_axis(node)) or [y.shape for y in node.outputs] != [x.shape]:
        return False
    return not any(each.varies for each in node.inputs[1:]) and ("axis" in node.attributes or -1 in traits.axes(node))


def takes_first_token(node: Node) -> bool:
    if node.op == "Gather":
        return node.attributes.get("axis") in (1, -2) and node.inputs[1].scalar == 0 and node.inputs[1].rank in (0, 1)
    bounds = [node.ints(name, at) for at, name in enumerate(("starts", "ends", "axes"), 1)]
    return node.op == "Slice" and bounds == [[0], [1], [1]] and (node.input(4) is ABSENT or node.input(4).scalar == 1)


def along_last_axis(node: Node) -> dict:
    return node.attributes | ({"axis": -1} if "axis" in node.attributes else {})
