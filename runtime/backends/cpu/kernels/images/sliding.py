"""What the kernels that slide a window share. To them, one spatial axis is two with a height of 1."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .....execute import Call
from .....ir import Node, Shape
from .....operators.networks.windows import Window
from ...jit import Expr, Function, Index, Pointer, Variable, where
from ..tuned import TunedKernel


class Geometry(NamedTuple):
    """The sizes that a run supplies."""

    images: Expr
    height: Expr
    width: Expr
    out_height: Expr
    out_width: Expr
    top: Expr
    left: Expr
    bottom: Expr
    right: Expr

    @staticmethod
    def declare(f: Function) -> "Geometry":
        return Geometry(*(f.size() for _ in range(9)))

    def pixel(self, x: Pointer, channels: int, image: Expr, row: Expr, column: Expr, outside: Pointer) -> Pointer:
        """The channels of a pixel of the input, or `outside` for one in the padding."""
        inside = is_below(row, self.height) & is_below(column, self.width)
        return (x + ((image * self.height + row) * self.width + column) * channels).unless(~inside, outside)


def is_below(position: Expr, size: Expr) -> Expr:
    """0 <= position < size, in one comparison."""
    unsigned = np.dtype(f"uint{position.type.bits}")
    return position.view(unsigned) < size.to(position.type.dtype).view(unsigned)


def split_index(index: Expr, *sizes: Index) -> list[Expr]:
    """The coordinates of a row-major index, given the sizes of all axes but the first."""
    coordinates = []
    for size in reversed(sizes):
        coordinates.insert(0, index % size)
        index = index // size
    return [index, *coordinates]


def advance(coordinates: list[Variable], *sizes: Index) -> None:
    """To those of the next index, with no division."""
    carry: Index = 1
    for coordinate, size in zip(reversed(coordinates), reversed(sizes), strict=False):
        moved = coordinate.value + carry
        coordinate.set(where(moved == size, 0, moved))
        carry = (moved == size).to(np.int64)
    coordinates[0].set(coordinates[0].value + carry)


def planar(window: Window) -> Window:
    if len(window.kernel) == 2:
        return window
    kernel, strides, dilations = ((1, *each) for each in (window.kernel, window.strides, window.dilations))
    before, after = window.pads
    return replace(window, kernel=kernel, strides=strides, dilations=dilations, pads=(0, before, 0, after))


def planar_weight(node: Node) -> np.ndarray:
    weight = node.inputs[1].constant
    assert weight is not None
    return weight if weight.ndim == 4 else weight[None]


class SlidingKernel(TunedKernel):
    """Its first sizes are a Geometry."""

    keeps_images_apart = True

    def sizes(self, call: Call, x: Shape, *_: object) -> list[int]:
        window, sizes = planar(self.keywords["window"]), (1, *x[1:-1])[-2:]
        (top, bottom), (left, right) = window.padding(sizes)
        if x[0] * (sizes[0] + top + bottom) * (sizes[1] + left + right) >= 2**31:
            raise ValueError("a batch may have at most 2**31 pixels")
        return [x[0], *sizes, *window.output(sizes), top, left, bottom, right]
