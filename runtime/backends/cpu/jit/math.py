"""Functions of float32 vectors, within a few units in the last place. NaN gives NaN."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from .function import Function
from .values import Expr, fma, intrinsic, maximum, minimum, where

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of the significand

ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(6)]
# The rest are weighted least-squares fits, iterated toward the smallest largest error.
EXP_TAIL = [0.500000006, 0.166665431, 0.0416662825, 0.00836657305, 0.00139464267]
"""(e^r - 1 - r) / r^2, for |r| <= ln(2) / 2"""
EXP2 = [1.0, 0.693146978, 0.24022242, 0.0555073376, 0.00967151798, 0.00132647423]
"""2^r, for |r| <= 1/2"""
TAIL_END = 6.0
LOG2_TAIL = [
    -1.0, -1.15111166, -0.459136251, -0.0527529683, 0.00747758942, -0.000479492959, -3.61757381e-05, 6.4664105e-06,
]  # fmt: skip
"""log2 of `normal_tail`, from 0 to TAIL_END"""
ROUGH_END, ROUGH_CDF = 3.4, [0.394307494, -0.0598367471, 0.00672093822, -0.000416214651, 1.05998339e-05]
"""(the normal's cumulative distribution - 1/2) / x, in powers of x^2. At its end, that distribution is taken as 1."""


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    """n, plus the rounder, and e^r - 1, where x = n ln 2 + r."""
    shifted = fma(x, 1 / math.log(2), ROUNDER)
    n = shifted - ROUNDER
    r = fma(n, 0.693359375 - math.log(2), fma(n, -0.693359375, x))  # the first part times n is exact
    return shifted, fma(r * r, polynomial(r, EXP_TAIL), r)


def _power_of_two(n: Expr) -> Expr:
    return ((n + 127) << 23).view(np.float32)


def exp(x: Expr) -> Expr:
    shifted, rest = _reduce(minimum(89.0, maximum(-104.0, x)))
    n = shifted.view(np.int32) - int(np.float32(ROUNDER).view(np.int32))
    return (rest + 1.0) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))  # in halves, to reach 0 and infinity


def exp_of_negative(x: Expr) -> Expr:
    """For x <= 0. Results that would be near subnormal are 0, since subnormals slow all that follows."""
    shifted, rest = _reduce(x)
    scale = _power_of_two(shifted.view(np.int32))
    return where(x < -80.0, 0.0, fma(rest, scale, scale))


def log(x: Expr) -> Expr:
    tiny = x < 2.0**-126
    bits = where(tiny, x * 2.0**24, x).view(np.int32)
    n = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    m = (bits - (n << 23)).view(np.float32)  # x = m 2^n, with m between sqrt(1/2) and sqrt(2)
    s = (m - 1.0) / (m + 1.0)
    series = s * polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    result = fma(n.to(np.float32) - where(tiny, 24.0, 0.0), math.log(2), series)
    return where(x == 0.0, -math.inf, where(x == math.inf, x, where(x > 0.0, result, math.nan)))


def sigmoid(x: Expr) -> Expr:
    small = exp_of_negative(-abs(x))
    return where(x < 0.0, small, 1.0) / (small + 1.0)


def expm1_of_negative(x: Expr) -> Expr:
    """e^x - 1 for x <= 0, with no cancellation near 0."""
    shifted, rest = _reduce(maximum(-40.0, x))
    scale = _power_of_two(shifted.view(np.int32))
    return fma(rest, scale, scale - 1.0)


def tanh(x: Expr) -> Expr:
    less_one = expm1_of_negative(abs(x) * -2.0)
    return intrinsic("copysign", less_one / (less_one + 2.0), x)


def normal_tail(x: Expr) -> Expr:
    """The chance that a standard normal exceeds |x|, within 1e-7."""
    power = polynomial(minimum(TAIL_END, abs(x)), LOG2_TAIL)
    shifted = power + ROUNDER
    return polynomial(power - (shifted - ROUNDER), EXP2) * _power_of_two(shifted.view(np.int32))


def erf(x: Expr) -> Expr:
    near = x * polynomial(x * x, ERF_SERIES)
    return where(abs(x) < 0.5, near, intrinsic("copysign", fma(normal_tail(x * math.sqrt(2)), -2.0, 1.0), x))


def gelu(x: Expr) -> Expr:
    return fma(-minimum(TAIL_END, abs(x)), normal_tail(x), maximum(0.0, x))


def rough_gelu(x: Expr) -> Expr:
    """Within 1.2e-3, in half the instructions."""
    x = maximum(-ROUGH_END, x)
    near = minimum(ROUGH_END, x)
    return x * fma(near, polynomial(near * near, ROUGH_CDF), 0.5)


def gelu_tanh(x: Expr) -> Expr:
    return x * sigmoid(x * fma(x * x, 0.044715 * math.sqrt(8 / math.pi), math.sqrt(8 / math.pi)))


def across_lanes(combine: Callable[[Expr, Expr], Expr], x: Expr) -> Expr:
    """Combine all the lanes in a fixed order, leaving the result in each."""
    distance = x.type.lanes
    while distance := distance // 2:
        x = combine(x, x.shuffle([lane ^ distance for lane in range(x.type.lanes)]))
    return x


class Total:
    """Vectors combined in four chains, which overlap their latencies. Feed it from `f.vectors(count, Total.CHAINS)`."""

    CHAINS = 4

    def __init__(self, f: Function, combine: Callable[[Expr, Expr], Expr]) -> None:
        self._combine, self._chains = combine, deque(f.variable(0.0) for _ in range(self.CHAINS))

    def add(self, vector: Expr) -> None:
        self._chains[0].set(self._combine(vector, self._chains[0].value))
        self._chains.rotate()

    @property
    def value(self) -> Expr:
        """In every lane."""
        return across_lanes(self._combine, reduce(self._combine, (chain.value for chain in self._chains)))


def transposed(rows: Sequence[Expr]) -> list[Expr]:
    """The columns of a square of vectors."""
    lanes, rows = len(rows), list(rows)
    half = lanes // 2
    low, high = ([start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half))
    for _ in range(half.bit_length()):
        rows = [rows[i].shuffle(order, rows[i + half]) for i in range(half) for order in (low, high)]
    return rows
