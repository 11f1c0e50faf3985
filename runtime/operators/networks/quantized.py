"""ONNX's quantized operators, each as the float operator between a DequantizeLinear and a QuantizeLinear."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from ...ir import ABSENT, DTYPES, Node, Quantization, Value
from ..composite import Apply, Tensor, cast, composite
from ..define import BYTES, FLOAT32, INT32, OURS, axis_of, reference, shape_of
from .windows import WINDOW_ATTRIBUTES

MICROSOFT = "com.microsoft"


def dequantize(q: np.ndarray, quantization: Quantization) -> np.ndarray:
    return (q.astype(np.float32) - np.float32(quantization.zero_point)) * np.float32(quantization.scale)


def quantize(x: np.ndarray, quantization: Quantization, dtype: Any) -> np.ndarray:
    steps, limits = x / np.float32(quantization.scale), np.iinfo(dtype)
    if quantization.rounding == "half_even":
        return np.clip(np.rint(steps) + quantization.zero_point, limits.min, limits.max).astype(dtype)
    shifted = (steps + np.float32(quantization.zero_point)).astype(np.float64)  # adding 0.5 is then exact
    return np.clip(np.trunc(shifted + np.copysign(0.5, shifted)), max(limits.min, -127), limits.max).astype(dtype)


def _along(op: Apply, parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or zero point, shaped to broadcast over x."""
    if parameter.shape in ((), (1,)):
        return op("Reshape", parameter, np.zeros(0, np.int64))
    return op("Reshape", parameter, [-1, *[1] * (len(x.shape) - 1 - axis_of(axis, len(x.shape)))])


def _is_per_tensor_or_axis(node: Node) -> bool:
    """Blocks, and types other than float32 and bytes, are left to the delegate."""
    given, scale, zero_point = node.attributes, node.inputs[1], node.input(2)
    unusual = given.get("block_size") or given.get("precision") or given.get("output_dtype", 0) not in (0, 1, 2, 3)
    types = zero_point is ABSENT or zero_point.dtype in BYTES | {node.inputs[0].dtype} - {FLOAT32}
    return not unusual and types and scale.dtype == FLOAT32 and scale.rank in (0, 1)


_linear = partial(composite, domain="", when=_is_per_tensor_or_axis, row_wise=True, own_types=True)


@_linear("DequantizeLinear", types=BYTES | {INT32}, attributes=["block_size", "output_dtype"], folds=False)
def dequantize_linear(
    op: Apply, q: Tensor, scale: Tensor, zero_point: Any = None, *, axis: int = 1, **_: int
) -> Tensor:
    steps = cast(op, q, FLOAT32)
    if zero_point is not None:
        steps = op("Sub", steps, _along(op, cast(op, zero_point, FLOAT32), q, axis))
    return op("Mul", steps, _along(op, scale, q, axis))


@_linear("QuantizeLinear", types=frozenset([FLOAT32]), attributes=["block_size", "precision", "saturate"])
def quantize_linear(
    op: Apply, x: Tensor, scale: Tensor, zero_point: Any = None, *, axis: int = 1, output_dtype: int = 0, **_: int
) -> Tensor:
    steps, dtype = op("Round", op("Div", x, _along(op, scale, x, axis))), DTYPES[output_dtype or 2]
    if zero_point is not None:
        steps, dtype = op("Add", steps, _along(op, cast(op, zero_point, FLOAT32), x, axis)), zero_point.dtype
    return cast(op, op("Clip", steps, np.float32(np.iinfo(dtype).min), np.float32(np.iinfo(dtype).max)), dtype)


def _has_float32_scales(node: Node) -> bool:
    """And a zero point for each, so that every type is known."""
    plain = all(value.dtype in BYTES | {FLOAT32, INT32} for value in node.inputs)
    return plain and all(value.rank in (0, 1) for value in node.inputs if value.dtype == FLOAT32)


def _with_bias(op: Apply, bias: Any, x_scale: Tensor, weight_scale: Tensor) -> list[Tensor]:
    return [] if bias is None else [op("Mul", cast(op, bias, FLOAT32), op("Mul", x_scale, weight_scale))]


