"""From a graph to a prepared model: make it canonical, partition it, and let each back end lower its part."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Literal

import numpy as np

from ..backends import Request, backends
from ..debug import raises_crashes
from ..errors import ModelError
from ..execute import PRECISIONS, PreparedModel, Target, Threads, scores
from ..execute.kernel import is_built_in
from ..ir import Graph
from ..operators import is_namesake
from .canonical import make_canonical
from .partition import lower_region, partition
from .rewrites.casts import cast_nan_to_lowest
from .rewrites.halves import widen_halves
from .steps import lay_out


def prepare(
    graph: Graph,
    target: Target | None = None,
    *,
    keep: Sequence[str] = (),
    delegate: bool = True,
    device: Literal["cpu", "cuda"] = "cpu",
    optimize: bool = True,
    precisions: Sequence[str] = ("float32",),
    keep_nodes: bool = False,
) -> PreparedModel:
    """Leaves `graph` as it is.

    keep: tensors to make readable after a run, besides the outputs.
    delegate: whether ONNX Runtime may run what we have no fast kernel for.
    optimize: if false, nothing is rewritten or tuned: ONNX Runtime gets all that it can run, and NumPy the rest.
    precisions: what to prepare products in. The model runs in the first; `PreparedModel.at` chooses among them.
    keep_nodes: let each step keep its node, with the constants that its kernel has packed, for `verify`.
    """
    if unknown := set(precisions) - set(PRECISIONS):
        raise ModelError(f"A precision is one of {', '.join(PRECISIONS)}, not {min(unknown)!r}.")
    if device != "cpu" and not delegate:
        raise ModelError(f"device={device!r} runs through ONNX Runtime, which delegate=False forbids.")
    keep = [keep] if isinstance(keep, str) else keep
    if unknown := [name for name in keep if name not in graph.values]:
        raise ModelError(f"The model has no tensor {unknown[0]!r} to keep.")
    target, requested = target or Target.host(), [*graph.outputs, *map(graph.value, keep)]

    def attempt(optimize: bool) -> PreparedModel:
        request, compiled = Request(target, device, delegate, optimize), Graph(graph.inputs, requested).copy()
        with np.errstate(all="ignore"):
            compiled, declined = _compile(compiled, request)
            model = lay_out(compiled, target, precisions, [value.name for value in requested], optimize)
        for step, node in zip(model.steps, compiled.nodes, strict=True) if keep_nodes else ():
            step.node = node
        return replace(model, outputs={y.name: model.kept[y.name] for y in graph.outputs}, declined=declined)

    try:
        return attempt(optimize)
    except (ModelError, MemoryError):
        raise
    except Exception as error:  # rewrites take valid graphs for granted, so it is our bug only if the graph is one
        reason, plain = f"{type(error).__name__}: {error}", None
        if delegate and optimize:
            with suppress(Exception):
                model = attempt(False)
                for step in model.steps:
                    copy(step.kernel).init(Threads(1))
                plain = model
        if plain and raises_crashes():
            raise
        if plain:
            return replace(plain, crashes=[reason])
        raise ModelError(f"The model is not valid, or cannot be prepared. {reason}") from error


def _compile(graph: Graph, request: Request) -> tuple[Graph, list[str]]:
    """Also gives the rewrites that nearly applied, and why they did not."""
    serving = [backend for kind in backends() if (backend := kind(graph, request)).serves]
    for node in graph.nodes if request.optimize else ():
        best = next(iter(scores(node, request.target)), None)
        node.pinned = is_namesake(node) or (best is not None and not is_built_in(best))
    if request.device == "cpu":
        widen_halves(graph)  # on the plain path too, or an activation past 65,504 would overflow only there
    declined = make_canonical(graph, serving) if request.rewrites else []
    if not request.target.triple.startswith("x86"):
        cast_nan_to_lowest(graph)  # on the plain path too, so that the proof agrees
    for backend, region in partition(graph, serving):
        lower_region(graph, region, backend)
    for backend in serving:
        graph = backend.lower(graph) if backend.in_arena else graph
    return graph, [*declined, *(reason for backend in serving for reason in backend.declined)]
