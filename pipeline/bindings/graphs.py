"""Questions that bindings ask of a graph."""

from math import prod

from ...runtime import Graph, Value
from .nested import Shape


def sizes(value: Value) -> Shape | None:
    """The shape, with None for each size that is not fixed."""
    return None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)


def ops_behind(value: Value) -> set[str]:
    return {node.op for node in Graph(outputs=[value]).nodes}


def widest_row(graph: Graph) -> int:
    """The most values that one row has in any tensor, were every varying axis of length 1."""
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    shapes = [shape for value in values if (shape := sizes(value)) and None in shape]
    return max((prod(size or 1 for size in shape) for shape in shapes), default=1)
