"""Resizing, unfolding and averaging the pixels of channels-last images."""

import math

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import ABSENT, Node, Shape
from .....operators import all_float32, operator_of, shape_of
from .....operators.networks.resize import samples
from .....operators.tensors.reduction import reduced_axes
from ...jit import fma, minimum
from ..tuned import NodeFunction, TunedKernel
from .sliding import split_index


@register("ReduceMean")
class PixelMean(TunedKernel):
    """The mean over all axes but the first and the last."""

    keeps_images_apart = True

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        x, axes = node.inputs[0], node.ints("axes", 1)
        if not (operator_of(node) and all_float32(x) and axes and x.rank):
            return 0
        return TUNED if sorted(reduced_axes(x.rank, axes)) == list(range(1, x.rank - 1)) else 0

    def emit(self, f: NodeFunction, node: Node) -> None:
        images, pixels, channels = f.size(), f.size(), f.size()
        for image in f.tasks(images):
            x, out = f.input(node.inputs[0]) + image * pixels * channels, f.outputs[0] + image * channels
            for i, mask in f.vectors(channels):
                out.store(i, f.vector(0.0), mask)
            # Summing a stretch at a time keeps the reads close together, and the rounding small.
            for first in f.range(0, pixels, 32):
                for i, mask in f.vectors(channels):
                    total = f.variable(0.0)
                    for pixel in f.range(first, minimum(first + 32, pixels)):
                        total.set(total.value + x.load(pixel * channels + i, mask))
                    out.store(i, out.load(i, mask) + total.value, mask)
            for i, mask in f.vectors(channels):
                out.store(i, out.load(i, mask) / pixels.to(np.float32), mask)

    def sizes(self, call: Call, x: Shape, *_: object) -> list[int]:
        return [x[0], math.prod(x[1:-1]), x[-1]]


@register("Resize")
class PixelResize(TunedKernel):
    """Resizes the two middle axes of four."""

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        x, y = node.inputs[0], node.output
        if not (operator_of(node) and all_float32(x, y) and x.rank == 4 and shape_of(x)[::3] == shape_of(y)[::3]):
            return 0
        scales, sizes = node.input(2), node.input(3)
        keeps_ends = (node.ints("scales", 2) or [])[::3] == [1, 1]
        is_known = keeps_ends if sizes is ABSENT else sizes.constant is not None or sizes.symbolic is not None
        return TUNED if is_known and not scales.varies else 0

    def emit(self, f: NodeFunction, node: Node) -> None:
        upper, lower, down, lefts, rights, across = map(f.array, (np.int64, np.int64, np.float32) * 2)
        images, height, width, out_height, out_width, channels = (f.size() for _ in range(6))
        for line in f.tasks(images * out_height):
            image, y = split_index(line, out_height)
            rows = [f.input(node.inputs[0]) + (image * height + at[y]) * width * channels for at in (upper, lower)]
            for x in f.range(0, out_width):
                corners = [row + at[x] * channels for row in rows for at in (lefts, rights)]
                for i, mask in f.vectors(channels):
                    result = corners[0].load(i, mask)
                    if node.attributes.get("mode") == "linear":
                        a, b, c, d = result, *(corner.load(i, mask) for corner in corners[1:])
                        top, bottom = fma(b - a, across[x], a), fma(d - c, across[x], c)
                        result = fma(bottom - top, down[y], top)
                    f.outputs[0].store((line * out_width + x) * channels + i, result, mask)

    def sizes(self, call: Call, x: Shape, *others: object) -> list:
        scales, sizes = (kind.constant for kind in [*call.input_types, ABSENT][2:4])
        _, *axes, _ = samples(x, scales, sizes, self.keywords)
        tables = [table for along in axes for table in (along.low, along.high, along.weight.astype(np.float32))]
        return [*tables, *x[:3], *(len(along.low) for along in axes), x[3]]


@register("Unfold")
class UnfoldBlocks(TunedKernel):
    keeps_images_apart = True

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        return TUNED if all_float32(*node.inputs) and isinstance(shape_of(node.output)[-1], int) else 0

    def emit(self, f: NodeFunction, node: Node) -> None:
        (tall, wide), (top, left, _, _) = node.attributes["strides"], node.attributes["trimmed"]
        images, height, width, out_height, out_width = (f.size() for _ in range(5))
        self.channels = channels = shape_of(node.output)[-1]
        for line in f.tasks(images * out_height):
            image, y = split_index(line, out_height)
            blocks = (image * height + (y + top) // tall) * width * tall + (y + top) % tall
            for x in f.range(0, out_width):
                pixel = (blocks + (x + left) // wide * tall) * wide + (x + left) % wide
                for at, lanes in f.pieces(channels, f.lanes):
                    vector = f.input(node.inputs[0]).load(pixel * channels + at, lanes=lanes)
                    f.outputs[0].store((line * out_width + x) * channels + at, vector)

    def sizes(self, call: Call, x: Shape) -> list[int]:
        _, *sizes, channels = shape_of(call.output_types[0])
        if channels != self.channels:
            raise ValueError(f"it should give {self.channels} channels")
        return [*x[:3], *sizes]
