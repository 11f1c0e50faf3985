"""NaN as an integer, which ONNX leaves undefined."""

import numpy as np

from ...editing import GraphBuilder
from ...ir import Graph, Node
from ...operators import FLOATS, ML


def cast_nan_to_lowest(graph: Graph) -> None:
    """As x86 does. Arm gives 0, which is a real category or index, but the lowest integer for -inf."""
    for node in [node for node in graph.nodes if _makes_integers(node)]:
        build, x = GraphBuilder(graph, node), node.inputs[0]
        node.inputs[0] = build.op("Where", build.op("IsNaN", x), np.array(-np.inf, x.dtype), x)
        x.consumers.remove(node)
        node.inputs[0].consumers.append(node)


def _makes_integers(node: Node) -> bool:
    is_cast = node.domain == "" and node.op == "Cast" and node.output.dtype in (np.int32, np.int64)
    if not is_cast and (node.domain, node.op) != (ML, "OneHotEncoder"):
        return False
    x = node.inputs[0]
    return x.dtype in FLOATS and x.varies and x.symbolic is None and not node.pinned
