"""Whether a graph mixes rows, by experiment, where its shapes cannot tell."""

import numpy as np

from ..analysis.rows import why_rows_mix
from ..compile.prepare import prepare
from ..errors import ModelError, RunError
from ..execute import Executor
from ..ir import Graph, Value


def mixes_rows(graph: Graph) -> str | None:
    """Why a row's result depends on the other rows of its batch, or None if it does not."""
    return why_rows_mix(graph, _try_neighbours)


def _try_neighbours(graph: Graph) -> str | None:
    """Score one row first among small neighbours, then last among large ones and in a batch of another size."""
    try:
        engine = Executor(prepare(graph, optimize=False))
    except ModelError as error:
        return f"it could not be tried on made-up rows: {error}"
    fixed = next((x.shape[0] for x in graph.inputs if x.shape and isinstance(x.shape[0], int)), None)
    failed = None
    for size in (8, 64, 512):  # for axes of no fixed size: a model may need more than the least
        try:
            return _compare(engine, fixed or 2, fixed or 3, size)
        except RunError as error:
            failed = error
    return f"it could not be tried on made-up rows: {failed}"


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
            same = np.allclose(
                mine, again, rtol=0, atol=1e-4 * np.abs(np.nan_to_num(mine)).max(initial=0), equal_nan=True
            )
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
