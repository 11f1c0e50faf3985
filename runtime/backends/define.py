"""What a back end is, and the sizes from which it estimates costs."""

import importlib
import math
import pkgutil
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from ..execute import Target
from ..ir import Dim, Graph, Node, Value
from ..operators import operator_of, traits_of

OPEN_SIZES = 4096
"""What all of a tensor's open sizes are taken to multiply to: so many rows, or 64 rows of 64 tokens."""


@dataclass(frozen=True)
class Request:
    """What `prepare` was asked for."""

    target: Target
    device: str
    delegate: bool
    optimize: bool

    @property
    def rewrites(self) -> bool:
        """Whether the graph is made canonical. If not, our kernels get only what nothing else can run."""
        return self.optimize and self.device == "cpu"


class Backend:
    """One way to run nodes. Only `cost` must be written. Costs are estimates, in microseconds a call."""

    in_arena: ClassVar[bool] = False
    """Its kernels share the engine's memory, so nothing is handed over. Its region is all that the others leave."""
    serves = True
    """Whether it takes part, given the request."""

    def __init__(self, graph: Graph, request: Request) -> None:
        """The graph is still as it was imported."""
        self.request = request
        self.declined: list[str] = []
        """Rewrites that nearly applied in `lower`, and why they did not."""

    def cost(self, node: Node) -> float | None:
        """None declines."""
        raise NotImplementedError

    def wants_attention(self) -> bool:
        """Attention becomes one node only if every back end agrees."""
        return True

    def hand_over(self, value: Value) -> float:
        """The cost of passing a tensor into one of its regions, or out of it."""
        return 0

    def confirms(self, node: Node) -> bool:
        """A check too slow for `cost`, which is made only for the nodes that it is about to get."""
        return True

    def dialect(self, node: Node) -> Hashable:
        """Nodes share a region only if this is equal."""
        return None

    def lower(self, region: Graph) -> Graph:
        """The same inputs and outputs, computed by nodes that its kernels take. It may change `region`."""
        return region


BACKENDS: list[type[Backend]] = []


def backend(kind: type[Backend]) -> type[Backend]:
    BACKENDS.append(kind)
    return kind


@cache
def backends() -> list[type[Backend]]:
    """All of them, with their kernels. A prepared model that is unpickled imports only its own."""
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        importlib.import_module(module.name)
    return BACKENDS


def elements(value: Value) -> int:
    fixed = [16] if value.shape is None else [size for size in value.shape if not isinstance(size, Dim)]
    return math.prod(fixed) * (1 if len(fixed) == value.rank else OPEN_SIZES)


def estimate(node: Node, *, overhead: float, ns_per_element: float, ns_per_operation: float) -> float:
    """The cost of a sweep over the node's largest tensor, and of its arithmetic if it is a product."""
    traits, y = traits_of(node), node.output
    if traits.view or traits.reads_shape or y.symbolic is not None:
        return overhead
    swept = [y, *([] if traits.picks else (x for x in node.inputs if x.varies))]
    operations: Any = 0
    if traits.operations and operator_of(node) and y.shape is not None:
        operations = traits.count_operations(_example(y), [*map(_example, node.inputs)], node.attributes)
    return overhead + (ns_per_element * max(map(elements, swept)) + ns_per_operation * operations) / 1000


def _example(value: Value) -> Value:
    if not value.varies:
        return value
    shape = (Dim.unknown(), 16) if value.shape is None else value.shape
    each = round(OPEN_SIZES ** (1 / max(sum(isinstance(size, Dim) for size in shape), 1)))
    return Value(value.dtype, tuple(each if isinstance(size, Dim) else size for size in shape))
