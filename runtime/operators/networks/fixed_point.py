"""TFLite's roundings, on whole numbers that are held as float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..define import FLOATS, OURS, like_input, reference
from ..tensors.elementwise import broadcasts


@dataclass(frozen=True)
class Multiplier:
    """A factor as TFLite keeps it, `significand / 2**31 * 2**shift`: one, or one for each channel.

    TFLite rounds `x * significand / 2**31` with halves going up, then shifts that right with halves going away from
    zero. The two roundings together are `floor(x * factor + 0.5 + sign(x) * nudge)`.
    """

    significand: Any
    shift: Any

    @staticmethod
    def of(real: Any) -> "Multiplier":
        fraction, shift = np.frexp(np.float64(real))
        return Multiplier(np.floor(fraction * 2**31 + 0.5), shift)

    @property
    def factor(self) -> Any:
        return np.ldexp(self.significand, self.shift - 31)

    @property
    def nudge(self) -> Any:
        return np.ldexp(0.5, self.shift) * (self.shift < 0)

    def times(self, x: np.ndarray) -> np.ndarray:
        return np.floor(x * self.factor + (0.5 + np.sign(x) * self.nudge))


@reference("FloorMulAdd", broadcasts, domain=OURS, types=FLOATS, elementwise=True)
def floor_mul_add(x: np.ndarray, high: np.ndarray, low: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The factor is in two parts, since it has more bits than a float32."""
    return np.floor(x * (np.float64(high) + low) + offset).astype(np.float32)


@reference("FixedPointAdd", broadcasts, domain=OURS, types=FLOATS, elementwise=True)
def fixed_point_add(a: np.ndarray, b: np.ndarray, *, left: Multiplier, right: Multiplier, total: Multiplier) -> Any:
    """One operator, since the terms have more bits than a float32."""
    return total.times(left.times(a.astype(float)) + right.times(b.astype(float))).astype(np.float32)


@reference("ShiftedSum", broadcasts, domain=OURS, types=FLOATS, elementwise=True)
def shifted_sum(a: np.ndarray, b: np.ndarray, *, left: int, right: int, offset: int, shift: int) -> np.ndarray:
    """In int32, which wraps."""
    return ((a.astype(np.int32) * left + b.astype(np.int32) * right + offset) >> shift).astype(np.float32)


@reference("RoundHalfAway", like_input, domain=OURS, types=FLOATS, elementwise=True)
def round_half_away(x: np.ndarray) -> np.ndarray:
    return np.trunc(x + np.copysign(0.5, x, dtype=float)).astype(np.float32)
