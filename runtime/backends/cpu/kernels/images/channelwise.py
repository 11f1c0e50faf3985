"""Windows that keep channels apart: depthwise convolution and pooling. A vector holds one pixel's channels."""

import math
from collections.abc import Callable

import numpy as np

from .....execute import TUNED, Target, register
from .....ir import Node
from .....operators import shape_of, with_operands
from .....operators.networks.windows import Window
from ...jit import Expr, Index, Pointer, fma, maximum, minimum
from ..products.dense import epilogue
from ..products.product import Store, into
from ..tuned import NodeFunction, filled
from ..vectors.lanewise import passing_nan
from .sliding import Geometry, SlidingKernel, planar, planar_weight, split_index

RUN = 7  # output pixels at a time: it divides the widths that a 224-pixel image shrinks to
WIDEST = 31  # a row of the window is unrolled

Taps = Callable[[Index, Index, Expr | None], Callable[[Expr, Expr], Expr]]
"""Given a tap, a channel and its mask: how to fold a vector of pixels into a total."""


# for each output row, and each run of pixels along it:
#     at an edge, table[window row][column] = where each input pixel of the run is, or a pixel of `fill` in the padding
#     for each vector of channels:
#         for each row of the window: load each input pixel once, and fold it into every total that sees it
def _slide(f: NodeFunction, node: Node, x: Pointer, g: Geometry, fill: float, taps: Taps, store: Store) -> None:
    window, channels = planar(node.attributes["window"]), shape_of(node.output)[-1]
    (tall, wide), (_, stride), (rise, gap) = window.kernel, window.strides, window.dilations
    columns = sorted({at * stride + tap * gap for at in range(RUN) for tap in range(wide)})
    outside = filled(f, x, channels, fill)
    table = f.stack(np.int64, tall * len(columns))

    def fold_run(pixel: Callable[[Expr, int], Pointer], line: Expr, first: Expr) -> None:
        for channel, mask in f.vectors(channels):
            totals = [f.variable(fill) for _ in range(RUN)]
            for i in f.range(0, tall):
                folds = [taps(i * wide + tap, channel, mask) for tap in range(wide)]
                for at, column in enumerate(columns):
                    vector = pixel(i, at).load(channel, mask)
                    for tap, fold in enumerate(folds):
                        position, off = divmod(column - tap * gap, stride)
                        if not off and 0 <= position < RUN:
                            totals[position].set(fold(vector, totals[position].value))
            for at, total in enumerate(totals):
                with f.when(first + at < g.out_width):
                    store.put(line * g.out_width + first + at, channel, total.value, mask)

    for line in f.tasks(g.images * g.out_height):
        image, down = split_index(line, g.out_height)
        top = down * window.strides[0] - g.top
        for first in f.range(0, g.out_width, RUN):
            left = first * stride - g.left
            is_inside = (top >= 0) & (top + window.span(0) <= g.height) & (left >= 0) & (left + columns[-1] < g.width)
            with f.when(is_inside):
                corner = x + ((image * g.height + top) * g.width + left) * channels
                fold_run(
                    lambda i, at, p=corner: p + i * g.width * (rise * channels) + columns[at] * channels, line, first
                )
            with f.when(~is_inside):
                for i in f.range(0, tall):
                    for at, column in enumerate(columns):
                        pixel = g.pixel(x, channels, image, top + i * rise, left + column, outside)
                        table[i * len(columns) + at] = pixel.address
                fold_run(lambda i, at: x.at(table[i * len(columns) + at]), line, first)


@register("WindowConv")
class DepthwiseConv(SlidingKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        is_depthwise = shape_of(node.inputs[1])[-2:] == (1, node.attributes["groups"])
        return TUNED + 10 if is_depthwise and max(node.attributes["window"].kernel) <= WIDEST else 0

    def emit(self, f: NodeFunction, node: Node) -> None:
        ((layer, _, extras, _),) = with_operands(node.attributes["layers"], node.inputs[1:])
        weights, channels = f.constant(planar_weight(node).astype(np.float32)), node.attributes["groups"]

        def taps(tap: Index, channel: Index, mask: Expr | None) -> Callable[[Expr, Expr], Expr]:
            weight = weights.load(tap * channels + channel, mask)
            return lambda vector, total: fma(vector, weight, total)

        store = epilogue(f, layer, extras, f.outputs[0], channels, 0, 0)
        _slide(f, node, f.input(node.inputs[0], layer.zero_point), Geometry.declare(f), 0.0, taps, store)


@register("WindowPool")
class SlidingPool(SlidingKernel):
    def emit(self, f: NodeFunction, node: Node) -> None:
        g, store = Geometry.declare(f), into(f.outputs[0], shape_of(node.output)[-1])
        if node.attributes["pooling"] == "max":
            _slide(f, node, f.input(node.inputs[0]), g, -math.inf, lambda *_: passing_nan(maximum), store)
            return

        def store_mean(pixel: Expr, channel: Index, total: Expr, mask: Expr | None) -> None:
            seen = _taps_counted(planar(node.attributes["window"]), g, pixel, node.attributes["pooling"] != "mean")
            store.write(pixel, channel, total / seen.to(np.float32), mask)

        _slide(f, node, f.input(node.inputs[0]), g, 0.0, lambda *_: Expr.__add__, Store(store_mean))


def _taps_counted(window: Window, g: Geometry, pixel: Expr, with_padding: bool) -> Expr:
    _, *position = split_index(pixel, g.out_height, g.out_width)
    counts = []
    for axis, (size, before, after) in enumerate([(g.height, g.top, g.bottom), (g.width, g.left, g.right)]):
        start, gap = position[axis] * window.strides[axis] - before, window.dilations[axis]
        bounds = (-before, size + after) if with_padding else (0, size)
        low, high = (minimum((maximum(bound - start, 0) + gap - 1) // gap, window.kernel[axis]) for bound in bounds)
        counts.append(high - low)
    return counts[0] * counts[1]
