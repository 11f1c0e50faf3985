"""Convolution as a matrix product whose rows are output pixels, read in place through a table of positions."""

from collections.abc import Iterator

import numpy as np

from .....execute import Call, Target, register
from .....ir import Node, Shape
from .....operators import with_operands
from ...jit import Expr, Pointer, where
from ..products.dense import epilogue, residuals
from ..products.weights import PackedWeight, block_rows_for, can_narrow, even_blocks
from ..tuned import NodeFunction, filled, reserve
from .sliding import Geometry, SlidingKernel, advance, is_below, planar, planar_weight, split_index


@register("WindowConv")
class DirectConv(SlidingKernel):
    @classmethod
    def narrows(cls, node: Node, target: Target, precision: str) -> bool:
        is_plain = node.attributes["groups"] == 1 and node.attributes["layers"][0].zero_point is None
        return is_plain and target.is_tuned and can_narrow(planar_weight(node))

    # for each block of output pixels:
    #     table[tap][pixel] = the input pixel under that tap of the window, or -1 in the padding
    #     for each group, and each panel of its weights:
    #         multiply the block by the panel: the depth is a stretch of channels for each tap
    def emit(self, f: NodeFunction, node: Node) -> None:
        ((layer, _, extras, _),) = with_operands(node.attributes["layers"], node.inputs[1:])
        window, groups, weight = planar(node.attributes["window"]), node.attributes["groups"], planar_weight(node)
        tall, wide, stretch, width = weight.shape
        channels, group_width = stretch * groups, width // groups
        if groups == 1 and window.dilations[1] == 1 and window.pads[1::2] == (0, 0) and "SAME" not in window.auto_pad:
            wide, stretch = 1, wide * stretch  # a row of the window is one stretch of memory
        self.taps, self.block_rows = tall * wide, block_rows_for(weight.nbytes)
        x, self.overwrites = f.input(node.inputs[0], layer.zero_point), residuals(node, extras)
        packed = PackedWeight(
            f, x, weight.reshape(-1, groups, group_width).swapaxes(0, 1), stretch, node.precision, of_pixels=True
        )
        zeros, self.row_floats = filled(f, x, stretch, 0), 3 + self.taps + packed.row_floats

        g, block_rows = Geometry.declare(f), f.size()
        total, span = g.images * g.out_height * g.out_width, block_rows + f.lanes
        images, tops, lefts, table = (f.workspace.view(np.int32) + span * at for at in range(4))
        for first, rows in f.blocks(total, block_rows):
            place = [f.variable(each) for each in split_index(first, g.out_height, g.out_width)]
            for row in f.range(0, rows):
                image, down, across = (each.value for each in place)
                images[row] = (image * g.height).to(np.int32)
                tops[row] = (down * window.strides[0] - g.top).to(np.int32)
                lefts[row] = (across * window.strides[1] - g.left).to(np.int32)
                advance(place, g.out_height, g.out_width)
            for tap in f.range(0, self.taps):
                for row in f.range(0, rows, f.lanes):
                    down = tops.load(row) + (tap // wide * window.dilations[0]).to(np.int32)
                    across = lefts.load(row) + (tap % wide * window.dilations[1]).to(np.int32)
                    pixels = (images.load(row) + down) * g.width.to(np.int32) + across
                    inside = is_below(down, g.height) & is_below(across, g.width)
                    table.store(tap * span + row, where(inside, pixels, -1))

            for group in f.range(0, groups):

                def left(tile: list[Expr], start: Pointer = x + group * stretch) -> Iterator[tuple[list[Pointer], int]]:
                    for tap in f.range(0, self.taps):
                        pixels = [f.index(table[tap * span + row]) for row in tile]
                        yield [(start + pixel * channels).unless(pixel < 0, zeros) for pixel in pixels], stretch

                store = epilogue(f, layer, extras, f.outputs[0] + first * width, width, first, group * group_width)
                packed.multiply(rows, left, store, f.workspace + span * (3 + self.taps), group)

    def sizes(self, call: Call, x: Shape, *_: object) -> list[int]:
        geometry = super().sizes(call, x)
        block_rows = even_blocks(x[0] * geometry[3] * geometry[4], self.block_rows, call.threads.count)
        reserve(call, self.row_floats * (block_rows + self.code.target.lanes))
        return [*geometry, block_rows]
