"""Rewrites that turn quantized products into products of integers, which kernels can compute exactly from bytes.

Everything else in a quantized graph becomes float arithmetic between Casts, and fuses as any other does. That is then
shortened, or it would cost as much as the products.
"""

from typing import Any

import numpy as np

from ...editing import GraphBuilder, Op, Replacement, blaming, rewrite
from ...ir import ABSENT, CODES, FLOAT, Graph, Node, Quantization, Value, differ
from ...operators import BYTES, all_float32, axis_of, operator_of, permutation, shape_of, trusted


def _dequantized(value: Value) -> tuple[Value, np.ndarray, np.ndarray, int] | None:
    """Of a DequantizeLinear of bytes with constant parameters: its input, scales, zero points and axis."""
    node = value.made_by("DequantizeLinear")
    if not node or not operator_of(node) or node.inputs[0].dtype not in BYTES or any(x.varies for x in node.inputs[1:]):
        return None
    scales, zero_points = (np.ravel(0 if x.constant is None else x.constant) for x in (node.inputs[1], node.input(2)))
    return node.inputs[0], scales, zero_points, node.attributes.get("axis", 1)


@rewrite(Op("Transpose", "weight"))
def transpose_quantized_weight(node: Node, weight: Value) -> Replacement:
    """Transpose(Dequantize(constant)) -> Dequantize(its transpose)."""
    if not (found := _dequantized(weight)) or found[0].varies:
        return None
    (q, scales, zero_points, axis), order = found, permutation(node)
    moved = order.index(axis_of(axis, len(order))) if len(scales) > 1 else 0
    return Op("DequantizeLinear", Op("Transpose", q, perm=order), scales, zero_points.astype(q.dtype), axis=moved)


_PADDED = Op("Pad", Op("DequantizeLinear", named="source"), named="pad")


@rewrite(Op("DequantizeLinear", Op("QuantizeLinear", _PADDED, named="quantize")), duplicates=True)
def drop_requantization(node: Node, quantize: Node, pad: Node, source: Node) -> Replacement:
    """Quantizing zero-padded values again, with the scale that they came with, changes none of them."""
    if pad.input(2).varies or pad.ints("value", 2) not in (None, [0]):
        return None
    grids = {(_quantization(each), each.input(2).dtype) for each in (node, quantize, source)}
    return pad.output if len(grids) == 1 and _quantization(node) else None


@rewrite(Op("Conv|Gemm|MatMul", "x", "weight"))
def multiply_integers(node: Node, x: Value, weight: Value) -> Replacement:
    """(q - z) s times (w - y) t -> (q - z) times (w - y), then times s t."""
    left, right, given = _dequantized(x), _dequantized(weight), node.attributes
    if not (left and right) or right[0].constant is None or len(left[1]) > 1:
        return None
    (q, scale, zero_point, _), (w, scales, zero_points, axis), rank = left, right, len(shape_of(weight))
    columns = 0 if node.op == "Conv" or given.get("transB") else rank - 1
    if rank < 2 or (len(scales) > 1 and axis_of(axis, rank) != columns):
        return None
    integers = _centred(w, zero_points.reshape(-1, *[1] * (rank - 1 - columns)))
    product = Op(node.op, _centred(q, zero_point[0]), integers, **given)
    per_channel = [-1, *[1] * (rank - 2)] if node.op == "Conv" else [-1]
    scaled, bias = Op("Mul", product, (scale * scales).reshape(per_channel)), node.input(2)
    if bias is ABSENT:
        return scaled
    shift = Op("Reshape", bias, per_channel) if node.op == "Conv" else Op("Mul", bias, np.float32(given.get("beta", 1)))
    return Op("Add", scaled, shift)


@rewrite(Op("Cast", Op("MatMulInteger|ConvInteger", "q", "weight", named="product")))
def multiply_as_floats(node: Node, product: Node, q: Value, weight: Value) -> Replacement:
    """float(an integer product) -> the float product of the same integers, with constant zero points."""
    zero_point, weight_zero_points = (np.uint8(0) if x is ABSENT else x for x in (product.input(2), product.input(3)))
    fixed = not any(x.varies for x in product.inputs[1:]) and product.input(2).shape in (None, (), (1,))
    if not fixed or node.output.dtype != np.float32 or q.shape is None:
        return None
    if product.op == "ConvInteger":
        weight_zero_points = Op("Reshape", weight_zero_points, [-1, *[1] * (len(shape_of(weight)) - 1)])
    operands = _centred(q, zero_point), _centred(weight, weight_zero_points)
    return Op(product.op.removesuffix("Integer"), *operands, **product.attributes)


@rewrite(Op("MaxPool", "q"))
def pool_bytes_as_floats(node: Node, q: Value) -> Replacement:
    """MaxPool(bytes) -> bytes(MaxPool(floats)), which keeps it in the layout of the convolutions around it."""
    if q.dtype is None or q.dtype not in BYTES:
        return None
    return _clipped_to(q.dtype, Op("MaxPool", Op("Cast", q, to=FLOAT), **node.attributes))


