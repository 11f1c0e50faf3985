"""Plan a stretch of a program for given input shapes: each kernel's call, and each tensor's place in the arena.

A stretch ends at a step whose output shapes depend on values, such as NonZero or the delegate. The next one is planned
for the shapes that came out, around the tensors that are still alive.

The costly parts serve a range of shapes: an outline for as long as its answers hold, and a layout of the arena for as
long as each tensor fits its block.
"""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..ir import Value, evaluate
from ..operators import shape_of
from .kernel import Call
from .memory import Block, Workspace, place
from .outline import Binding, Outline, Outliner, Program, Series, Typed
from .program import PreparedModel
from .threads import Threads

OUTLINES_CACHED = 16
"""For each stretch."""
ROOM_TO_GROW, MOST_ROOM = 1 / 8, 1 / 4
"""Once a layout is outgrown, each block gets the first, unless the arena would then be larger by the second."""


@dataclass(eq=False)
class Layout:
    blocks: dict[int, Block] = field(default_factory=dict)
    """By the slot that owns the memory."""
    arena_bytes: int = 0
    following: WeakKeyDictionary[Outline, "Layout"] = field(default_factory=WeakKeyDictionary)
    """The latest for each outline of the next stretch."""

    def follow(self, outline: Outline, needs: Mapping[int, int], arena_bytes: int) -> "Layout":
        """The next stretch's layout. One that is larger than the arena was never given its memory, and is no guide."""
        last = self.following.get(outline)
        last = last if last and last.arena_bytes <= arena_bytes else None
        if last and all(need <= last.blocks[slot].size_bytes for slot, need in needs.items()):
            return last
        layout = self._placed(outline, needs)
        if last:
            grown = {slot: max(int(n * (1 + ROOM_TO_GROW)), last.blocks[slot].size_bytes) for slot, n in needs.items()}
            roomy = self._placed(outline, grown)
            layout = roomy if roomy.arena_bytes <= max(arena_bytes, layout.arena_bytes * (1 + MOST_ROOM)) else layout
        self.following[outline] = layout
        return layout

    def _placed(self, outline: Outline, sizes: Mapping[int, int]) -> "Layout":
        new = {slot: Block(size, *outline.lives[slot]) for slot, size in sizes.items()}
        alive = {
            slot: Block(block.size_bytes, *outline.lives[slot], block.offset)
            for slot, block in self.blocks.items()
            if slot in outline.lives
        }
        return Layout(alive | new, place(new.values(), list(alive.values())))


@dataclass(eq=False)
class Plan:
    outline: Outline
    binding: Binding
    layout: Layout
    series: list[Series]
    """Of steps, each with its Call."""
    views: dict[int, Any]
    """The tensors in the arena, and those that were computed when planning."""
    runs: int = 0
    """Since its memory last moved."""
    replay: Any = None

    def attach(self, arena: np.ndarray) -> None:
        self.runs, self.replay, self.views = 0, None, {slot: self.views[slot] for slot in self.outline.ahead}
        for _, call in (each for series in self.series for each in series.steps):
            call.again = None
        for slot in self.outline.in_arena:
            kind = self.binding[self.outline.types[slot]]
            self.views[slot] = np.ndarray(shape_of(kind), kind.dtype, arena, self.layout.blocks[slot].offset)
        self.views |= {heir: self.views[slot] for heir, slot in self.outline.heirs.items()}

    def settle(self, constants: list[Any]) -> None:
        """A step whose tensors are the same arrays in every run needs no pre-processing or post-processing."""
        for series in self.series:
            for step, call in series.steps:
                outputs = [] if step.kernel.aliases_input else step.outputs
                moving = {*filter(self.outline.types.__contains__, step.inputs), *outputs} - self.views.keys()
                if moving or call.is_empty or not call.output_types or series.whole & {*step.inputs, *step.outputs}:
                    continue
                if step.kernel.owns_workspace:  # another plan may move it
                    continue
                call.inputs = [self.views.get(slot, constants[slot]) for slot in step.inputs]
                call.outputs = [self.views.get(slot) for slot in step.outputs]
                if again := step.kernel.repeat(call):
                    call.again = again
                    self.views.update(zip(step.outputs, call.outputs, strict=True))
                call.inputs = call.outputs = []


class Planner:
    def __init__(self, model: PreparedModel, threads: Threads) -> None:
        self.program, self.scratch, self._threads = Program(model, threads.count), Workspace(), threads
        self.workspaces = [Workspace(None if step.kernel.owns_workspace else self.scratch) for step in model.steps]
        self._start = Plan(Outline(), Binding({kind: kind for kind in self.program.types}, {}), Layout(), [], {})
        self._outlines: dict[int, deque[Outline]] = defaultdict(lambda: deque(maxlen=OUTLINES_CACHED))

    def plan(self, before: Plan | None, arrived: Mapping[int, Any], arena_bytes: int = 0) -> Plan:
        """`arrived` holds the graph's inputs, or the outputs of the step that ended the stretch `before`."""
        before = before or self._start
        # Sequences and maps have no type that a plan could use.
        kinds = {slot: Value(x.dtype, x.shape) if hasattr(x, "dtype") else Value() for slot, x in arrived.items()}
        outline, binding = self._outline(before, kinds)
        series = [
            Series(
                [(each.step, self._resized(each, binding)) for each in steps], evaluate(images, binding.symbols), whole
            )
            for steps, images, whole in outline.series
        ]
        needs = {slot: size_bytes(binding[outline.types[slot]]) for slot in outline.in_arena}
        views = {slot: binding[outline.types[slot]].constant for slot in outline.ahead}
        return Plan(outline, binding, before.layout.follow(outline, needs, arena_bytes), series, views)

    def _resized(self, typed: Typed, binding: Binding) -> Call:
        at, step, inputs, outputs = typed
        call = Call([binding[x] for x in inputs], [binding[y] for y in outputs], self.workspaces[at], self._threads)
        try:
            step.kernel.reshape(call)
            call.workspace.reserve(call.workspace_bytes, f"kernel {type(step.kernel).__name__}")
        except Exception as error:
            raise step.failure(call.input_types, error) from error
        return call

    def _outline(self, before: Plan, arrived: dict[int, Value]) -> tuple[Outline, Binding]:
        cached = self._outlines[before.outline.stop]
        for outline in cached:
            if outline.before is before.outline and (binding := outline.bind(before.binding, arrived)) is not None:
                cached.remove(outline)
                break
        else:
            made = Outliner(self.program, before.outline, before.binding, arrived)
            outline, binding = made.outline, made.binding
        cached.appendleft(outline)
        return outline, binding


def size_bytes(kind: Value) -> int:
    assert kind.dtype is not None
    return math.prod(shape_of(kind)) * kind.dtype.itemsize
