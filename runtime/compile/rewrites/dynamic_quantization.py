"""The products that ONNX Runtime's dynamic quantizer writes, as integer products with a scale for each token."""

import numpy as np

from ...editing import GraphBuilder, Op, blaming
from ...ir import ABSENT, Graph, Node, Value, differ
from ...operators import all_float32, shape_of
from .requantize import centred, clipped_to

_PRODUCT = Op("Mul", Op("Cast", Op("MatMulInteger", "q", "weight", "zero_point")), Op("Mul", "scale", "scales"))


def lower_dynamic_quantization(graph: Graph, *, per_row: bool) -> bool:
    """Returns whether there were any such products.

    per_row: give each row the scale that it would have alone. This changes what the graph computes for a batch.
    """
    build, quantized, built = GraphBuilder(graph), {}, {}
    for node in graph.nodes:
        with blaming(lower_dynamic_quantization, node):
            if not (found := _match(node)):
                continue
            quantizer, integers, scales = found
            if quantizer not in quantized:
                quantized[quantizer] = _quantized_by_range(build, quantizer.inputs[0], per_row)
            steps, scale, shift = quantized[quantizer]
            exact = Op("Sub", Op("MatMul", steps, integers), Op("Mul", shift, integers.sum(axis=0)))
            result = Op("Mul", exact, Op("Mul", scale, scales)).build(build, built)
            result.name, graph.values[node.output.name] = node.output.name, result
            graph.replace(node.output, result)
    return bool(quantized)


def _match(node: Node) -> tuple[Node, np.ndarray, Value] | None:
    """The DynamicQuantizeLinear, the weight less its zero points, and the weight's scales."""
    for names, (_, _, product, _) in _PRODUCT.matches(node.output, {}):
        quantizer, weight, scales = names["q"].made_by("DynamicQuantizeLinear"), names["weight"], names["scales"]
        if not quantizer or quantizer.outputs != [names[name] for name in ("q", "scale", "zero_point")]:
            continue
        x, zero_points = quantizer.input(0), 0 if product.input(3) is ABSENT else product.inputs[3].constant
        if weight.constant is None or zero_points is None or scales.varies or not all_float32(x, scales):
            continue
        fits = weight.rank == 2 and x.rank not in (0, 1) and not differ(shape_of(x)[-1], len(weight.constant))
        if fits and {scales.shape, np.shape(zero_points)} <= {(), (1,), weight.constant.shape[1:]}:
            return quantizer, np.subtract(weight.constant, zero_points, dtype=np.float32), scales
    return None


def _quantized_by_range(build: GraphBuilder, x: Value, per_row: bool) -> tuple[Op, Value, Op]:
    """The bytes less 128, which keeps their sums small enough for float32; the scale; the zero point less 128."""
    scale, zero_point = build.ops("DynamicRange", x, per_row=per_row)
    q = clipped_to(np.dtype(np.uint8), Op("Add", Op("Round", Op("Div", x, scale)), zero_point))
    return centred(q, np.uint8(128)), scale, Op("Sub", zero_point, np.float32(128))
