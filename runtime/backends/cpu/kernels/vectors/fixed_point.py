"""TFLite's roundings on vectors, so that they fuse as any elementwise operator does."""

from functools import partial

import numpy as np

from .....operators.networks.fixed_point import Multiplier
from ...jit.values import Expr, fma, intrinsic, where
from .lanewise import LANEWISE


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


LANEWISE.update(FloorMulAdd=_floor_mul_add, FixedPointAdd=_fixed_point_add, RoundHalfAway=partial(intrinsic, "round"))
