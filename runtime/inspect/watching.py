"""Watch a run node by node, through the engine's callbacks: to time it, to count its arithmetic, or to verify it."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backends.reference import Reference
from ..errors import RunError
from ..execute import Callback, Executor, PreparedModel, Step
from ..ir import Dim, Value, show
from ..operators import operator_of

MOST_MADE_UP = 1 << 28
TOLERANCES = {np.dtype(np.float16): 1e-2, np.dtype(np.float32): 1e-3, np.dtype(np.float64): 1e-9}
"""Relative to a value's size plus its tensor's typical size. They find wrong kernels, not another order of sums."""
TIES = 0.01
"""In a node that rounds, this share of the values may fall on the other side of a tie."""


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
            counted: Any = operator.count_operations(y, values, step.kernel.keywords)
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


@dataclass
class Verdict:
    compared: set[str] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)
    """Nodes with no reference, such as the delegate's."""
    culprit: Step | None = None
    """The first node that differs."""
    difference: str = ""


def verify(model: PreparedModel, inputs: Mapping[str, Any]) -> Verdict:
    """Hold each node's outputs against its NumPy reference. The model must have been prepared with `keep_nodes`.

    Each reference gets what the kernel got, so an error is not blamed on the nodes after it.
    """
    verdict, steps, expected = Verdict(), {step.name: step for step in model.steps}, {}

    def compute(name: str, given: list[Any], _: list[Any]) -> None:
        node = steps[name].node
        assert node, "prepare the model with keep_nodes=True"
        if not operator_of(node) or any(x.quantization for x in node.inputs) or node.output.dtype is None:
            verdict.unchecked.add(name)
        elif not verdict.culprit:
            operands = [data if x.varies else x.constant for x, data in zip(node.inputs, given, strict=True)]
            expected[name] = Reference(node, model.target).compute(operands)

    def compare(name: str, _: list[Any], outputs: list[Any]) -> None:
        for found, wanted in zip(outputs, expected.pop(name, ()), strict=False):
            verdict.compared.add(name)
            if difference := _difference(np.asarray(found), wanted, TIES * ("Round" in steps[name].detail)):
                verdict.culprit, verdict.difference = steps[name], difference
                return

    with Executor(model) as engine:
        _watch(engine, inputs, compute, compare)
    return verdict


def _difference(found: np.ndarray, wanted: np.ndarray, share_allowed: float) -> str:
    if found.shape != wanted.shape:
        return f"it has the shape {show(found.shape)}, and the reference {show(wanted.shape)}"
    wanted = wanted.astype(found.dtype)
    if found.dtype in TOLERANCES:
        tolerance, sizes = TOLERANCES[found.dtype], np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
        typical = float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0
        differs = ~np.isclose(found, wanted, tolerance, tolerance * typical, equal_nan=True)
    else:
        differs = np.asarray(found != wanted)
    if differs.sum() <= share_allowed * differs.size:
        return ""
    first = np.unravel_index(differs.argmax(), differs.shape)
    return (
        f"{differs.sum():,} of {differs.size:,} values differ; "
        f"at {list(map(int, first))} it has {found[first]!s}, and the reference {wanted[first]!s}"
    )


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
