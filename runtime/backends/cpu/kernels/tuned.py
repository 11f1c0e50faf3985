"""What the tuned kernels share: writing a function for a node, and calling it."""

from collections.abc import Sequence
from typing import Any

from ....execute import ALIGNMENT, TUNED, Call, Kernel, Target, round_up
from ....ir import ABSENT, Node, Value
from ..jit import Function, Pointer
from .compact import as_floats


class NodeFunction(Function):
    """A function that takes a node's variable inputs, then its outputs, then any sizes."""

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(target)
        self.variable_inputs = [at for at, x in enumerate(node.inputs) if x.constant is None and x is not ABSENT]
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
        """Given the inputs' shapes, the arguments that `emit` declared."""
        raise NotImplementedError

    def workspace_floats(self, *sizes: Any, **_: Any) -> int:
        """What one thread needs."""
        return 0

    def reshape(self, call: Call) -> None:
        call.state = self.sizes(call, *[kind.shape for kind in call.input_types])
        call.workspace_bytes = round_up(4 * self.workspace_floats(*call.state), ALIGNMENT) * call.threads.count

    def run(self, call: Call) -> None:
        self.launch(call, *call.state)

    def launch(self, call: Call, *arguments: Any) -> None:
        operands = [*(call.inputs[at] for at in self.variable_inputs), *call.outputs, *arguments]
        self.code(operands, call.workspace.buffer, call.threads)
