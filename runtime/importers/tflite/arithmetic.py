"""TFLite's elementwise operators and reductions."""

import itertools
import math

import numpy as np

from ...ir import Dim, Value
from ...operators import BYTES, axes_of, shape_of
from ...operators.composite import cast
from ...operators.networks.fixed_point import Multiplier, fixed_point_add
from .operation import Operation, Tensor, UnbatchableError, converts

ON_REAL_NUMBERS = {
    "ABS": "Abs", "DIV": "Div", "ELU": "Elu", "EXP": "Exp", "HARD_SWISH": "HardSwish", "LOG": "Log",
    "LOGISTIC": "Sigmoid", "MAXIMUM": "Max", "MINIMUM": "Min", "NEG": "Neg", "SQRT": "Sqrt", "TANH": "Tanh",
}  # fmt: skip
ADD_HEADROOM = 2**20  # TFLite shifts the terms of a sum up by this before it rescales them


def on_real_numbers(o: Operation, *xs: Tensor, ours: str) -> Value:
    return o.from_real(o.op(ours, *map(o.real, xs)))


for _name, _ours in ON_REAL_NUMBERS.items():
    converts(_name, ours=_ours)(on_real_numbers)


@converts("ADD", sign=1)
@converts("SUB", sign=-1)
def add(o: Operation, a: Tensor, b: Tensor, *, sign: int) -> Value:
    if o.output.scale is None:
        return o.from_real(o.op("Add" if sign > 0 else "Sub", o.real(a), o.real(b)))
    common = 2 * float(max(a.scale, b.scale))
    left, right = (Multiplier.of(float(x.scale) / common) for x in (a, b))
    total = Multiplier.of(common / (ADD_HEADROOM * float(o.output.scale)))
    if a.dtype in BYTES and b.dtype in BYTES and (exact := _as_shifted_sum(a, b, o.output, sign, (left, right, total))):
        return o.from_floats(o.op("ShiftedSum", o.floats(a), o.floats(b), **exact))
    terms = (o.op("Mul", o.steps(x), np.float32(factor * ADD_HEADROOM)) for x, factor in ((a, 1), (b, sign)))
    return o.from_steps(o.op("FixedPointAdd", *terms, left=left, right=right, total=total))


def _as_shifted_sum(a: Tensor, b: Tensor, y: Tensor, sign: int, by: tuple[Multiplier, ...]) -> dict[str, int] | None:
    """One rounding that gives what TFLite's three do, for every pair of bytes. There nearly always is one."""
    xs = np.ix_(*(np.arange(256) + np.iinfo(x.dtype).min for x in (a, b)))
    terms = (xs[0] - a.zero_point) * ADD_HEADROOM, (xs[1] - b.zero_point) * ADD_HEADROOM * sign
    wanted = fixed_point_add(*terms, left=by[0], right=by[1], total=by[2]).astype(np.int64) + y.zero_point
    factors = np.array([by[0].factor, sign * by[1].factor]) * by[2].factor * ADD_HEADROOM
    limits, shift = np.iinfo(y.dtype), 31 - int(np.abs(wanted).max() + 2).bit_length()
    if shift < 16 or np.abs(factors).max() * 2**shift >= 2**30:
        return None
    for nudges in sorted(itertools.product(range(-2, 3), repeat=2), key=lambda pair: math.hypot(*pair)):
        left, right = (round(each) for each in factors * 2**shift + nudges)
        least = (wanted.clip(limits.min, limits.max) << shift) - (xs[0] * left + xs[1] * right)
        offset = int(least.max(where=wanted > limits.min, initial=-(2**40)))  # beyond a limit, any value will do
        if -(2**40) < offset < least.min(where=wanted < limits.max, initial=2**40) + 2**shift:
            offset = (offset + 2**31) % 2**32 - 2**31  # the terms may wrap, since their sum does not
            return {"left": left, "right": right, "offset": offset, "shift": shift}
    return None


@converts("MUL")
def mul(o: Operation, a: Tensor, b: Tensor) -> Value:
    if o.output.scale is None:
        return o.from_real(o.op("Mul", o.real(a), o.real(b)))
    return o.rescaled(o.op("Mul", o.steps(a), o.steps(b)), Multiplier.of(a.scale * b.scale / o.output.scale))


@converts("SQUARED_DIFFERENCE")
def squared_difference(o: Operation, a: Tensor, b: Tensor) -> Value:
    difference = o.op("Sub", o.real(a), o.real(b))
    return o.from_real(o.op("Mul", difference, difference))


