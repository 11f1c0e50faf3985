"""How many rows a graph can take at once, with each row's result its own."""

from .... import runtime
from ....runtime import Graph, mixes_rows, sizes


def batching(graph: Graph) -> tuple[int | None, str | None]:
    """The fixed batch size, if any, and why rows must be scored one by one, if they must."""
    firsts = _first_sizes(graph)
    if firsts == {1}:
        return 1, "that is the model's fixed batch size"
    if not _share_a_batch_axis(graph):
        return None, "the model's inputs have no batch axis in common"
    return firsts.pop(), mixes_rows(graph)


def quantize_by_row(graph: Graph) -> bool:
    """Dynamic quantization gets a scale for each row, provided that the first axis of what it scales is the rows."""
    rows = {value.shape[0] if value.shape else None for value in graph.inputs}
    scaled = [node.inputs[0] for node in graph.nodes if node.op == "DynamicQuantizeLinear"]
    by_row = scaled and all(value.shape and value.shape[0] in rows for value in scaled)
    return bool(by_row) and _share_a_batch_axis(graph) and runtime.lower_dynamic_quantization(graph, per_row=True)


def _first_sizes(graph: Graph) -> set[int | None]:
    """0 for a scalar."""
    return {None if (shape := sizes(value)) is None else shape[0] if shape else 0 for value in graph.inputs}


def _share_a_batch_axis(graph: Graph) -> bool:
    firsts = _first_sizes(graph)
    are_vectors = all(value.rank == 1 for value in graph.inputs)
    return len(firsts) == 1 and firsts != {0} and (firsts == {None} or not are_vectors)
