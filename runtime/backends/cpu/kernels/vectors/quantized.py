"""Activations on quantized bytes. There are only 256 inputs, so each is a table lookup."""

import math

import numpy as np

from .....execute import TUNED, Call, Target, register
from .....ir import Node
from .....operators import BYTES, operator_of
from .....operators.networks.quantized import dequantize, quantize
from ..tuned import NodeFunction, TunedKernel


@register("Relu", "LeakyRelu")
class QuantizedLookup(TunedKernel):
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

    def sizes(self, call: Call, x: tuple[int, ...]) -> list[int]:
        return [math.prod(x)]