@converts("RSQRT")
def rsqrt(o: Operation, x: Tensor) -> Value:
    return o.from_real(o.op("Reciprocal", o.op("Sqrt", o.real(x))))


@converts("GELU")
def gelu(o: Operation, x: Tensor) -> Value:
    return o.from_real(o.op("Gelu", o.real(x), approximate="tanh" if o.option("Approximate") else "none"))


@converts("QUANTIZE")
def quantize(o: Operation, x: Tensor) -> Value:
    if x.scale is None:
        return o.from_real(x.value)
    return o.rescaled(o.steps(x), Multiplier.of(float(x.scale) / float(o.output.scale)))


@converts("DEQUANTIZE")
def dequantize(o: Operation, x: Tensor) -> Value:
    return cast(o.op, o.real(x), np.float32)


@converts("RELU", activation=1)
@converts("RELU_N1_TO_1", activation=2)
@converts("RELU6", activation=3)
def relu(o: Operation, x: Tensor, *, activation: int) -> Value:
    o.activation = activation
    return o.from_real(x.value) if x.scale is None else o.rescaled(o.steps(x), Multiplier.of(x.scale / o.output.scale))


@converts("PRELU")
def prelu(o: Operation, x: Tensor, slope: Tensor) -> Value:
    if x.scale is None:
        return o.op("PRelu", x.value, o.real(slope))
    steps = o.steps(x)
    above = o.rescaled(steps, Multiplier.of(x.scale / o.output.scale))
    below = o.rescaled(o.op("Mul", steps, o.steps(slope)), Multiplier.of(x.scale * slope.scale / o.output.scale))
    sides = (cast(o.op, side, np.float32) for side in (below, above))
    return o.from_floats(o.op("Where", o.op("Less", steps, np.float32(0)), *sides))


@converts("LEAKY_RELU")
def leaky_relu(o: Operation, x: Tensor) -> Value:
    alpha = np.float32(o.option("Alpha"))
    return prelu(o, x, Tensor("alpha", alpha.dtype, abs(alpha), value=o.build.constant(np.sign(alpha))))


def _last_axis_is_own(x: Tensor) -> None:
    if isinstance(shape_of(x.value)[-1], Dim):
        raise UnbatchableError


@converts("SOFTMAX")
def softmax(o: Operation, x: Tensor) -> Value:
    _last_axis_is_own(x)
    return o.from_real(o.op("Softmax", o.op("Mul", o.real(x), np.float32(o.option("Beta"))), axis=-1))


@converts("L2_NORMALIZATION")
def l2_normalization(o: Operation, x: Tensor) -> Value:
    _last_axis_is_own(x)
    real = o.real(x)
    return o.from_real(o.op("Div", real, o.op("Max", o.op("ReduceL2", real, [-1]), np.float32(1e-6))))


def _reduced(o: Operation, name: str, x: Value, axes: Tensor) -> Value:
    given = np.ravel(axes.constant).astype(np.int64)
    return o.op(name, x, given, keepdims=int(o.option("KeepDims"))) if given.size else x


@converts("MEAN")
def mean(o: Operation, x: Tensor, axes: Tensor) -> Value:
    if x.scale is None:
        return _reduced(o, "ReduceMean", x.value, axes)
    count = math.prod(x.shape[axis] for axis in axes_of(axes.constant, len(x.shape)))
    sums = o.op("Round", o.op("Mul", _reduced(o, "ReduceMean", o.steps(x), axes), np.float32(count)))
    whole, shift = Multiplier.of(float(x.scale) / float(o.output.scale)), count.bit_length() - 1
    return o.rescaled(sums, Multiplier(whole.significand * 2**shift // count, whole.shift - shift))


@converts("SUM")
def sum_(o: Operation, x: Tensor, axes: Tensor) -> Value:
    return o.from_real(_reduced(o, "ReduceSum", o.real(x), axes))


@converts("REDUCE_MAX")
def reduce_max(o: Operation, x: Tensor, axes: Tensor) -> Value:
    return _reduced(o, "ReduceMax", x.value, axes)


@converts("ARG_MAX")
def arg_max(o: Operation, x: Tensor, axis: Tensor) -> Value:
    return cast(o.op, o.op("ArgMax", x.value, axis=axis.constant.item(), keepdims=0), o.output.dtype)
