"""3x3 convolution by Winograd's F(4x4, 3x3): 36 products for 16 outputs, where the direct way takes 144.

It is polynomial multiplication by evaluation at 0, +-A, +-B and infinity (Lavin and Gray, 2015). Each output then
rounds as the largest pixel of its tile does, even one outside its window, so an uneven tile is done the direct way.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .....execute import TUNED, Call, Target, register, round_up
from .....ir import Node, Shape
from .....operators import shape_of, with_operands
from ...jit import Expr, Function, Index, Pointer, across_lanes, fma, maximum, minimum
from ..products.dense import epilogue
from ..products.product import Store, into, rows_of
from ..products.weights import CACHED_WEIGHT_BYTES, PackedWeight, can_narrow, even_blocks
from ..tuned import NodeFunction, filled, reserve
from .sliding import Geometry, SlidingKernel, planar_weight, split_index

Transform = Callable[[Sequence[Expr]], list[Expr]]

A, B = 0.625, 1.5  # near 1 and exact in binary, these round less than the textbook 1 and 2
LEAST_CHANNELS = 16  # below it, the transforms cost more than the products save
SKEW = 16  # floats between the 36 matrices, so that they do not compete for the same cache sets
MOST_UNEVEN = 64  # a tile's L2 norm over its weakest pixel's: 6 if all are alike, and up to 16 in ResNet-50


def _transform_weights(weight: np.ndarray) -> np.ndarray:
    """[3, 3, depth, width] -> [36, depth, width]"""
    points = (0, A, -A, B, -B)
    rows = [[p**k / math.prod(p - q for q in points if q != p) for k in range(3)] for p in points] + [[0, 0, 1]]
    return np.tensordot(np.kron(rows, rows).astype(np.float32), weight.reshape(9, *weight.shape[2:]), 1)


def _transform_input(d: Sequence[Expr]) -> list[Expr]:
    first, last = (fma(d[i], A * A * B * B, fma(d[i + 2], -A * A - B * B, d[i + 4])) for i in (0, 1))
    pairs = []
    for point, other in ((A, B), (B, A)):
        even, odd = fma(d[2], -other * other, d[4]), fma(d[1], -other * other, d[3])
        pairs += [fma(odd, point, even), fma(odd, -point, even)]
    return [first, *pairs, last]


def _transform_output(m: Sequence[Expr]) -> list[Expr]:
    a_even, a_odd, b_even, b_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + a_even + b_even,
        fma(a_odd, A, b_odd * B),
        fma(a_even, A**2, b_even * B**2),
        fma(a_odd, A**3, fma(b_odd, B**3, m[5])),
    ]


def _down_columns(transform: Transform, tile: list[Pointer], mask: Expr | None) -> list[Sequence[Expr]]:
    """The rows of a 6x6 tile, after the transform of each column."""
    return list(zip(*(transform([each.load(0, mask) for each in tile[j::6]]) for j in range(6)), strict=True))


def _outputs(f: Function, g: Geometry, down: Expr, across: Expr, sums: Pointer, step: int) -> Iterator[Any]:
    """From a tile's 36 sums: the row, column and vector of each of its pixels that lies in the image."""
    for i, row in enumerate(_down_columns(_transform_output, [sums + at * step for at in range(36)], None)):
        with f.when(down * 4 + i < g.out_height):
            for j, vector in enumerate(_transform_output(row)):
                with f.when(across * 4 + j < g.out_width):
                    yield i, j, vector


def _channel_sizes(weight: np.ndarray) -> np.ndarray:
    """How much each input channel counts, whatever the units of the output channels."""
    squares = np.einsum("ijdw,ijdw->dw", weight, weight)
    return np.sqrt((squares / np.maximum(squares.sum(axis=0), np.finfo(np.float32).tiny)).mean(axis=1))


def _is_even(
    f: Function, x: Pointer, g: Geometry, image: Expr, top: Expr, left: Expr, sizes: Pointer, depth: int
) -> Expr:
    """Whether no pixel of a tile is far weaker than the whole, and none is NaN or near overflow."""
    total, least = f.variable(0.0), f.variable(math.inf)
    for row in f.range(maximum(top, 0), minimum(top + 6, g.height)):
        for column in f.range(maximum(left, 0), minimum(left + 6, g.width)):
            pixel, squares = x + ((image * g.height + row) * g.width + column) * depth, f.variable(0.0)
            for channel, mask in f.vectors(depth):
                scaled = pixel.load(channel, mask) * sizes.load(channel, mask)
                squares.set(fma(scaled, scaled, squares.value))
            own = across_lanes(operator.add, squares.value)
            total.set(total.value + own)
            least.set(minimum(own, least.value))
    return ((total.value / MOST_UNEVEN**2 <= least.value) & (total.value < math.inf)).lane(0)