@composite("QLinearConv", domain="", when=_has_float32_scales, attributes=["group", *WINDOW_ATTRIBUTES], row_wise=True)
def qlinear_conv(op: Apply, *inputs: Tensor, **attributes: Any) -> Tensor:
    x, weight, result, bias = inputs[:3], inputs[3:6], inputs[6:8], (*inputs[8:], None)[0]
    real = op("DequantizeLinear", *x), op("DequantizeLinear", *weight, axis=0), *_with_bias(op, bias, x[1], weight[1])
    return op("QuantizeLinear", op("Conv", *real, **attributes), *result)


@composite("QLinearMatMul", domain="", when=_has_float32_scales, row_wise=True)
def qlinear_matmul(op: Apply, *inputs: Tensor) -> Tensor:
    a, b = op("DequantizeLinear", *inputs[:3], axis=0), op("DequantizeLinear", *inputs[3:6], axis=-1)
    return op("QuantizeLinear", op("MatMul", a, b), *inputs[6:], axis=0)


@composite("QGemm", domain=MICROSOFT, when=lambda node: _has_float32_scales(node) and len(node.inputs) == 9)
def qgemm(op: Apply, *inputs: Tensor, alpha: float = 1, transA: int = 0, transB: int = 0) -> Tensor:
    a, b = op("DequantizeLinear", *inputs[:3]), op("DequantizeLinear", *inputs[3:6], axis=1 - transB)
    bias = _with_bias(op, inputs[6], inputs[1], inputs[4])
    product = op("Gemm", a, b, *bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return op("QuantizeLinear", product, *inputs[7:])


def _define_qlinear(name: str, arity: int, *attributes: str) -> None:
    def covers(node: Node) -> bool:
        complete = len(node.inputs) == 3 * arity + 2 and not node.attributes.get("channels_last")
        return complete and _has_float32_scales(node)

    @composite(f"QLinear{name}", domain=MICROSOFT, when=covers, attributes=attributes)
    def qlinear(op: Apply, *inputs: Tensor, channels_last: int = 0, **given: Any) -> Tensor:
        real = [op("DequantizeLinear", *inputs[at : at + 3]) for at in range(0, 3 * arity, 3)]
        return op("QuantizeLinear", op(name, *real, **given), *inputs[-2:])


_define_qlinear("Add", 2)
_define_qlinear("Mul", 2)
_define_qlinear("Sigmoid", 1)
_define_qlinear("LeakyRelu", 1, "alpha")
_define_qlinear("GlobalAveragePool", 1)
_define_qlinear("AveragePool", 1, "ceil_mode", "count_include_pad", *WINDOW_ATTRIBUTES)


@composite("QLinearConcat", domain=MICROSOFT, when=_has_float32_scales)
def qlinear_concat(op: Apply, scale: Tensor, zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    real = (op("DequantizeLinear", *inputs[at : at + 3]) for at in range(0, len(inputs), 3))
    return op("QuantizeLinear", op("Concat", *real, axis=axis), scale, zero_point)


def _per_token(x: Value, starts: Value | None = None, *, per_row: bool) -> list[Value]:
    return [Value(FLOAT32, (*shape_of(x)[:-1], 1)) for _ in range(2)]


@reference("DynamicRange", _per_token, domain=OURS, glue=False, outputs=2)
def dynamic_range(x: np.ndarray, starts: Any = None, *, per_row: bool) -> list[np.ndarray]:
    """DynamicQuantizeLinear's scale and zero point, of the whole tensor or of each row, repeated for each token.

    With `starts`, the rows are packed.
    """
    if starts is None:
        starts = range(len(x) + 1) if per_row else (0, len(x))
    scales, zero_points = np.empty((2, *x.shape[:-1], 1), np.float32)
    for rows in itertools.starmap(slice, itertools.pairwise(starts)):
        low, high = x[rows].min(initial=0), x[rows].max(initial=0)
        scales[rows] = scale = (high - low) / np.float32(255) or np.float32(1)
        zero_points[rows] = np.rint(min(-low / scale, 255))
    return [scales, zero_points]
