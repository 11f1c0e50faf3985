"""What a graph does with a batch, by experiment: whether it mixes rows, and whether it was traced for one size."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..analysis.rows import why_rows_mix
from ..editing import infer
from ..errors import ModelError, RunError
from ..execute import Executor
from ..ir import Dim, Graph, Node, Size, Value
from ..ir.dims import is_multiple
from ..operators import traits_of

MOST_ROWS = 1024


def mixes_rows(graph: Graph) -> str | None:
    """Why a row's result depends on the other rows of its batch, or None if it does not."""
    return why_rows_mix(graph, _try_neighbours)


def _try_neighbours(graph: Graph) -> str | None:
    """Score one row first among small neighbours, then last among large ones and in a batch of another size."""
    from ..compile.prepare import prepare

    fixed = next((x.shape[0] for x in graph.inputs if x.shape and isinstance(x.shape[0], int)), None)
    try:
        engine = Executor(prepare(graph, optimize=False))
        for size in (8, 64):  # for axes of no fixed size: a model may need more than the least
            with suppress(RunError):
                return _compare(engine, fixed or 2, fixed or 3, size)
        return _compare(engine, fixed or 2, fixed or 3, 512)
    except (ModelError, RunError) as error:
        return f"it could not be tried on made-up rows: {error}"


def _compare(engine: Executor, few: int, many: int, size: int) -> str | None:
    rng, first, last = np.random.default_rng(0), {}, {}
    for x in engine.inputs:
        shape = [each if isinstance(each, int) else size for each in (x.shape or ())[1:]]
        small, large = (_made_up(rng, x, (rows, *shape), scale) for rows, scale in ((few, 1), (many, 30)))
        large[-1] = small[0]
        first[x.name], last[x.name] = (small, large) if x.shape != () else (small[0], small[0])
    for (name, a), b in zip(engine.run(first).items(), engine.run(last).values(), strict=True):
        if len(np.shape(a)) == 0 or len(a) % few or len(a) // few * many != len(b):
            return f"output {name!r} does not have the same number of results for each row"
        mine, again = a[: len(a) // few], b[len(b) - len(a) // few :]
        if getattr(mine, "dtype", np.dtype(object)).kind == "f" and mine.shape == again.shape:
            largest = np.abs(np.nan_to_num(mine)).max(initial=0)
            same = np.allclose(mine, again, rtol=0, atol=1e-4 * largest, equal_nan=True)
        else:
            same = np.array_equal(mine, again)
        if not same:
            return f"output {name!r} changed with a row's neighbours"
    return None


def _made_up(rng: np.random.Generator, like: Value, shape: tuple[int, ...], scale: float) -> np.ndarray:
    if like.dtype is not None and like.dtype.kind == "f":
        return (scale * rng.standard_normal(shape)).astype(like.dtype)
    bits = rng.random(shape) < (0.8 if scale == 1 else 0.4)  # 0 and 1 are valid as ids, masks and pixels
    return bits.astype(str).astype(object) if like.dtype == object else bits.astype(like.dtype)


def fix_traced_batch(graph: Graph) -> int | None:
    """If the inputs' first axis is open but the constants hold the batch size that was traced, fix it at that size.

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
