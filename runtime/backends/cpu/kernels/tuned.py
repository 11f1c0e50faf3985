"""What the tuned kernels share: writing a function for a node, and calling it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....execute import ALIGNMENT, TUNED, Call, Kernel, Target, round_up
from ....ir import Node, Value
from ....operators import shape_of
from ..jit import Expr, Function, Index, Pointer

BRIEF_SECONDS = 150e-6
"""A call that took less runs on one thread next time, and stays there until it takes twice as long."""


@dataclass(frozen=True, eq=False)
class Compact(Pointer):
    """Points to float16 weights, or to bytes that stand for their distance from a zero point. They load as float32."""

    zero_point: int = 0

    def view(self, dtype: Any) -> Pointer:
        return Pointer(self.f, np.dtype(dtype), self.name)

    def load(self, at: Index, mask: Expr | None = None, fill: float = 0, *, lanes: int | None = None) -> Expr:
        if self.dtype != np.float16:
            return self.view(self.dtype).load(at, mask, lanes=lanes).to(np.float32) - float(self.zero_point)
        bits = self.view(np.uint16).load(at, mask, np.float16(fill).view(np.uint16).item(), lanes=lanes)
        return bits.view(np.float16).to(np.float32)


def as_floats(pointer: Pointer, zero_point: int | None = None) -> Pointer:
    """The pointer itself, unless it is to float16 or is given a zero point."""
    if pointer.dtype != np.float16 and zero_point is None:
        return pointer
    return Compact(pointer.f, pointer.dtype, pointer.name, zero_point or 0)


def filled(f: Function, like: Pointer, count: int, value: float) -> Pointer:
    """Constant memory that reads as `value` through a pointer of this kind."""
    return f.constant(np.full(count, value + getattr(like, "zero_point", 0), like.dtype))


class NodeFunction(Function):
    """A function that takes a node's variable inputs, then its outputs, then any sizes."""

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(target)
        self.precision = node.precision
        self.variable_inputs = [at for at, x in enumerate(node.inputs) if x.varies]
        self._pointers = {node.inputs[at]: self.array(node.inputs[at].dtype) for at in self.variable_inputs}
        self.outputs = [self.array(value.dtype, written=True) for value in node.outputs]

    def input(self, value: Value, zero_point: int | None = None) -> Pointer:
        if value.constant is not None and value not in self._pointers:
            self._pointers[value] = self.constant(value.constant)
        return as_floats(self._pointers[value], zero_point)


class TunedKernel(Kernel):
    """A kernel that is one generated function.

    Machine code checks nothing: `infer` or `sizes` must refuse any shapes, and `run` any indices, that would take it
    out of bounds.
    """

    embeds_constants = True

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        f = NodeFunction(node, target)
        self.emit(f, node)
        self.code, self.variable_inputs = f.compile(), f.variable_inputs

    def emit(self, f: NodeFunction, node: Node) -> None:
        raise NotImplementedError

    def sizes(self, call: Call, *shapes: Any, **_: Any) -> Sequence[Any]:
        """Given the inputs' shapes, the arguments that `emit` declared. It reserves any workspace too."""
        raise NotImplementedError

    def reshape(self, call: Call) -> None:
        call.state = self.sizes(call, *[kind.shape for kind in call.input_types])

    def run(self, call: Call) -> None:
        self.launch(call, *call.state)

    def launch(self, call: Call, *arguments: Any) -> None:
        started = time.perf_counter()
        self.code(self._operands(call, arguments), call.workspace.buffer, call.threads, alone=call.is_brief)
        call.is_brief = time.perf_counter() - started < BRIEF_SECONDS * (1 + call.is_brief)

    def repeat(self, call: Call) -> Callable[[], None] | None:
        if type(self).run is not TunedKernel.run or (call.threads.count > 1 and self.code.shares_tasks):
            return None
        return self.code.bound(self._operands(call, call.state), call.workspace.buffer)

    def _operands(self, call: Call, arguments: Sequence[Any]) -> list[Any]:
        return [*map(call.inputs.__getitem__, self.variable_inputs), *call.outputs, *arguments]


def reserve(call: Call, floats_per_thread: int) -> None:
    call.workspace_bytes = round_up(4 * floats_per_thread, ALIGNMENT) * call.threads.count


def checked_starts(given: np.ndarray | None, rows: int, longest: int, x: Value) -> np.ndarray:
    if given is None:
        return np.arange(rows + 1) * longest
    lengths = np.diff(given)
    if given[0] != 0 or given[-1] != shape_of(x)[0] or not ((lengths >= 0) & (lengths <= longest)).all():
        raise ValueError("the starts of its rows do not fit its inputs")
    return given
