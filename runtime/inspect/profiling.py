"""Time each node and count its arithmetic, through the engine's callbacks."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import RunError
from ..execute import Callback, Executor
from ..ir import Dim, Value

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
        step, types = steps[name], engine.model.types
        if (operator := step.kernel.operator) and not step.kernel.aliases_input:
            values = [_type_of(x, types[slot]) for x, slot in zip(given, step.inputs, strict=True)]
            y = _type_of(outputs[0], Value())
            counted: Any = operator.traits.count_operations(y, values, step.kernel.keywords)
            operations[name] += int(counted)

    _watch(engine, inputs, None, add)
    return operations


def _watch(engine: Executor, inputs: Mapping[str, Any], before: Callback | None, after: Callback) -> None:
    callbacks = engine.before_node, engine.after_node
    engine.before_node, engine.after_node = before, after
    try:
        engine.run(inputs)
    finally:
        engine.before_node, engine.after_node = callbacks


def _type_of(data: Any, declared: Value) -> Value:
    """A constant that a kernel has packed comes as None."""
    return Value.of(data) if isinstance(data, np.ndarray) else Value(shape=getattr(data, "shape", declared.shape))


def make_up_inputs(inputs: Sequence[Value], sizes: Sequence[int]) -> dict[str, np.ndarray]:
    """Random values. The axes that an input leaves open get `sizes` in turn, and any further ones the last."""
    rng, chosen, arrays = np.random.default_rng(0), dict[Dim, int](), {}
    for value in inputs:
        if value.dtype is None or value.shape is None:
            raise RunError(f"Cannot make up values for input {value}, which is no tensor of a known rank.")
        for at, size in enumerate(size for size in value.shape if isinstance(size, Dim)):
            chosen.setdefault(size, sizes[min(at, len(sizes) - 1)])
        shape = [chosen[size] if isinstance(size, Dim) else size for size in value.shape]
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
