"""float16 models: rewritten and computed as float32, with their weights and activations stored as float16."""

from dataclasses import replace

import numpy as np

from ..builder import GraphBuilder
from ..graph import Graph, Node
from ..operators.define import OURS
from ..operators.elementwise import FLOAT, FLOAT16
from ..operators.fused import with_operands

CONVERT_FOR_THEMSELVES = ("Dense", "Elementwise", "FusedAttention", "WindowConv", "WindowPool")


def widen_halves(graph: Graph) -> bool:
    """Retype every float16 tensor but the graph's own inputs and outputs. Returns whether it did."""
    nodes, build = graph.nodes, GraphBuilder(graph)
    touching = [node for node in nodes if any(x.dtype == np.float16 for x in (*node.inputs, *node.outputs))]
    if not touching or not all(map(_is_typed_by_its_inputs, touching)):
        return False
    outputs = [value.dtype == np.float16 and value.producer is not None for value in graph.outputs]
    for value in dict.fromkeys(x for node in touching for x in (*node.inputs, *node.outputs) if x.dtype == np.float16):
        node = value.producer
        only_rounds = node and node.op == "Cast" and all(reader.op == "Cast" for reader in value.consumers)
        if node is None or (only_rounds and value.consumers):
            readers, value.consumers = value.consumers, []
            wide = build.op("Cast", value, to=FLOAT)
            for reader in readers:
                reader.inputs[reader.inputs.index(value)] = wide
            wide.consumers += readers
            continue
        value.dtype, value.is_half = np.dtype(np.float32), True
        if node.op == "Cast":
            node.attributes = {"to": FLOAT}
        elif node.op == "ConstantOfShape":
            node.attributes = {"value": node.attributes["value"].astype(np.float32)}
    for at, value in enumerate(graph.outputs):
        if outputs[at] and value.dtype == np.float32:
            graph.outputs[at] = build.op("Cast", value, to=FLOAT16)
            graph.outputs[at].kept, value.kept = True, False
    return True


def _is_typed_by_its_inputs(node: Node) -> bool:
    typed_otherwise = (
        node.op in ("BitCast", "CastLike", "DequantizeLinear", "QuantizeLinear") or "dtype" in node.attributes
    )
    known = all(value.dtype is not None for value in node.outputs) and all(x.onnx_type is None for x in node.inputs)
    has_subgraph = any(hasattr(given, "node") for given in node.attributes.values())
    return node.domain in ("", OURS) and known and not (typed_otherwise or has_subgraph or node.pinned)


def store_halves(graph: Graph) -> None:
    """Go back to float16 wherever the kernels on both sides convert in registers, and no weight is changed by it."""
    for node in graph.nodes:
        for _, weight, _, _ in with_operands(node.attributes.get("layers", ()), node.inputs[1:]):
            if weight.constant is None:
                continue
            if np.array_equal(halved := weight.constant.astype(np.float16), weight.constant):
                node.inputs[node.inputs.index(weight)] = replace(weight, dtype=halved.dtype, constant=halved)
        value = node.output
        converts = all(each.op in CONVERT_FOR_THEMSELVES for each in (node, *value.consumers))
        if value.is_half and value.dtype == np.float32 and converts and not value.kept:
            value.dtype = np.dtype(np.float16)
