"""float16 models are computed in float32, so that no activation overflows."""

import numpy as np

from ...editing import GraphBuilder, blaming
from ...ir import FLOAT, FLOAT16, Graph, Node, Value
from ...operators import OURS, traits_of


def widen_halves(graph: Graph) -> None:
    """Make nodes read and write float32 in place of float16.

    Each float16 tensor lives on as a Cast, for the caller and for any node that cannot change.
    """
    build, wide = GraphBuilder(graph), {}
    for node in [node for node in graph.nodes if _can_widen(node)]:
        with blaming(widen_halves, node):
            for at, x in enumerate(node.inputs):
                if x.dtype == np.float16:
                    node.inputs[at] = wide[x] = wide.get(x) or build.op("Cast", x, to=FLOAT)
                    x.consumers.remove(node)
                    wide[x].consumers.append(node)
            for at, y in enumerate(node.outputs):
                if y.dtype == np.float16:
                    node.outputs[at] = wide[y] = graph.add(Value(np.dtype(np.float32), y.shape, producer=node), y.name)
                    if node.op == "Cast":
                        node.attributes = {"to": FLOAT}
                    elif node.op == "ConstantOfShape":
                        node.attributes = {"value": node.attributes["value"].astype(np.float32)}
                    Node("Cast", [wide[y]], [y], {"to": FLOAT16}, y.name)
    for half in wide:
        graph.discard(half)


def _can_widen(node: Node) -> bool:
    """Whether it has float16 tensors, and its outputs' types would follow its inputs'."""
    names_types = traits_of(node).own_types or "dtype" in node.attributes or "output_datatype" in node.attributes
    if node.pinned or node.domain not in ("", OURS) or names_types:
        return False
    if node.op == "Cast" and {reader.op for reader in node.output.consumers} <= {"Cast"}:
        return node.inputs[0].dtype == np.float16 != node.output.dtype  # one that is only there to round still does
    known = all(y.dtype is not None for y in node.outputs) and all(x.onnx_type is None for x in node.inputs)
    has_subgraph = any(hasattr(given, "node") for given in node.attributes.values())
    return known and not has_subgraph and any(x.dtype == np.float16 for x in (*node.inputs, *node.outputs))
