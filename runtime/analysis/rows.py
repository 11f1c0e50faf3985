"""Whether a graph treats the rows of a batch independently."""

from collections.abc import Callable

from ..editing import infer
from ..ir import Dim, Graph, Node, Value
from ..ir.dims import has_unknown, mentions
from ..operators import ML, OURS, axes_along, shape_of, traits_of

ROWS = Dim.named("@rows")


def why_rows_mix(graph: Graph, trial: Callable[[Graph], str | None]) -> str | None:
    """Why a row's result depends on the other rows of its batch, or None if it does not.

    For most graphs, shapes prove it one way or the other. The rest are left to the trial.
    """
    firsts = [value.shape[0] if value.shape else None for value in graph.inputs]
    if not firsts or 1 in firsts:
        return None
    if not all(isinstance(size, Dim) for size in firsts):
        return trial(graph)
    traced, proven = graph.copy(), True
    for value in traced.inputs:
        value.shape = (ROWS, *(value.shape or ())[1:])
    from_rows = set(traced.inputs)
    for node in traced.nodes:
        data = [] if traits_of(node).reads_shape else [value for value in node.inputs if value in from_rows]
        infer(node, traced.budget)
        proven &= not _uses_row_count(node) and not traits_of(node).random
        if data:
            from_rows.update(node.outputs)
            if _spans_rows(node, data):
                return f"{node} computes over the whole batch"
            proven &= _keeps_rows_apart(node, data)
    return None if proven else trial(graph)


def _has_rows_first(value: Value) -> bool:
    first, *rest = value.shape or [None]
    return isinstance(first, Dim) and not mentions([first // ROWS, *rest], ROWS)


def _uses_row_count(node: Node) -> bool:
    """Whether the number of rows becomes data here, rather than more sizes or a shape."""
    operands = node.inputs[:-1] if traits_of(node).takes_shape else node.inputs
    counted = any(x.symbolic is not None and mentions(x.symbolic.flat, ROWS) for x in operands)
    return counted and any(y.symbolic is None and y.constant is None for y in node.outputs)


def _works_along_rows(node: Node) -> bool:
    return _has_rows_first(node.inputs[0]) and 0 in (axes_along(node) or ())


def _spans_rows(node: Node, data: list[Value]) -> bool:
    shapes = [value.shape for value in node.outputs if value.shape is not None]
    lost_rows = any(not mentions(shape, ROWS) and not has_unknown(shape) for shape in shapes)
    return all(map(_has_rows_first, data)) and (lost_rows or (traits_of(node).mixes and _works_along_rows(node)))


def _keeps_rows_apart(node: Node, data: list[Value]) -> bool:
    traits, x = traits_of(node), node.inputs[0]
    if node.domain in (ML, OURS) or (traits.view and [size for size in x.shape or () if size != 1] == [ROWS]):
        return True
    along_others = axes_along(node) is not None and not _works_along_rows(node)
    along_others &= data == [x] or traits.picks or traits.joins  # its axes say nothing of what other inputs do
    tensors = [*(node.inputs if traits.joins else data), *node.outputs]  # a constant would fit one size of batch
    if not (traits.elementwise or traits.view or traits.row_wise or along_others):
        return False
    return all(map(_has_rows_first, tensors)) and (traits.view or len({shape_of(each)[0] for each in tensors}) == 1)
