"""ONNX's own inference, for operators that we do not define."""

import onnx
from onnx import defs, helper, shape_inference

from .dims import Dim
from .graph import ABSENT, Node, Value
from .onnx_messages import read_type
from .onnx_writing import write_node, write_tensor, write_type


def infer_with_onnx(node: Node) -> list[Value]:
    """Whatever ONNX can tell. If the node is invalid, the kernel that gets it says so."""
    key = node.op, node.opset, node.domain
    schema, inputs = (
        defs.get_schema(*key) if defs.has(*key) else None,
        [value for value in node.inputs if value is not ABSENT],
    )
    unknown = [Value() for _ in node.outputs]
    if schema is None or any(value.dtype is None and value.onnx_type is None for value in inputs):
        return unknown
    small = {x.name: write_tensor(x.constant) for x in inputs if x.constant is not None and x.constant.size <= 64}
    opsets = [helper.make_opsetid(node.domain, node.opset)]
    try:
        types = {value.name: write_type(value) for value in inputs}
        found = shape_inference.infer_node_outputs(schema, write_node(node), types, small, opset_imports=opsets)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return unknown
    names = {str(size): size for value in inputs for size in value.shape or () if isinstance(size, Dim)}
    results = [read_type(found.get(output.name, onnx.TypeProto()), names) for output in node.outputs]
    if any(isinstance(given, onnx.GraphProto) for given in node.attributes.values()):
        for result in results:
            result.shape = None  # it would rest on what the subgraphs declare
    return results
