"""What a kernel is, and the scored registry that chooses one for each node."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from ..ir import Node, UnknownError, Value
from ..operators import is_namesake, operator_of
from ..operators.plugins import is_in_force, note_extension, note_owner
from .memory import Workspace
from .target import Target
from .threads import Threads

# Scores. Zero declines.
CAN_DO = 100
DELEGATE = 200
GLUE = 300
TUNED = 400


@dataclass(eq=False, slots=True)
class Call:
    """A kernel's work for one set of input shapes. It is made once for those shapes, and run many times."""

    input_types: list[Value]
    output_types: list[Value]
    """Empty when the shapes depend on the inputs' values."""
    workspace: Workspace
    threads: Threads
    workspace_bytes: int = 0
    state: Any = None
    """Whatever `reshape` worked out for `run`."""
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    """Memory to fill. Where `output_types` is empty there is none, and `run` puts new arrays here."""
    is_brief: bool = False
    """Whether waking other threads would take longer than they save."""
    again: Callable[[], object] | None = None
    """What `Kernel.repeat` gave."""
    is_empty: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_empty = bool(self.output_types) and all(0 in (kind.shape or ()) for kind in self.output_types)


class Kernel:
    """One implementation of an operator. Only `score` and `run` must be written.

    It is constructed once, when the model is prepared, and must pickle. Each engine then takes a shallow copy and
    calls `init`, `reshape` for each new set of input shapes, `run` any number of times, and at last `release`.
    """

    aliases_input: ClassVar[bool] = False
    """The output is a view of the first input, which `run` puts in `call.outputs`."""
    embeds_constants: ClassVar[bool] = False
    """It took what it needs from constant inputs when it was constructed, so `call.inputs` may hold None for them."""
    owns_workspace: ClassVar[bool] = False
    """Its workspace keeps its contents between runs."""
    runs_reference: ClassVar[bool] = False
    """It runs its operator's reference, so a plan may compute a small output ahead of the runs."""
    float16: ClassVar[bool] = False
    """Its float32 inputs and outputs become float16."""
    keeps_images_apart: bool = False
    """It may get each image of a batch in turn, where its variable inputs and outputs have four axes."""
    overwrites: tuple[int, ...] = ()
    """The inputs whose memory its one output may take, as it reads each element only before it writes that one."""

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        raise NotImplementedError

    @classmethod
    def narrows(cls, node: Node, target: Target, precision: str) -> bool:
        """Whether it would be faster if it were constructed with this as `node.precision`."""
        return False

    def __init__(self, node: Node, target: Target) -> None:
        self.operator = operator_of(node)
        self.keywords = self.operator.keywords(node) if self.operator else node.attributes

    def init(self, threads: Threads) -> None:
        """Make what belongs to one engine and cannot be pickled."""

    def infer(self, inputs: list[Value]) -> list[Value]:
        """The outputs' types. Raises UnknownError if only running can tell."""
        if self.operator is None:
            raise UnknownError
        return self.operator.infer(inputs, self.keywords)

    def reshape(self, call: Call) -> None:
        """Set `call.workspace_bytes` and `call.state` for these shapes."""

    def run(self, call: Call) -> None:
        raise NotImplementedError

    def repeat(self, call: Call) -> Callable[[], object] | None:
        """A quicker way to `run` on these very arrays and this workspace, if it has one."""
        return None

    def release(self) -> None:
        """Undo `init`."""


K = TypeVar("K", bound=type[Kernel])
ANY_OPERATOR = "*"
_registered: list[tuple[str, type[Kernel]]] = []


def register(*ops: str) -> Callable[[K], K]:
    """Offer a kernel for these operators."""

    def add(kernel: K) -> K:
        for op in ops:
            _registered.append((op, kernel))
            note_owner((op, kernel))
        return kernel

    return add


def unregister(kernel: type[Kernel]) -> None:
    note_extension()
    _registered[:] = [entry for entry in _registered if entry[1] is not kernel]


def is_built_in(kernel: type[Kernel]) -> bool:
    return kernel.__module__.startswith(__name__.removesuffix("execute.kernel"))


def _seniority(kernel: type[Kernel]) -> tuple[bool, str]:
    """The order in which ours are imported depends on what the process has done before."""
    return (False, kernel.__module__) if is_built_in(kernel) else (True, "")


def scores(node: Node, target: Target) -> dict[type[Kernel], int]:
    """The kernels that take this node, best first. The first registered wins a tie, and ours count as the first."""
    kernels = [kernel for op, kernel in _registered if op in (node.op, ANY_OPERATOR) and is_in_force((op, kernel))]
    if is_namesake(node):  # our kernels of that name are for another operator
        kernels = [each for each in kernels if (ANY_OPERATOR, each) in _registered or not is_built_in(each)]
    offers = {kernel: kernel.score(node, target) for kernel in sorted(kernels, key=_seniority)}
    return {kernel: score for kernel, score in sorted(offers.items(), key=lambda offer: -offer[1]) if score > 0}
