"""Time each node and count its arithmetic, through the engine's callbacks."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import RunError
from ..execute.executor import Callback, Executor
from ..execute.program import Step
from ..ir.dims import Dim
from ..ir.graph import Value
from ..operators.define import shape_of
from ..operators.networks.fused import with_operands

MOST_MADE_UP = 1 << 28


def profile(engine: Executor, inputs: Mapping[str, Any], runs: int = 3) -> dict[str, float]:
    """Each node's mean seconds in a run, after one run to warm up."""
    seconds: defaultdict[str, float] = defaultdict(float)

    def add(name: str, sign: int) -> None:
        seconds[name] += sign * time.perf_counter() / runs

    engine.run(inputs)
    for _ in range(runs):
        _watch(engine, inputs, lambda name, *_: add(name, -1), lambda name, *_: add(name, +1))
    return dict(seconds)


def count_operations(engine: Executor, inputs: Mapping[str, Any]) -> Counter[str]:
    """For each node in a run: two for each term of a product, else one for each value.

    A convolution counts as it is defined, however it is computed. The delegate's nodes and views are not counted.
    """
    operations, steps = Counter[str](), {step.name: step for step in engine.model.steps}

    def add(name: str, given: list[Any], outputs: list[Any]) -> None:
        step = steps[name]
        if step.kernel.operator and not step.kernel.aliases_input:
            operations[name] += _operations(step, given, outputs, engine.model.types)

    _watch(engine, inputs, None, add)
    return operations


def _watch(engine: Executor, inputs: Mapping[str, Any], before: Callback | None, after: Callback) -> None:
    callbacks = engine.before_node, engine.after_node
    engine.before_node, engine.after_node = before, after
    try:
        engine.run(inputs)
    finally:
        engine.before_node, engine.after_node = callbacks


def _operations(step: Step, inputs: list[Any], outputs: list[Any], types: list[Value]) -> int:
    """Constants that a kernel has packed are missing from `inputs`, so their shapes come from `types`."""
    given, y = step.kernel.keywords, getattr(outputs[0], "shape", ())
    shapes: list[Any] = [
        getattr(x, "shape", types[slot].shape or ()) for x, slot in zip(inputs, step.inputs, strict=True)
    ]
    match step.op:
        case "Dense" | "WindowConv" if any(shapes[1:2]):
            weights = [weight for _, weight, _, _ in with_operands(given["layers"], shapes[1:]) if weight]
            return 2 * math.prod(y[:-1]) * sum(map(math.prod, weights))
        case "MatMul":
            return 2 * math.prod(y) * shapes[0][-1]
        case "FusedAttention":
            heads = given["heads"]
            queries, keys = (_lengths(x, starts) for x, starts in zip(shapes[:2], inputs[3:5], strict=True))
            return 2 * heads.count * (heads.depth + heads.value_depth) * int(queries @ keys)
    read = [] if step.op.startswith("Gather") else [shape for shape in shapes[:1] if inputs[0] is not None]
    return max(map(math.prod, [y, *read]))


def _lengths(shape: tuple[int, ...], starts: np.ndarray | None) -> np.ndarray:
    return np.full(shape[0], shape[1]) if starts is None else np.diff(starts)


def make_up_inputs(inputs: Sequence[Value], sizes: Sequence[int]) -> dict[str, np.ndarray]:
    """Random values. The axes that an input leaves open get `sizes` in turn, and any further ones the last."""
    rng, chosen, arrays = np.random.default_rng(0), dict[Dim, int](), {}
    for value in inputs:
        if value.dtype is None or value.shape is None:
            raise RunError(f"Cannot make up values for input {value}, which is no tensor of a known rank.")
        for at, size in enumerate(size for size in shape_of(value) if isinstance(size, Dim)):
            chosen.setdefault(size, sizes[min(at, len(sizes) - 1)])
        shape = [chosen[size] if isinstance(size, Dim) else size for size in shape_of(value)]
        if math.prod(shape) > MOST_MADE_UP:
            raise RunError(f"Input {value} would have over {MOST_MADE_UP:,} values, which is the limit.")
        if value.dtype.kind == "f":
            data = rng.standard_normal(shape, np.float32)
        elif "mask" in value.name.lower():
            data = np.ones(shape, np.int8)
        else:  # bytes are pixels; wider integers may be indices, of which any table has two
            data = rng.integers(256 if value.dtype.itemsize == 1 and value.dtype != bool else 2, size=shape)
        arrays[value.name] = np.asarray(data.astype(str) if value.dtype == object else data).astype(value.dtype)
    return arrays
