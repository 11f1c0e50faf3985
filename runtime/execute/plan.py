"""Plan a stretch of a program for given input shapes: every tensor's shape, and its place in the arena.

A stretch ends at a step whose output shapes depend on values, such as NonZero or the delegate. The next one is planned
for the shapes that came out, around the tensors that are still alive.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import RunError
from ..ir.dims import Dim, UnknownError, show
from ..ir.graph import ABSENT, Value
from ..operators.define import shape_of
from .kernel import Call
from .memory import Block, place
from .program import NO_SLOT, PreparedModel, Step

Resize = Callable[[int, list[Value], list[Value]], Call]

STATIC_ELEMENTS = 256
"""A tensor this small that follows from shapes alone is computed when planning, and not in each run."""


MANY_PIXELS = 768
"""A batch of feature maps this large overflows the cache, and one alone has enough rows to be worth its weights."""


class Planned(NamedTuple):
    at: int
    step: Step
    call: Call


@dataclass
class ByImage:
    """Steps that run for one image after another, so that the tensors between them stay in cache."""

    images: int
    calls: list[Planned]
    whole: set[int]
    """The slots that hold the whole batch. The others hold one image."""


@dataclass(eq=False)
class Plan:
    stop: int
    """The step at which the next stretch starts."""
    types: dict[int, Value]
    """By slot, for this stretch and those before it."""
    blocks: dict[int, Block]
    """By the slot that owns the memory."""
    calls: list[Planned | ByImage] = field(default_factory=list)
    unknown: list[int] = field(default_factory=list)
    """The outputs of its last step, if their shapes come from running it."""
    in_arena: list[int] = field(default_factory=list)
    arena_bytes: int = 0
    views: dict[int, np.ndarray] = field(default_factory=dict)
    """The tensors in the arena, and those that were computed when planning."""

    def attach(self, arena: np.ndarray) -> None:
        for slot in self.in_arena:
            block, kind = self.blocks[slot], self.types[slot]
            self.views[slot] = np.ndarray(shape_of(kind), kind.dtype, arena, block.offset)


class Planner:
    def __init__(self, model: PreparedModel, steps: list[Step], threads: int = 1) -> None:
        self.model, self.steps, self.threads = model, steps, threads
        self.owners = list(range(len(model.types)))
        """For each slot, the slot whose memory it is a view of."""
        self.last_use: dict[int, int] = {}
        for at, step in enumerate(steps):
            if step.kernel.aliases_input:
                self.owners[step.outputs[0]] = self.owners[step.inputs[0]]
            self.last_use |= {self.owners[slot]: at for slot in step.last_reads}
        self.varying = {*model.inputs.values(), *(slot for step in steps for slot in step.outputs)}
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
            inputs = self._types_of(step.inputs, types)
            try:
                goes_on = self._add(plan, step, inputs, resize)
            except Exception as error:
                raise failure(step, inputs, error) from error
            plan.stop += 1
        planned = [each for each in plan.calls if isinstance(each, Planned)]
        plan.calls = [
            each
            for images, run in itertools.groupby(planned, self._images_in)
            for each in self._by_image(plan, images, list(run), resize)
        ]
        plan.arena_bytes = place((plan.blocks[slot] for slot in plan.in_arena), list(alive.values()))
        return plan

    def _types_of(self, slots: list[int], known: dict[int, Value]) -> list[Value]:
        return [ABSENT if slot == NO_SLOT else known.get(slot) or self.model.types[slot] for slot in slots]

    def _add(self, plan: Plan, step: Step, inputs: list[Value], resize: Resize) -> bool:
        outputs = _infer(step, inputs)
        plan.types |= dict(zip(step.outputs, outputs, strict=False))
        if outputs and (arrays := _evaluate(step, inputs, outputs)):
            for slot, array in zip(step.outputs, arrays, strict=True):
                array.flags.writeable = False
                plan.views[slot], plan.types[slot] = array, Value.of(array)
            return True
        plan.calls.append(Planned(plan.stop, step, resize(plan.stop, inputs, outputs)))
        for slot, output in zip(step.outputs, outputs, strict=False):
            if self.owners[slot] == slot and slot not in self.kept_owners:
                plan.blocks[slot] = Block(size_bytes(output), plan.stop, self.last_use[slot])
                plan.in_arena.append(slot)
        plan.unknown = [] if outputs else step.outputs
        return bool(outputs)

    def _images_in(self, planned: Planned) -> int:
        """The size of the batch, if the step treats each of its images alike and apart; else 0."""
        _, step, call = planned
        varying = [x for x, slot in zip(call.input_types, step.inputs, strict=True) if slot in self.varying]
        firsts = {shape_of(x)[0] if x.rank == 4 else 0 for x in (*varying, *call.output_types)}
        fits = call.output_types and len(firsts) == 1 and self.kept_owners.isdisjoint(step.outputs)
        return firsts.pop() if fits and step.kernel.keeps_images_apart(call) else 0

    def _by_image(self, plan: Plan, images: int, run: list[Planned], resize: Resize) -> list[Planned | ByImage]:
        pixels = [math.prod(shape_of(each.call.output_types[0])[1:3]) for each in run] if images > 1 else []
        large = [at for at, count in enumerate(pixels) if count >= MANY_PIXELS]
        if len(large) < 2 or self.threads > 1:  # one image is too little to share out
            return list(run)
        stop = large[-1] + 2  # with the step that reads the last large map
        run, rest = run[:stop], run[stop:]
        slots = {slot for _, step, _ in run for slot in (*step.inputs, *step.outputs) if slot in self.varying}
        inner = {slot for _, step, _ in run for slot in step.outputs if self.last_use[slot] <= run[-1].at}
        one = {
            slot: replace(plan.types[slot], shape=(1, *shape_of(plan.types[slot])[1:]), constant=None) for slot in slots
        }
        for slot in inner:
            plan.types[slot], plan.blocks[slot].size_bytes = one[slot], size_bytes(one[slot])
        for block in filter(None, (plan.blocks.get(self.owners[slot]) for slot in slots - inner)):
            block.first, block.last = min(block.first, run[0].at), max(block.last, run[-1].at)
        calls = [
            Planned(at, step, resize(at, self._types_of(step.inputs, one), self._types_of(step.outputs, one)))
            for at, step, _ in run
        ]
        return [ByImage(images, calls, slots - inner), *rest]


def _infer(step: Step, inputs: list[Value]) -> list[Value]:
    """The outputs' types, or nothing if the step has to make its own outputs, as it must for strings."""
    try:
        outputs = step.kernel.infer(inputs)[: len(step.outputs)]
    except UnknownError:
        return []
    for output in outputs:
        if output.dtype is None or output.shape is None or any(isinstance(size, Dim) for size in output.shape):
            return []
        if min(output.shape, default=0) < 0:
            raise ValueError(f"its output would have the shape {show(output.shape)}")
    return [] if any(output.dtype == object for output in outputs) else outputs


def _evaluate(step: Step, inputs: list[Value], outputs: list[Value]) -> list[np.ndarray] | None:
    if outputs[0].constant is not None:
        return [outputs[0].constant]
    operator = step.kernel.operator if step.kernel.runs_reference else None
    if operator is None or any(x.constant is None for x in inputs if x is not ABSENT):
        return None
    if any(math.prod(shape_of(output)) > STATIC_ELEMENTS for output in outputs):
        return None
    arrays = operator.run([value.constant for value in inputs], step.kernel.keywords)
    return [np.array(array, output.dtype, order="C") for array, output in zip(arrays, outputs, strict=False)]


def size_bytes(kind: Value) -> int:
    assert kind.dtype is not None
    return math.prod(shape_of(kind)) * kind.dtype.itemsize


def type_of_data(data: Any) -> Value:
    """Sequences and maps have no type that a plan could use."""
    return Value(data.dtype, data.shape) if hasattr(data, "dtype") else Value()


def failure(step: Step, inputs: list[Value], error: Exception) -> RunError:
    shapes = ", ".join(show(value.shape) for value in inputs if value is not ABSENT)
    return RunError(f"In {step}, with inputs of shape {shapes}: {str(error) or type(error).__name__}")
