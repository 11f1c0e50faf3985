"""TFLite's convolutions, pools and dense layers. Ours put channels first, between transposes that rewrites cancel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir import Value
from ...operators import shape_of
from ...operators.composite import cast
from ...operators.networks.fixed_point import Multiplier
from ...operators.networks.windows import Window
from ...operators.tensors.indexing import margins
from .layout import reshaped
from .operation import Operation, Tensor, UnsupportedError, converts

WIDEST_WINDOW = 4096
Product = Callable[[Value, Value], Value]


def _window(o: Operation, x: Value, kernel: Any, dilations: Any = (1, 1)) -> dict[str, Any]:
    given = {"strides": [o.option("StrideH"), o.option("StrideW")], "dilations": list(dilations)}
    window = Window.of(kernel, given | {"auto_pad": "VALID" if o.option("Padding") else "SAME_UPPER"})
    if max(window.span(0), window.span(1), *window.strides) > WIDEST_WINDOW:
        raise UnsupportedError(f"a window or a stride may span at most {WIDEST_WINDOW} pixels")
    return given | {"kernel_shape": list(kernel), "pads": np.transpose(window.padding(shape_of(x)[1:3])).ravel()}


def _slide(o: Operation, name: str, x: Value, *operands: Value, **attributes: Any) -> Value:
    channels_first = o.op("Transpose", x, perm=[0, 3, 1, 2])
    return o.op("Transpose", o.op(name, channels_first, *operands, **attributes), perm=[0, 2, 3, 1])


@converts("MAX_POOL_2D", ours="MaxPool")
@converts("AVERAGE_POOL_2D", ours="AveragePool")
def pool(o: Operation, x: Tensor, *, ours: str) -> Value:
    window = _window(o, x.value, [o.option("FilterHeight"), o.option("FilterWidth")])
    pooled = _slide(o, ours, o.floats(x), **window)
    return o.from_real(pooled) if x.scale is None else o.from_floats(o.op("RoundHalfAway", pooled))


@converts("CONV_2D", order=(0, 3, 1, 2))
@converts("DEPTHWISE_CONV_2D", order=(3, 0, 1, 2))
def conv(o: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, order: tuple[int, ...]) -> Value:
    _require_scales_along(order[0], weight)
    _, depth, *kernel = (weight.shape[axis] for axis in order)
    window = _window(o, x.value, kernel, [o.option("DilationHFactor"), o.option("DilationWFactor")])
    if x.scale is not None or weight.scale is None:
        x, window["pads"] = _unpadded(x, window["pads"])

    def product(left: Value, right: Value) -> Value:
        return _slide(o, "Conv", left, o.op("Transpose", right, perm=order), group=x.shape[3] // depth, **window)

    return _layer(o, product, x, weight, bias, symmetric=np.isscalar(weight.scale))


def _require_scales_along(axis: int, weight: Tensor) -> None:
    if np.shape(weight.scale) not in ((), (weight.shape[axis], *[1] * (len(weight.shape) - 1 - axis))):
        raise ValueError(f"{weight.name!r} must have one scale, or one for each output channel")


def _unpadded(x: Tensor, pads: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """A PAD with zeros before a convolution becomes more of the convolution's own padding."""
    pad = x.value.made_by("Pad")
    if pad and pad.inputs[2].scalar == x.zero_point:
        rows, *sizes, channels = margins(4, pad.ints("pads", 1))
        if not any(rows + channels):
            return replace(x, value=pad.inputs[0]), pads + np.transpose(sizes).ravel()
    return x, pads


@converts("FULLY_CONNECTED")
def fully_connected(o: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Value:
    if o.option("WeightsFormat"):
        raise UnsupportedError("shuffled weights are not supported")
    _require_scales_along(0, weight)
    width, depth = weight.shape
    rows = replace(x, value=reshaped(o, x.value, [-1, depth]))

    def product(left: Value, right: Value) -> Value:
        return o.op("MatMul", left, o.op("Transpose", right))

    y = _layer(o, product, rows, weight, bias, symmetric=not o.option("AsymmetricQuantizeInputs"))
    return reshaped(o, y, [*x.shape[:-1], width]) if o.option("KeepNumDims") else y


def _layer(o: Operation, product: Product, x: Tensor, weight: Tensor, bias: Tensor | None, *, symmetric: bool) -> Value:
    def biased(y: Value) -> Value:
        return o.op("Add", y, bias.constant.astype(np.float32)) if bias else y

    if weight.scale is None:
        return o.from_real(biased(product(o.real(x), o.build.constant(weight.constant))))
    integers, scales = o.build.constant(np.float32(weight.constant) - weight.zero_point), np.squeeze(weight.scale)
    if x.scale is None:
        steps, scale = _quantized_by_row(o, x.value, symmetric=symmetric)
        sums = product(steps, integers)
        if shape_of(sums)[:-1] != shape_of(scale)[:-1]:
            scale = o.op("Slice", scale, [0, 0], shape_of(sums)[1:3], [1, 2])
        return o.from_real(biased(o.op("Mul", sums, o.op("Mul", scale, scales))))
    # TFLite multiplies the scales of uint8 models in float32, and rounds a dense layer only once.
    scales = x.scale * scales.astype(np.float32 if x.dtype == np.uint8 else np.float64)
    sums = biased(product(o.steps(x), integers))
    return o.rescaled(sums, Multiplier.of(scales / np.float64(o.output.scale)), twice=len(weight.shape) == 4)


def _quantized_by_row(o: Operation, x: Value, *, symmetric: bool) -> tuple[Value, Value]:
    """What a hybrid layer does to its float input: the steps, and the scale of each pixel's row."""
    clip = x.made_by("Clip")
    measured = o.op("Abs", x) if symmetric and not (clip and clip.input(1).scalar == 0) else x
    scale, zero_point = o.build.ops("DynamicRange", measured, per_row=True)
    if symmetric:
        scale = o.op("Mul", scale, np.float32(255 / 127))
    steps = o.op("RoundHalfAway", o.op("Mul", x, o.op("Reciprocal", scale)))
    if symmetric:  # as bytes, for the integer kernels
        clipped = o.op("Clip", steps, np.float32(-127), np.float32(127))
        return cast(o.op, cast(o.op, clipped, np.int8), np.float32), scale
    return o.op("Min", steps, o.op("Sub", np.float32(255), zero_point)), scale
