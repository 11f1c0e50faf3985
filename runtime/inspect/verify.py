"""Hold each node's outputs against its NumPy reference, through the engine's callbacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backends.reference import Reference
from ..execute import Executor, PreparedModel, Step
from ..ir import show
from ..operators import operator_of

TOLERANCES = {np.dtype(np.float16): 1e-2, np.dtype(np.float32): 1e-3, np.dtype(np.float64): 1e-9}
"""Relative to a value's size plus its tensor's typical size. They find wrong kernels, not another order of sums."""

TIES = 0.01
"""In a node that rounds, this share of the values may fall on the other side of a tie."""


@dataclass
class Verdict:
    compared: set[str] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)
    """Nodes with no reference, such as the delegate's."""
    culprit: Step | None = None
    """The first node that differs."""
    difference: str = ""


def verify(model: PreparedModel, inputs: Mapping[str, Any]) -> Verdict:
    """Each reference gets what the kernel got, so an error is not blamed on the nodes after it.

    The model must have been prepared with `keep_nodes`.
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
        engine.before_node, engine.after_node = compute, compare
        engine.run(inputs)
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
