"""Graphs that declare a batch of any size, but were traced for one size and hold it in their constants."""

from collections.abc import Iterator
from typing import Any

from ..editing import infer
from ..errors import ModelError
from ..ir import Dim, Graph, Node, Size, is_multiple
from ..operators.define import traits_of
from .neighbours import mixes_rows

MOST_ROWS = 1024


def fix_traced_batch(graph: Graph) -> int | None:
    """If rows come out right only so many at a time, make that the size of the inputs' first axis.

    A graph that was traced for one row needs nothing: it counts as mixing rows, and so gets them one by one.
    """
    firsts = [value.shape[0] if value.shape else None for value in graph.inputs]
    if not firsts or not all(isinstance(size, Dim) for size in firsts):
        return None
    found = {size for node in graph.nodes for size in _in_place_of_rows(node, firsts)}
    found |= {value.shape[0] for value in graph.outputs if value.shape}
    # A Reshape may have merged the rows with tokens or heads.
    sizes = [rows for rows in range(MOST_ROWS, 1, -1) if any(isinstance(n, int) and n and n % rows == 0 for n in found)]
    if not sizes or (_with_rows(graph, 1) and not mixes_rows(graph)):
        return None
    fitting = [(rows, fixed) for rows in sizes if (fixed := _with_rows(graph, rows)) and _gives_rows(fixed, rows)]
    rows = next((rows for rows, fixed in fitting if not mixes_rows(fixed)), None)
    if rows is None and fitting and not _with_rows(graph, 1):
        rows = fitting[0][0]
    if rows:
        _set_rows(graph, rows)
        graph.corrections["traced batch"] = f"rows are now scored {rows} at a time, as the model was traced"
    return rows


def _in_place_of_rows(node: Node, firsts: list[Any]) -> Iterator[Size]:
    """The sizes that stand, in this node's other tensors, where an input has its rows."""

    def counts_rows(size: Size) -> bool:
        return any(is_multiple(size, first) for first in firsts)

    traits = traits_of(node)
    if node.op in ("Transpose", "Unsqueeze") or traits.reads_shape:
        return
    others = [*map(node.input, traits.states)] or (node.inputs if traits.joins else node.outputs)
    for x in node.inputs:
        for axis in (axis for axis, size in enumerate(x.shape or ()) if counts_rows(size)):
            if node.op == "Split" and node.attributes.get("axis", 0) % (x.rank or 1) == axis:
                yield sum(node.ints("split", 1) or [len(node.outputs)])
            elif node.op == "Reshape":
                shape = node.output.shape or ()
                yield from () if any(map(counts_rows, shape[:1])) else shape[:2]
            else:
                yield from (other.shape[axis] for other in others if other.shape and other.rank == x.rank)


def _set_rows(graph: Graph, rows: int) -> None:
    for value in graph.inputs:
        value.shape = (rows, *(value.shape or ())[1:])
    declared = [(value, value.shape) for value in graph.outputs]
    for node in graph.nodes:
        infer(node, graph.budget)
    for value, shape in declared:
        value.shape = shape if value.shape is None else value.shape


def _with_rows(graph: Graph, rows: int) -> Graph | None:
    """A copy for so many rows, if its shapes then fit."""
    fixed = graph.copy()
    try:
        _set_rows(fixed, rows)
    except ModelError:
        return None
    return fixed


def _gives_rows(graph: Graph, rows: int) -> bool:
    firsts = [value.shape[0] for value in graph.outputs if value.shape]
    return rows in firsts or any(isinstance(size, Dim) for size in firsts) or not firsts
