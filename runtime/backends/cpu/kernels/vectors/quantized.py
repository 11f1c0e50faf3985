"""Activations on quantized bytes, and the scale and zero point of dynamic quantization."""

import math

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import Node, Shape
from .....operators import BYTES, operator_of
from .....operators.networks.quantized import dequantize, quantize
from ...jit import Total, intrinsic, maximum, minimum, where
from ..tuned import NodeFunction, TunedKernel, checked_starts


@register("Relu", "LeakyRelu")
class QuantizedLookup(TunedKernel):
    """A byte has only 256 values, so this is a table lookup."""

    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        x = node.inputs[0]
        return TUNED if x.quantization and x.dtype in BYTES and operator_of(node) else 0

    def emit(self, f: NodeFunction, node: Node) -> None:
        x, y = node.inputs[0], node.output
        assert self.operator and x.quantization and x.dtype
        real = dequantize(np.arange(256, dtype=np.uint8).view(x.dtype), x.quantization)
        results = quantize(self.operator.compute(real, **self.keywords), y.quantization or x.quantization, y.dtype)
        table = f.constant(results)
        for i in f.range(0, f.size()):
            f.outputs[0][i] = table[f.input(x).view(np.uint8)[i]]

    def sizes(self, call: Call, x: Shape) -> list[int]:
        return [math.prod(x)]


@register("DynamicRange")
class SweptRange(TunedKernel):
    def emit(self, f: NodeFunction, node: Node) -> None:
        starts, groups, width = f.array(np.int64), f.size(), f.size()
        for group in f.tasks(groups):
            first, stop = starts[group], starts[group + 1]
            x, count = f.input(node.inputs[0]) + first * width, (stop - first) * width
            lows, highs = Total(f, minimum), Total(f, maximum)
            for i, mask in f.vectors(count, Total.CHAINS):
                lows.add(vector := x.load(i, mask))
                highs.add(vector)
            low, high = lows.value.lane(0), highs.value.lane(0)
            scale = where(high == low, 1.0, (high - low) / 255.0)
            zero_point = intrinsic("rint", minimum(255.0, -low / scale))
            for token in f.range(first, stop):
                f.outputs[0][token], f.outputs[1][token] = scale, zero_point

    def sizes(self, call: Call, x: Shape, starts: Shape | None = None) -> tuple[int, int, int]:
        groups = starts[0] - 1 if starts else x[0] if self.keywords["per_row"] else 1
        return groups, math.prod(x[:-1]) // (1 if starts else max(groups, 1)), x[-1]

    def run(self, call: Call) -> None:
        groups, longest, width = call.state
        given = call.inputs[1] if len(call.inputs) > 1 else None
        self.launch(call, checked_starts(given, groups, longest, call.input_types[0]), groups, width)
