"""From a region back to an ONNX model, for the delegate."""

from dataclasses import replace

import numpy as np

from ...ir import ABSENT, Node, Value
from ...ir.onnx_messages import messages
from ...ir.onnx_writing import code_of, write_node, write_tensor, write_type
from ...operators import NUMBERS

INLINE_ELEMENTS = 1024
IR_VERSION = 11


def export_onnx(
    nodes: list[Node], inputs: list[Value], outputs: list[Value]
) -> tuple[messages.ModelProto, dict[str, np.ndarray]]:
    """The model, and the large weights that it leaves out so that they can be shared."""
    constants = {x.name: x.constant for node in nodes for x in node.inputs if x.constant is not None}
    large = {name: x for name, x in constants.items() if x.size > INLINE_ELEMENTS and x.dtype in NUMBERS}
    stored = [(_placeholder if name in large else write_tensor)(x, name) for name, x in constants.items()]
    takes = [messages.ValueInfoProto(name=x.name, type=write_type(x)) for x in inputs]
    gives = [messages.ValueInfoProto(name=y.name) for y in outputs]
    graph = messages.GraphProto(
        name="delegated", node=_with_captured_names(nodes), input=takes, output=gives, initializer=stored
    )
    opsets = {"": 17, "ai.onnx.ml": 3} | {node.domain: node.opset for node in nodes}
    imports = [{"domain": domain, "version": version} for domain, version in opsets.items()]
    return messages.ModelProto(graph=graph, opset_import=imports, ir_version=IR_VERSION), large


def export_alone(node: Node, opset: int) -> bytes:
    """A model of this node, which takes every operand as an input."""
    twins = {x: Value(x.dtype, name=x.name) for x in node.inputs if x is not ABSENT}
    outputs = [Value(name=y.name) for y in node.outputs]
    alone = replace(node, inputs=[twins.get(x, x) for x in node.inputs], outputs=outputs, opset=opset)
    return export_onnx([alone], list(twins.values()), outputs)[0].SerializeToString()


def refine_sigmoids(graph: messages.GraphProto) -> None:
    """sigmoid(x) -> sigmoid(|x|) / exp(relu(-x)), in subgraphs too, where no type is known for a constant.

    On a CPU its sigmoid has an absolute error of 1e-7, so rare events would get 0, or come in the wrong order.
    """
    for at, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            refine_sigmoids(attribute.g)
        if (node.domain, node.op_type) == ("", "Sigmoid"):
            x, y = node.input[0], node.output[0]
            steps = [("Abs", x), ("Sigmoid", f"{y}@Abs"), ("Neg", x), ("Relu", f"{y}@Neg"), ("Exp", f"{y}@Relu")]
            node.CopyFrom(_node("Div", [f"{y}@Sigmoid", f"{y}@Exp"], [y]))
            for op, source in reversed(steps):
                graph.node.insert(at, _node(op, [source], [f"{y}@{op}"]))


def _with_captured_names(nodes: list[Node]) -> list[messages.NodeProto]:
    """Subgraphs read outer values by name, and a value may have been replaced by one with another name."""
    protos, restored = [], set()
    for node in nodes:
        for name, value in zip(reversed(node.captured), reversed(node.inputs), strict=False):
            if name != value.name and name not in restored:
                restored.add(name)
                protos.append(_node("Identity", [value.name], [name]))
        protos.append(write_node(node))
    return protos


def _node(op: str, inputs: list[str], outputs: list[str]) -> messages.NodeProto:
    return messages.NodeProto(op_type=op, input=inputs, output=outputs)


def _placeholder(array: np.ndarray, name: str) -> messages.TensorProto:
    tensor = messages.TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))
    tensor.data_location = messages.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="in-memory")
    return tensor