def _convolve_directly(
    x: Pointer, g: Geometry, image: Expr, top: Expr, left: Expr, packed: PackedWeight, zeros: Pointer, store: Store
) -> None:
    """The tile whose first output pixel is at `top` and `left`."""
    f, depth = packed.f, packed.depth // 9
    tall, wide = minimum(g.out_height - top, 4), minimum(g.out_width - left, 4)

    def taps(pixels: list[Expr]) -> Iterator[tuple[list[Pointer], int]]:
        for tap in f.range(0, 9):
            row, column = top - g.top + tap // 3, left - g.left + tap % 3
            yield [g.pixel(x, depth, image, row + at // wide, column + at % wide, zeros) for at in pixels], depth

    def write(at: Expr, column: Index, sums: Expr, mask: Expr | None) -> None:
        store.put((image * g.out_height + top + at // wide) * g.out_width + left + at % wide, column, sums, mask)

    packed.multiply(tall * wide, taps, Store(write), f.workspace)


@register("WindowConv")
class WinogradConv(SlidingKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        window, (layer,) = node.attributes["window"], node.attributes["layers"]
        is_plain = {*window.strides, *window.dilations, node.attributes["groups"]} == {1}
        fits = is_plain and window.kernel == (3, 3) and layer.zero_point is None  # products of bytes are to be exact
        return TUNED + 10 if fits and min(shape_of(node.inputs[1])[2:]) >= LEAST_CHANNELS else 0

    @classmethod
    def narrows(cls, node: Node, target: Target, precision: str) -> bool:
        """The transform back multiplies errors, which leaves too little of int8."""
        return precision == "int16" and target.is_tuned and can_narrow(planar_weight(node))

    # for each block of 4x4 tiles, which may span images:
    #     inputs[36][tile][channel] = the transform of each tile's 6x6 input pixels
    #     for each of the 36: products[36][tile][channel] = its inputs times its transformed weights
    #     transform each tile's products back, and store its pixels through the epilogue
    #     compute each uneven tile again
    def emit(self, f: NodeFunction, node: Node) -> None:
        ((layer, _, extras, _),) = with_operands(node.attributes["layers"], node.inputs[1:])
        weight = planar_weight(node)
        x, (depth, width) = f.input(node.inputs[0]), weight.shape[2:]
        packed = PackedWeight(f, x, _transform_weights(weight), depth, node.precision)
        self.block_tiles = 24 if 4 * weight.nbytes <= 8 * CACHED_WEIGHT_BYTES else 72
        stride, out_stride = round_up(depth, f.lanes), round_up(width, f.lanes)
        input_step, product_step = (self.block_tiles * floats + SKEW for floats in (stride, out_stride))
        inputs, products = f.workspace, f.workspace + 36 * input_step
        scratch, self.floats = products + 36 * product_step, 36 * (input_step + product_step)
        self.floats += self.block_tiles * packed.row_floats
        zeros = filled(f, x, depth, 0)
        store = epilogue(f, layer, extras, f.outputs[0], width, 0, 0)
        direct = PackedWeight(f, x, weight.reshape(1, 9 * depth, width), depth, "float32")
        sizes, is_even = f.constant(_channel_sizes(weight.astype(np.float32))), f.stack(bool, self.block_tiles)

        g, block_tiles = Geometry.declare(f), f.size()
        tiles_down, tiles_across = (g.out_height + 3) // 4, (g.out_width + 3) // 4
        for first, tiles in f.blocks(g.images * tiles_down * tiles_across, block_tiles):
            for tile in f.range(0, tiles):
                image, down, across = split_index(first + tile, tiles_down, tiles_across)
                top, left = down * 4 - g.top, across * 4 - g.left
                is_even[tile] = _is_even(f, x, g, image, top, left, sizes, depth)
                pixels = [g.pixel(x, depth, image, top + i, left + j, zeros) for i in range(6) for j in range(6)]
                for channel, mask in f.vectors(depth):
                    rows = _down_columns(_transform_input, [pixel + channel for pixel in pixels], mask)
                    for i, row in enumerate(rows):
                        for j, vector in enumerate(_transform_input(row)):
                            (inputs + tile * stride + channel).store((6 * i + j) * input_step, vector)

            for at in f.range(0, 36):
                left, product = rows_of(inputs + at * input_step, stride, depth), products + at * product_step
                packed.multiply(tiles, left, into(product, out_stride), scratch, at)
            for tile in f.range(0, tiles):
                image, down, across = split_index(first + tile, tiles_down, tiles_across)
                corner = (image * g.out_height + down * 4) * g.out_width + across * 4
                for channel, mask in f.vectors(width):
                    source = products + tile * out_stride + channel
                    for i, j, vector in _outputs(f, g, down, across, source, product_step):
                        store.put(corner + g.out_width * i + j, channel, vector, mask)

            for tile in f.range(0, tiles):
                with f.when(~is_even[tile]):
                    image, down, across = split_index(first + tile, tiles_down, tiles_across)
                    _convolve_directly(x, g, image, down * 4, across * 4, direct, zeros, store)

    def sizes(self, call: Call, x: Shape, *_: object) -> list[int]:
        geometry = super().sizes(call, x)
        tiles = x[0] * math.ceil(geometry[3] / 4) * math.ceil(geometry[4] / 4)
        reserve(call, self.floats)
        return [*geometry, even_blocks(tiles, self.block_tiles, call.threads.count)]
