"""What a graph's tensors are like: how large, whether discrete, and what decides them."""

from math import prod

from ..ir import Dim, Graph, Value
from ..operators import acts_on_last_axis, traits_of, trusted


def sizes(value: Value) -> tuple[int | None, ...] | None:
    """The shape, with None for each size that is not fixed."""
    return None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)


def ops_behind(value: Value) -> set[str]:
    return {node.op for node in Graph(outputs=[value]).nodes}


def is_shaped_by_data(value: Value) -> bool:
    """Whether its shape may depend on the inputs' values, and not on their shapes alone."""
    return any(traits_of(node).shaped_by_data for node in Graph(outputs=[value]).nodes)


def floats_behind(value: Value) -> list[Value]:
    """The value itself, or if it is discrete, as a label is, the computed floats that decide it."""
    found, waiting, seen = [], [value], {value}
    while waiting:
        if (node := (value := waiting.pop()).producer) is None or traits_of(node).reads_shape:
            continue
        if is_discrete(value):
            waiting += [each for each in dict.fromkeys(node.inputs) if each not in seen]
            seen.update(node.inputs)
        else:
            found.append(value)
    return found


def is_discrete(value: Value) -> bool:
    while value.dtype is None or value.dtype.kind == "f":
        if (node := value.producer) is None or not (traits_of(node).view or traits_of(node).casts):
            return node is not None and traits_of(node).discrete
        value = node.inputs[0]
    return True


def widest_row(graph: Graph) -> int:
    """The most values that one row has in any tensor, were every varying axis of length 1."""
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    shapes = [shape for value in values if (shape := sizes(value)) and None in shape]
    return max((prod(size or 1 for size in shape) for shape in shapes), default=1)


def columns_of(value: Value) -> list[Value] | None:
    """What has been joined along its last axis, if their widths are known."""
    if not ((node := value.producer) and trusted(node).joins and acts_on_last_axis(node)):
        return None
    return node.inputs if all(x.shape and not isinstance(x.shape[-1], Dim) for x in node.inputs) else None
