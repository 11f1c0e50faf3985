"""Softmax and normalizations along the last axis."""

import math
import operator
from collections.abc import Callable

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import ABSENT, Node
from .....operators import acts_on_last_axis, all_float32, operator_of, shape_of
from ...jit import Expr, Function, Index, Pointer, Total, across_lanes, exp_of_negative, fma, intrinsic, maximum, where
from ..tuned import NodeFunction, TunedKernel

ROWS_PER_TASK = 64


def largest_of_row(f: Function, load: Callable[[Index, Expr | None], Expr], width: Index) -> Expr:
    """In every lane. `load` gives the row's vectors, with -inf past its end."""
    largest = f.variable(float(np.finfo(np.float32).min))
    for i, mask in f.vectors(width):
        largest.set(maximum(load(i, mask), largest.value))
    return across_lanes(maximum, largest.value)


def exponentiate_row(f: Function, x: Pointer, largest: Expr, out: Pointer, width: Index) -> Expr:
    """out = exp(x - largest). Returns the sum of `out`, in every lane."""
    total = f.variable(0.0)
    for i, mask in f.vectors(width):
        weights = exp_of_negative(x.load(i, mask, -math.inf) - largest)
        total.set(total.value + weights)
        out.store(i, weights, mask)
    return across_lanes(operator.add, total.value)


def normalize_row(
    f: Function, x: Pointer, out: Pointer, width: int, scale: Pointer, bias: Pointer | None = None, *, epsilon: float
) -> None:
    """The variance is taken about the mean, in a second pass, so that a large mean costs no precision."""
    total, squares = Total(f, operator.add), Total(f, operator.add)
    for i, mask in f.vectors(width, Total.CHAINS):
        total.add(x.load(i, mask))
    mean = total.value / float(width)
    for i, mask in f.vectors(width, Total.CHAINS):
        centred = x.load(i, mask) - mean
        squares.add(centred * centred if mask is None else where(mask, centred * centred, 0.0))
    factor = 1.0 / intrinsic("sqrt", fma(squares.value, 1 / width, epsilon))
    for i, mask in f.vectors(width, Total.CHAINS):
        shift = 0.0 if bias is None else bias.load(i, mask)
        out.store(i, fma((x.load(i, mask) - mean) * factor, scale.load(i, mask), shift), mask)


def scale_row(f: Function, x: Pointer, out: Pointer, width: int, gain: Pointer, epsilon: float) -> None:
    """To a mean square of 1, and then by the gain."""
    squares = Total(f, operator.add)
    for i, mask in f.vectors(width, Total.CHAINS):
        squares.add(x.load(i, mask) * x.load(i, mask))
    factor = 1.0 / intrinsic("sqrt", fma(squares.value, 1 / width, epsilon))
    for i, mask in f.vectors(width, Total.CHAINS):
        out.store(i, x.load(i, mask) * factor * gain.load(i, mask), mask)


class RowKernel(TunedKernel):
    def emit(self, f: NodeFunction, node: Node) -> None:
        rows, width = f.size(), f.size()
        for first, count in f.blocks(rows, ROWS_PER_TASK):
            for row in f.range(first, first + count):
                self.emit_row(f, node, f.input(node.inputs[0]) + row * width, f.outputs[0] + row * width, width)

    def emit_row(self, f: NodeFunction, node: Node, x: Pointer, out: Pointer, width: Expr) -> None:
        raise NotImplementedError

    def sizes(self, call: Call, x: tuple[int, ...], *_: object) -> tuple[int, int]:
        return math.prod(x[:-1]), x[-1]


@register("Softmax")
class RowSoftmax(RowKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if operator_of(node) and all_float32(*node.inputs) and acts_on_last_axis(node) else 0

    def emit_row(self, f: NodeFunction, node: Node, x: Pointer, out: Pointer, width: Expr) -> None:
        largest = largest_of_row(f, lambda i, mask: x.load(i, mask, -math.inf), width)
        share = 1.0 / exponentiate_row(f, x, largest, out, width)
        for i, mask in f.vectors(width):
            out.store(i, out.load(i, mask) * share, mask)


@register("LayerNormalization")
class RowLayerNormalization(RowKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        x, *affine = (value for value in node.inputs if value is not ABSENT)
        if not (operator_of(node) and all_float32(x, *affine) and acts_on_last_axis(node) and x.shape):
            return 0
        return TUNED if isinstance(x.shape[-1], int) and all(each.shape == x.shape[-1:] for each in affine) else 0

    def emit_row(self, f: NodeFunction, node: Node, x: Pointer, out: Pointer, width: Expr) -> None:
        affine = [value for value in node.inputs[1:] if value is not ABSENT]
        (known_width,) = affine[0].shape  # type: ignore[misc]
        normalize_row(f, x, out, known_width, *map(f.input, affine), epsilon=node.attributes.get("epsilon", 1e-5))


@register("RootMeanSquare")
class RowRootMeanSquare(RowKernel):
    def emit_row(self, f: NodeFunction, node: Node, x: Pointer, out: Pointer, width: Expr) -> None:
        gain = node.inputs[1]
        scale_row(f, x, out, shape_of(gain)[0], f.input(gain), node.attributes["epsilon"])
