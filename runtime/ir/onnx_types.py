"""Types and nodes as ONNX's messages, and ONNX's own inference for operators that we do not define."""

from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from .dims import Dim
from .graph import ABSENT, Node, Value
from .onnx_messages import read_type


def write_type(value: Value) -> onnx.TypeProto:
    if value.dtype is None:
        return onnx.TypeProto.FromString(value.onnx_type or b"")
    shape = None if value.shape is None else [str(size) if isinstance(size, Dim) else size for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def schema_of(node: Node) -> defs.OpSchema | None:
    return defs.get_schema(node.op, node.opset, node.domain) if defs.has(node.op, node.opset, node.domain) else None


def write_node(node: Node) -> onnx.NodeProto:
    inputs = node.inputs[: len(node.inputs) - len(node.captured)]
    proto = helper.make_node(node.op, [x.name for x in inputs], [y.name for y in node.outputs], domain=node.domain)
    schema = schema_of(node)
    attributes: Any = schema.attributes if schema else {}
    kinds = {name: int(attribute.type) for name, attribute in attributes.items()}
    for name, given in node.attributes.items():
        kind = kinds.get(name)
        if kind == onnx.AttributeProto.TENSOR:
            given = numpy_helper.from_array(given)
        elif kind == onnx.AttributeProto.FLOAT:
            given = float(given)
        elif isinstance(given, np.ndarray):
            given = given.tolist()
        try:
            proto.attribute.append(helper.make_attribute(name, given, attr_type=kind))  # type: ignore[arg-type]
        except AssertionError as error:  # for a list where the operator takes one value
            raise TypeError(f"its attribute {name!r} has the wrong type") from error
    return proto


def infer_with_onnx(node: Node) -> list[Value]:
    """Whatever ONNX can tell. If the node is invalid, the kernel that gets it says so."""
    schema, inputs = schema_of(node), [value for value in node.inputs if value is not ABSENT]
    unknown = [Value() for _ in node.outputs]
    if schema is None or any(value.dtype is None and value.onnx_type is None for value in inputs):
        return unknown
    small = {
        x.name: numpy_helper.from_array(x.constant) for x in inputs if x.constant is not None and x.constant.size <= 64
    }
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
