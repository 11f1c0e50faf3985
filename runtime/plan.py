"""Plan a stretch of a program for given input shapes: every tensor's shape, and its place in the arena.

A stretch ends at a step whose output shapes depend on values, such as NonZero or the delegate. The next one is planned
for the shapes that came out, around the tensors that are still alive.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .dims import Dim, UnknownError, show
from .errors import RunError
from .graph import ABSENT, Value
from .kernel import Call
from .kernels.reference import Reference
from .memory import Block, place
from .program import NO_SLOT, PreparedModel, Step

Resize = Callable[[int, list[Value], list[Value]], Call]

STATIC_ELEMENTS = 256
"""A tensor this small that follows from shapes alone is computed when planning, and not in each run."""


@dataclass(eq=False)
class Plan:
    stop: int
    """The step at which the next stretch starts."""
    types: dict[int, Value]
    """By slot, for this stretch and those before it."""
    blocks: dict[int, Block]
    """By the slot that owns the memory."""
    calls: list[tuple[Step, Call]] = field(default_factory=list)
    in_arena: list[int] = field(default_factory=list)
    static: dict[int, np.ndarray] = field(default_factory=dict)
    arena_bytes: int = 0
    views: dict[int, np.ndarray] = field(default_factory=dict)

    def attach(self, arena: np.ndarray) -> None:
        for slot in self.in_arena:
            block, kind = self.blocks[slot], self.types[slot]
            self.views[slot] = np.ndarray(kind.shape, kind.dtype, arena, block.offset)  # type: ignore[arg-type]


class Planner:
    def __init__(self, model: PreparedModel, steps: list[Step]) -> None:
        self.model, self.steps = model, steps
        self.owners = list(range(len(model.types)))
        """For each slot, the slot whose memory it is a view of."""
        self.last_use: dict[int, int] = {}
        for at, step in enumerate(steps):
            if step.kernel.aliases_input:
                self.owners[step.outputs[0]] = self.owners[step.inputs[0]]
            self.last_use |= {self.owners[slot]: at for slot in step.last_reads}
        self.kept_owners = {self.owners[slot] for slot in model.kept.values()}

    def plan(self, before: Plan | None, arrived: dict[int, Any], resize: Resize) -> Plan:
        """`arrived` holds the graph's inputs, or the outputs of the step that ended the stretch `before`."""
        start = before.stop if before else 0
        alive = {slot: block for slot, block in before.blocks.items() if block.last >= start} if before else {}
        types = (before.types if before else {}) | {slot: type_of_data(data) for slot, data in arrived.items()}
        plan = Plan(start, types, dict(alive))
        goes_on = True
        while goes_on and plan.stop < len(self.steps):
            step = self.steps[plan.stop]
            inputs = [ABSENT if slot == NO_SLOT else types.get(slot) or self.model.types[slot] for slot in step.inputs]
            try:
                goes_on = self._add(plan, step, inputs, resize)
            except Exception as error:
                raise failure(step, inputs, error) from error
            plan.stop += 1
        plan.arena_bytes = place((plan.blocks[slot] for slot in plan.in_arena), list(alive.values()))
        return plan

    def _add(self, plan: Plan, step: Step, inputs: list[Value], resize: Resize) -> bool:
        outputs = _infer(step, inputs)
        plan.types |= dict(zip(step.outputs, outputs, strict=False))
        if outputs and (arrays := _evaluate(step, inputs, outputs)):
            for slot, array in zip(step.outputs, arrays, strict=True):
                array.flags.writeable = False
                plan.static[slot], plan.types[slot] = array, Value.of(array)
            return True
        plan.calls.append((step, resize(plan.stop, inputs, outputs)))
        for slot, output in zip(step.outputs, outputs, strict=False):
            if self.owners[slot] == slot and slot not in self.kept_owners:
                plan.blocks[slot] = Block(size_bytes(output), plan.stop, self.last_use[slot])
                plan.in_arena.append(slot)
        return bool(outputs)


def _infer(step: Step, inputs: list[Value]) -> list[Value]:
    """The outputs' types, or nothing if the step has to make its own outputs, as it must for strings."""
    try:
        outputs = step.kernel.infer(inputs)[: len(step.outputs)]
    except UnknownError:
        return []
    for output in outputs:
        if output.dtype is None or output.shape is None or any(isinstance(size, Dim) for size in output.shape):
            return []
        if min(output.shape, default=0) < 0:  # type: ignore[operator]
            raise ValueError(f"its output would have the shape {show(output.shape)}")
    return [] if any(output.dtype == object for output in outputs) else outputs


def _evaluate(step: Step, inputs: list[Value], outputs: list[Value]) -> list[np.ndarray] | None:
    if outputs[0].constant is not None:
        return [outputs[0].constant]
    if not isinstance(step.kernel, Reference) or any(x.constant is None for x in inputs if x is not ABSENT):
        return None
    if any(math.prod(output.shape) > STATIC_ELEMENTS for output in outputs):  # type: ignore[arg-type]
        return None
    arrays = step.kernel.compute([value.constant for value in inputs])
    return [np.array(array, output.dtype, order="C") for array, output in zip(arrays, outputs, strict=False)]


def size_bytes(kind: Value) -> int:
    assert kind.dtype is not None
    return math.prod(kind.shape) * kind.dtype.itemsize  # type: ignore[arg-type]


def type_of_data(data: Any) -> Value:
    """Sequences and maps have no type that a plan could use."""
    return Value(data.dtype, data.shape) if hasattr(data, "dtype") else Value()


def failure(step: Step, inputs: list[Value], error: Exception) -> RunError:
    shapes = ", ".join(show(value.shape) for value in inputs if value is not ABSENT)
    return RunError(f"In {step}, with inputs of shape {shapes}: {error or type(error).__name__}")
