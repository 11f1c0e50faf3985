"""Rewrites that turn quantized products into products of integers, which kernels can compute exactly from bytes.

Everything else in a quantized graph becomes float arithmetic between Casts, and fuses as any other does.
"""

import numpy as np

from ...editing import Op, Replacement, rewrite
from ...ir import ABSENT, FLOAT, Node, Quantization, Value
from ...operators import BYTES, axis_of, operator_of, permutation, shape_of
from .requantize import centred, clipped_to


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
    integers = centred(w, zero_points.reshape(-1, *[1] * (rank - 1 - columns)))
    product = Op(node.op, centred(q, zero_point[0]), integers, **given)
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
    operands = centred(q, zero_point), centred(weight, weight_zero_points)
    return Op(product.op.removesuffix("Integer"), *operands, **product.attributes)


@rewrite(Op("MaxPool", "q"))
def pool_bytes_as_floats(node: Node, q: Value) -> Replacement:
    """MaxPool(bytes) -> bytes(MaxPool(floats)), which keeps it in the layout of the convolutions around it."""
    if q.dtype is None or q.dtype not in BYTES:
        return None
    return clipped_to(q.dtype, Op("MaxPool", Op("Cast", q, to=FLOAT), **node.attributes))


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
