"""What rewrites and analyses may assume of an operator. Each trait is a promise, so stating none is always safe."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..ir import Node, Size, Value, count


@dataclass(frozen=True, eq=False, kw_only=True)
class Traits:
    elementwise: bool = False
    """It is one function of its inputs' elements, after broadcasting, whatever their position."""
    view: bool = False
    """Its result is its first input under another shape."""
    picks: bool = False
    """Its results hold elements of its first input, chosen without looking at them."""
    joins: bool = False
    """Its result is its inputs end to end, along its `axis`."""
    axes: Callable[[Node], Iterable[int]] | None = None
    """The axes of its first input that it works along. It does the same at each position on the others."""
    mixes: bool = False
    """A result can depend on any value along those axes."""
    row_wise: bool = False
    """Where its data and its results have the same rows on their first axis, nothing passes between rows."""

    commutative: bool = False
    casts: bool = False
    """It changes only the type."""
    smooth: bool = False
    """It has no branch, so a short formula of such operators is known by a few of its values."""
    shrinks: bool = False
    """|f(x)| <= |x|"""
    discrete: bool = False
    """Its results can jump, however little its input changes."""
    random: bool = False
    passes_nan: bool = False
    """Each element of its first input keeps its place, and stays NaN if it is."""
    routes_nan: bool = False
    """It takes NaN for a missing value."""
    encodes: bool = False
    """Its attribute `cats_*` or `keys_*` lists the categories that it knows."""

    reads_shape: bool = False
    """It reads no element of its input."""
    takes_shape: bool = False
    """Its last input gives only the shape of its result."""
    shaped_by_data: bool = False
    """The shape of its result depends on its inputs' values."""
    own_types: bool = False
    """It would not give float32 for float16 just because its inputs were widened."""
    states: tuple[int, ...] = ()
    """The inputs that hold a recurrent layer's initial state."""

    heavy: bool = False
    """It does much arithmetic for each value that it reads, as a product or a forest does."""
    operations: Callable[..., Size] | None = None
    """How many, from its first result and then the arguments of its rule. A term of a product is two."""

    @property
    def rearranges(self) -> bool:
        return self.view or self.picks

    def count_operations(self, y: Value, inputs: list[Value], attributes: dict[str, Any]) -> Size:
        """Unless it says otherwise, one for each value that it reads or writes. The sizes must then be ints."""
        if self.operations:
            return self.operations(y, *inputs, **attributes)
        counts: Any = (count(x.shape or ()) for x in ([y] if self.picks else [y, *inputs[:1]]))
        return max(counts)


def along_axis(default: int) -> Callable[[Node], list[int]]:
    return lambda node: [node.attributes.get("axis", default)]


def from_axis(default: int) -> Callable[[Node], range]:
    """The node's `axis`, and all after it."""

    def axes(node: Node) -> range:
        first = node.attributes.get("axis", default)
        return range(first, 0 if first < 0 else max(node.inputs[0].rank or 0, first + 1))

    return axes
