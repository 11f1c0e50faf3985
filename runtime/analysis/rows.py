"""Whether a graph treats the rows of a batch independently."""

from collections.abc import Callable

from ..editing.inference import infer
from ..ir.dims import Dim
from ..ir.graph import Graph, Node, Value
from ..operators.define import ML, OURS, like_input, operator_of
from ..operators.tensors.elementwise import broadcasts, tests
from ..operators.tensors.reshaping import VIEWS

ROWS = Dim.named("@rows")
ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "Hardmax", "LayerNormalization", "LpNormalization", "TopK", "CumSum")
ROW_WISE = (
    *VIEWS, *ALONG_AN_AXIS, "ArgMax", "ArgMin", "Attention", "AveragePool", "BatchNormalization", "Cast", "Concat",
    "Conv", "ConvTranspose", "DepthToSpace", "DequantizeLinear", "Expand", "Gather", "Gemm", "GlobalAveragePool",
    "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LeakyRelu", "LRN", "MatMul", "MaxPool", "Pad",
    "Pow", "QLinearConv", "QLinearMatMul", "QuantizeLinear", "Relu", "Resize", "Slice", "Split", "Transpose", "Where",
)  # fmt: skip
"""While the rows stay on the first axis, these move nothing between them; nor do reductions or elementwise nodes."""


def why_rows_mix(graph: Graph, trial: Callable[[Graph], str | None]) -> str | None:
    """Why a row's result depends on the other rows of its batch, or None if it does not.

    For most graphs, shapes prove it one way or the other. The rest are left to the trial.
    """
    firsts = [value.shape[0] if value.shape else None for value in graph.inputs]
    if not firsts or 1 in firsts:
        return None
    if not all(isinstance(size, Dim) for size in firsts):
        return trial(graph)
    traced, proven = graph.copy(), True
    for value in traced.inputs:
        value.shape = (ROWS, *(value.shape or ())[1:])
    from_rows = set(traced.inputs)
    for node in traced.nodes:
        data = [value for value in node.inputs if value in from_rows and node.op not in ("Shape", "Size")]
        infer(node, traced.budget)
        proven &= not _uses_row_count(node) and not node.op.startswith("Random")
        if data:
            from_rows.update(node.outputs)
            if _spans_rows(node, data):
                return f"{node} computes over the whole batch"
            proven &= _keeps_rows_apart(node, data)
    return None if proven else trial(graph)


def _has_rows_first(value: Value) -> bool:
    first, *rest = value.shape or [None]
    return isinstance(first, Dim) and first.symbols.count(str(ROWS)) == 1 and str(ROWS) not in str(rest)


def _uses_row_count(node: Node) -> bool:
    """Whether the number of rows becomes data here, rather than more sizes or a shape."""
    operands = {"Reshape": node.inputs[:1], "Expand": node.inputs[:1], "ConstantOfShape": []}.get(node.op, node.inputs)
    counted = any(x.symbolic is not None and str(ROWS) in str(x.symbolic.tolist()) for x in operands)
    return counted and any(y.symbolic is None and y.constant is None for y in node.outputs)


def _spans_rows(node: Node, data: list[Value]) -> bool:
    if not all(map(_has_rows_first, data)):
        return False
    if node.op in ALONG_AN_AXIS:
        return _acts_on_rows(node)
    shapes = [str(value.shape) for value in node.outputs if value.shape is not None]
    lost_rows = any(not any(mark in shape for mark in (str(ROWS), "?", "#")) for shape in shapes)
    return lost_rows or node.op == "DynamicQuantizeLinear" or bool(node.attributes.get("training_mode"))


def _acts_on_rows(node: Node) -> bool:
    default = 0 if node.op == "Gather" else -1
    axis = node.inputs[1].scalar if node.op == "CumSum" else node.attributes.get("axis", default)
    return _has_rows_first(node.inputs[0]) and (axis is None or axis % (node.inputs[0].rank or 1) == 0)


def _keeps_rows_apart(node: Node, data: list[Value]) -> bool:
    if node.domain in (ML, OURS):
        return True
    if node.op in VIEWS and [size for size in node.inputs[0].shape or () if size != 1] == [ROWS]:
        return True
    if (node.op == "Gather" and _acts_on_rows(node)) or (node.op == "Pad" and not _pads_other_axes(node)):
        return False
    if node.op not in VIEWS and len({(value.shape or [None])[0] for value in (*data, *node.outputs)}) > 1:
        return False
    if node.op == "Concat" and not all(map(_has_rows_first, node.inputs)):  # a constant for one size of batch
        return False
    operator = operator_of(node)
    elementwise = operator is not None and operator.rule in (broadcasts, tests, like_input) and node.op != "Trilu"
    known = elementwise or node.op in ROW_WISE or node.op.startswith("Reduce")
    return known and all(map(_has_rows_first, [*data, *node.outputs]))


def _pads_other_axes(node: Node) -> bool:
    pads = node.ints("pads", 1)
    return pads is not None and len(node.inputs) < 4 and pads[0] == pads[len(pads) // 2] == 0
