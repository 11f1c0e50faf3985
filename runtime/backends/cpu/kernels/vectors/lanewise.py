"""Elementwise operators on vectors. Each is written once, and serves fused chains and every kernel's epilogue."""

import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from .....ir import ABSENT, DTYPES, Node, Value
from .....operators import BYTES, INTEGERS, Formula, operator_of
from .....operators.networks.fixed_point import Multiplier
from ...jit import Expr, fma, intrinsic, math, maximum, minimum, where
from ..tuned import NodeFunction

IN_REGISTERS = frozenset(map(np.dtype, (np.float32, bool)))


def passing_nan(pick: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    return lambda *xs: reduce(lambda a, b: where(a != a, a, pick(a, b)), xs)


def _clip(x: Expr, min: Any = None, max: Any = None) -> Expr:
    x = x if min is None else maximum(min, x)
    return x if max is None else minimum(max, x)


def _cast(x: Expr, *, to: int, **_: Any) -> Expr:
    """To bytes, only what has been clipped to their range. NaN becomes the lowest."""
    if DTYPES[to] not in BYTES:
        return x.to(np.float32)
    return maximum(x, float(np.iinfo(DTYPES[to]).min)).to(np.int32).to(DTYPES[to])


def _hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return _clip(fma(x, alpha, beta), 0.0, 1.0)


def _softplus(x: Expr) -> Expr:
    small = math.exp_of_negative(-abs(x))
    rounded = small + 1.0  # the factor below undoes this rounding
    return maximum(0.0, x) + where(rounded == 1.0, small, math.log(rounded) * small / (rounded - 1.0))


def _floor_mul_add(*operands: Expr) -> Expr:
    """The answer is the nearest whole number or the one below. Fused multiply-adds get the remainder's sign exactly."""
    exact = np.float32 if "fma" in operands[0].f.target.features else np.float64
    x, high, low, offset = (operand.to(exact) for operand in operands)
    nearest = intrinsic("rint", fma(x, high, offset))
    remainder = fma(x, low, fma(x, high, offset - nearest))
    return where(remainder < 0.0, nearest - 1.0, nearest).to(np.float32)


def _times(x: Expr, by: Multiplier) -> Expr:
    offset = where(x < 0.0, x.f.literal(0.5 - by.nudge, x.type), 0.5 + by.nudge)
    return intrinsic("floor", fma(x, by.factor, offset))


def _fixed_point_add(a: Expr, b: Expr, *, left: Multiplier, right: Multiplier, total: Multiplier) -> Expr:
    return _times(_times(a.to(np.float64), left) + _times(b.to(np.float64), right), total).to(np.float32)


def _shifted_sum(a: Expr, b: Expr, *, left: int, right: int, offset: int, shift: int) -> Expr:
    return ((a.to(np.int32) * left + b.to(np.int32) * right + offset) >> shift).to(np.float32)


LANEWISE: dict[str, Callable[..., Any]] = {
    "Abs": Expr.__abs__,
    "Add": operator.add,
    "And": operator.and_,
    "Cast": _cast,
    "Ceil": partial(intrinsic, "ceil"),
    "Clip": _clip,
    "Div": operator.truediv,
    "Elu": lambda x, *, alpha=1.0: where(x < 0.0, math.expm1_of_negative(x) * alpha, x),
    "Equal": operator.eq,
    "Erf": math.erf,
    "Exp": math.exp,
    "FixedPointAdd": _fixed_point_add,
    "Floor": partial(intrinsic, "floor"),
    "FloorMulAdd": _floor_mul_add,
    "Gelu": lambda x, *, approximate="none": math.gelu_tanh(x) if approximate == "tanh" else math.gelu(x),
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "Identity": lambda x: x,
    "IsNaN": lambda x: x != x,
    "LeakyRelu": lambda x, *, alpha=0.01: where(x < 0.0, x * alpha if alpha else 0.0, x),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": math.log,
    "Max": passing_nan(maximum),
    "Min": passing_nan(minimum),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "PRelu": lambda x, slope: where(x < 0.0, x * slope, x),
    "Reciprocal": lambda x: 1.0 / x,
    "Relu": lambda x: maximum(0.0, x),
    "Round": partial(intrinsic, "rint"),
    "RoundHalfAway": partial(intrinsic, "round"),
    "ShiftedSum": _shifted_sum,
    "Sigmoid": math.sigmoid,
    "Softplus": _softplus,
    "Sqrt": partial(intrinsic, "sqrt"),
    "Sub": operator.sub,
    "Sum": lambda *xs: reduce(operator.add, xs),
    "Swish": lambda x, *, alpha=1.0: x * math.sigmoid(x * alpha),
    "Tanh": math.tanh,
    "Where": where,
}


ROUGH = ChainMap({"Gelu": lambda x, **_: math.rough_gelu(x)}, LANEWISE)
"""After a product in int8, whose own error is ten times theirs."""


def is_lanewise(node: Node) -> bool:
    """Whether a formula can hold this node: float32 arithmetic, tests and choices, or a Cast to or from it."""
    if node.op not in LANEWISE or node.op == "Identity" or node.pinned or operator_of(node) is None:
        return False
    inputs = [value for value in node.inputs if value is not ABSENT]
    if any(value.shape is None or value.quantization for value in inputs):
        return False
    if node.op == "Cast" and node.output.dtype in BYTES:
        return inputs[0].dtype == np.float32 and _is_clipped(inputs[0], np.iinfo(node.output.dtype))
    if node.op == "Cast":
        return node.output.dtype == np.float32 and inputs[0].dtype in INTEGERS | IN_REGISTERS | {np.dtype(np.float64)}
    return all(value.dtype in IN_REGISTERS for value in inputs)


def _is_clipped(x: Value, limits: np.iinfo) -> bool:
    if moved := x.made_by("Transpose"):
        return _is_clipped(moved.inputs[0], limits)
    clip = x.made_by("Clip")
    bounds = [clip.input(at).scalar if clip else None for at in (1, 2)]
    return all(bound is not None and limits.min <= bound <= limits.max for bound in bounds)


def evaluate(f: NodeFunction, formula: Formula, inputs: Sequence[Expr]) -> Expr:
    return formula.evaluate(inputs, (ROUGH if f.precision == "int8" else LANEWISE).__getitem__, f.vector)