@rewrite(Op("QuantizeLinear", Op("Relu|LeakyRelu", Op("DequantizeLinear", "q", named="source"), named="relu")))
def keep_activation_quantized(node: Node, relu: Node, source: Node, q: Value) -> Replacement:
    """Quantize(relu(Dequantize(q))) -> relu on bytes that carry their scales, and ONNX's rounding."""
    given, wanted = _quantization(source), _quantization(node)
    if not (given and wanted and q.dtype in BYTES and node.output.dtype == q.dtype):
        return None
    if q.made_by("QuantizeLinear"):
        return None  # as arithmetic, it fuses into whatever made q
    looked_up = Op(relu.op, Op("Identity", q, quantization=given), quantization=wanted, **relu.attributes)
    return Op("Identity", looked_up, quantization=None)


def _quantization(node: Node) -> Quantization | None:
    scale, zero_point = node.inputs[1], 0 if node.input(2) is ABSENT else node.inputs[2].scalar
    plain = node.attributes.keys() <= {"axis", "saturate"} and scale.dtype == np.float32
    return Quantization(scale.scalar, zero_point) if plain and scale.scalar and zero_point is not None else None


_DYNAMIC_PRODUCT = Op("Mul", Op("Cast", Op("MatMulInteger", "q", "weight", "zero_point")), Op("Mul", "scale", "scales"))


def lower_dynamic_quantization(graph: Graph, *, per_row: bool) -> bool:
    """Give the products of ONNX Runtime's dynamic quantizer a scale for each token. Returns whether it found any.

    per_row: give each row the scale that it would have alone. This changes what the graph computes for a batch.
    """
    build, quantized, built = GraphBuilder(graph), {}, {}
    for node in graph.nodes:
        with blaming(lower_dynamic_quantization, node):
            if not (found := _dynamic_product(node)):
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


def _dynamic_product(node: Node) -> tuple[Node, np.ndarray, Value] | None:
    """The DynamicQuantizeLinear, the weight less its zero points, and the weight's scales."""
    for names, (_, _, product, _) in _DYNAMIC_PRODUCT.matches(node.output, {}):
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
    q = _clipped_to(np.dtype(np.uint8), Op("Add", Op("Round", Op("Div", x, scale)), zero_point))
    return _centred(q, np.uint8(128)), scale, Op("Sub", zero_point, np.float32(128))


def _centred(q: Any, zero_point: Any) -> Op:
    """Bytes as floats, less their zero point."""
    return Op("Sub", *(Op("Cast", each, to=FLOAT) for each in (q, zero_point)))


def _clipped_to(dtype: np.dtype, whole: Op) -> Op:
    """Whole floats as bytes."""
    limits = np.iinfo(dtype)
    return Op("Cast", Op("Clip", whole, np.float32(limits.min), np.float32(limits.max)), to=CODES[dtype])


@rewrite(Op("Round", Op("Div", "x", "scale")))
def merge_scales(x: Value, scale: Value) -> Replacement:
    """round((a s + b t + c) / u) -> round(a (s / u) + b (t / u) + c / u).

    Every runtime's quantized kernels merge scales so. A result that lay on a tie may then round the other way.
    """
    divided = _divided(x, np.float32(scale.scalar)) if scale.scalar and scale.scalar > 0 and not scale.rank else None
    return divided and Op("Round", divided)


def _divided(x: Value, by: np.float32) -> Op | None:
    node = x.made_by("Add", "Clip", "Mul", "Relu")
    if not (node and trusted(node).elementwise and all_float32(x) and x.is_private) or node.attributes:
        return None
    if node.op == "Mul":
        steps, factor = sorted(node.inputs, key=lambda value: not value.varies)
        return Op("Mul", steps, factor.constant / by) if factor.constant is not None and _is_whole(steps) else None
    inputs = [_divided(v, by) if v.varies else v if v.constant is None else v.constant / by for v in node.inputs]
    return None if any(each is None for each in inputs) else Op(node.op, *inputs)


def _is_whole(x: Value) -> bool:
    """Whether it is bytes less a zero point, or a product of such."""
    node = x.made_by("Cast", "Conv", "Gemm", "MatMul", "Sub")
    return bool(node and (node.inputs[0].dtype in BYTES or _is_whole(node.inputs[0])))


_BYTES = Op("Cast", Op("Clip", Op("Add", Op("Round", "x"), "zero"), "low", "high"), named="cast")


@rewrite(Op("Sub", Op("Cast", _BYTES), "again"))
def skip_bytes(node: Node, cast: Node, x: Value, zero: Value, low: Value, high: Value, again: Value) -> Replacement:
    """float(bytes(clip(round(x) + z))) - z -> clip(round(x)), unless a product would read the bytes."""
    known = None not in (zero.scalar, low.scalar, high.scalar) and zero.scalar == again.scalar and not zero.scalar % 1
    if not known or x.shape != node.output.shape or any(reader.op != "Mul" for reader in node.output.consumers):
        return None
    limits = np.iinfo(dtype) if (dtype := cast.output.dtype) in BYTES else None
    if not (limits and all_float32(x, node.output) and limits.min <= low.scalar <= high.scalar <= limits.max):
        return None
    return Op("Clip", Op("Round", x), *(np.float32(bound.scalar - zero.scalar) for bound in (low, high)))
