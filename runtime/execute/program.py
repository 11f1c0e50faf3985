"""A prepared model: the small program that engines run, with its weights."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ..errors import RunError
from ..ir import ABSENT, Node, Value, show
from .kernel import Kernel
from .memory import Weight
from .target import Target

PRECISIONS = ("float32", "int16", "int8")
"""What products can be computed in, widest first."""

Transposer = Callable[..., None]
"""Takes `[source, out, matrices, rows, columns]`, a workspace and the threads."""


@dataclass
class Step:
    name: str
    op: str
    kernel: Kernel
    inputs: list[int]
    outputs: list[int]
    scores: dict[str, int]
    """Every kernel that offered to run the node."""
    last_reads: list[int]
    """The slots that no later step needs."""
    detail: str
    """What was fused into it."""
    variants: dict[str, Kernel]
    """Its kernel in each precision that was prepared."""
    node: Node | None = None

    @property
    def precision(self) -> str:
        return next((name for name, kernel in self.variants.items() if kernel is self.kernel), "float32")

    def failure(self, inputs: list[Value], error: Exception) -> RunError:
        shapes = ", ".join(show(value.shape) for value in inputs if value is not ABSENT)
        return RunError(f"In {self}, with inputs of shape {shapes}: {str(error) or type(error).__name__}")

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op}, kernel {type(self.kernel).__name__})"


@dataclass
class PreparedModel:
    """It pickles, with its large weights as Arrow tensors. Any number of engines can share one."""

    target: Target
    types: list[Value]
    """Of each slot: tensors are known by number. Slot 0 holds None, for an optional input that was left out."""
    weights: dict[int, Weight]
    steps: list[Step]
    inputs: dict[str, int]
    outputs: dict[str, int]
    kept: dict[str, int]
    """The outputs, and the other tensors that were asked for."""
    transposer: Transposer | None
    """For inputs that arrive column-major."""
    declined: list[str]
    """Rewrites that nearly applied, and why they did not."""
    crashes: list[str] = field(default_factory=list)
    """Bugs of ours that were met while preparing it. If there are any, this is the graph with no rewrites."""

    def at(self, precisions: Mapping[str, str]) -> "PreparedModel":
        """The same model, with the steps that are named here in these precisions and the rest in float32."""
        steps = [replace(step, kernel=step.variants[precisions.get(step.name, "float32")]) for step in self.steps]
        return replace(self, steps=steps)

    @property
    def weight_bytes(self) -> int:
        """All that pickles out of band, which includes what kernels have packed."""
        buffers: list[pickle.PickleBuffer] = []
        pickle.dumps((self.weights, [vars(step.kernel) for step in self.steps]), 5, buffer_callback=buffers.append)
        return sum(buffer.raw().nbytes for buffer in buffers)


def type_of(value: Value) -> Value:
    """The value without its ties to a graph. Shape rules may read the contents of a small constant."""
    small = value.constant is not None and value.constant.size <= 64
    return replace(value, constant=value.constant if small else None, symbolic=None, producer=None, consumers=[])
