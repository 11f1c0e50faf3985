"""Which nodes ONNX Runtime may run, at what cost, and how a region of them becomes one node."""

from collections.abc import Hashable

import numpy as np

from ...editing import GraphBuilder
from ...execute import Target, scores
from ...ir import ABSENT, Graph, Node, Value
from ...operators import ML, OURS, definitions
from ..define import Backend, Request, backend, elements, estimate
from .session import loads

WEIGHT_INPUTS = {"MatMulInteger": (1, 3), "ConvInteger": (1, 3), "QLinearMatMul": (3, 5), "QLinearConv": (3, 5)}
"""The positions of the weights, and of their zero point."""


@backend
class OnnxRuntimeBackend(Backend):
    def __init__(self, graph: Graph, request: Request) -> None:
        super().__init__(graph, request)
        self.serves = request.delegate
        self._opsets = {node.domain: node.opset for node in sorted(graph.nodes, key=lambda node: -node.opset)}
        self._loads: dict[Hashable, bool] = {}

    def cost(self, node: Node) -> float | None:
        is_ours = node.domain == OURS or any(value.quantization for value in node.inputs)
        if is_ours or (_is_mishandled(node) and scores(node, self.request.target)):
            return None
        # With its optimizer off, it fuses nothing, and unfolds each convolution into a matrix.
        return estimate(node, overhead=1, ns_per_element=0.2, ns_per_operation=0.02 if node.op == "Conv" else 0.01)

    def hand_over(self, value: Value) -> float:
        """Half of a call of a session, and memory that is not in cache. Each string becomes an object."""
        return 10 + elements(value) * (100 if value.dtype == object else 0.1) / 1000

    def confirms(self, node: Node) -> bool:
        """We keep what we can run, unless it loads at the file's opset. One of each kind is tried, with no weights."""
        from .export import export_alone

        texts = [(name, given if isinstance(given, str) else None) for name, given in node.attributes.items()]
        kind = node.domain, node.op, node.opset, *texts, *(x.dtype and x.dtype.num for x in node.inputs + node.outputs)
        if self._loads.get(kind) or not scores(node, self.request.target):
            return True
        if kind not in self._loads:
            self._loads[kind] = self.dialect(node) is None and loads(export_alone(node, self._opset(node)))
        return self._loads[kind]

    def dialect(self, node: Node) -> Hashable:
        """One model has one opset."""
        opset = self._opset(node)
        return None if opset == self._opsets.get(node.domain, opset) else opset

    def lower(self, region: Graph) -> Graph:
        from .export import export_onnx, refine_sigmoids

        nodes, inputs, outputs = region.nodes, region.inputs, region.outputs
        if self.request.rewrites and (untyped := [x for x in inputs if x.dtype is None and x.onnx_type is None]):
            raise ValueError(f"{untyped[0].name!r} is of no known type, so it cannot be handed to ONNX Runtime")
        for node in nodes:
            node.opset = self._opset(node)
            if self.request.device == "cpu":
                _avoid_saturation(region, node, self.request.target)
        model, weights = export_onnx(nodes, inputs, outputs)
        if self.request.device == "cpu":
            refine_sigmoids(model.graph)
        summary = {f"{node.op}({', '.join(sorted({str(x.dtype) for x in node.inputs if x.dtype}))})" for node in nodes}
        attributes = {"model": model.SerializeToString(), "weights": weights, "device": self.request.device}
        attributes |= {"summary": sorted(summary)}
        attributes |= {"input_names": [x.name for x in inputs], "output_names": [y.name for y in outputs]}
        Node("Delegate", [*inputs], [*outputs], attributes, nodes[0].name, OURS)
        return region

    def _opset(self, node: Node) -> int:
        """Nodes are added at the latest opset. The file's will do if the operator's meaning has not changed since."""
        oldest, versions = self._opsets.get(node.domain, node.opset), definitions(node.domain, node.op)
        is_same = versions and not any(oldest < each.since <= node.opset for each in versions)
        return oldest if is_same else node.opset


def _is_mishandled(node: Node) -> bool:
    """It pads for a dilated window as for a dense one, and changes case by a locale that few machines have.

    Its LOGISTIC, which TreeEnsemble calls 2, gives 0 for a rare class.
    """
    is_coarse = node.domain == ML and node.attributes.get("post_transform") in ("LOGISTIC", 2)
    is_dilated = "dilations" in node.attributes and any(step != 1 for step in np.ravel(node.attributes["dilations"]))
    pads_wrongly = is_dilated and str(node.attributes.get("auto_pad")).startswith("SAME")
    return pads_wrongly or is_coarse or node.op == "StringNormalizer" or not node.delegable


def _avoid_saturation(graph: Graph, node: Node, target: Target) -> None:
    """On x86 without VNNI, its sums of uint8 times int8 saturate at 16 bits. Those of uint8 times uint8 do not."""
    places = WEIGHT_INPUTS.get(node.op)
    if not places or not target.triple.startswith("x86") or target.features & {"avx512vnni", "avxvnni"}:
        return
    is_mixed = (node.inputs[0].dtype, node.inputs[places[0]].dtype) == (np.uint8, np.int8)
    if is_mixed and not any(node.input(at).varies for at in places):
        node.inputs += [ABSENT] * (places[1] + 1 - len(node.inputs))
        for at in places:
            signed = np.int8(0) if node.inputs[at].constant is None else node.inputs[at].constant
            node.inputs[at] = GraphBuilder(graph).constant(np.asarray(signed).view(np.uint8) ^ np.uint8(128))
