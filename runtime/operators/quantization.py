"""Between real numbers and the integers that stand for them."""

from typing import Any

import numpy as np

from ..ir import Quantization

BYTES = frozenset(map(np.dtype, ("int8", "uint8")))


def dequantize(q: np.ndarray, quantization: Quantization) -> np.ndarray:
    return (q.astype(np.float32) - np.float32(quantization.zero_point)) * np.float32(quantization.scale)


def quantize(x: np.ndarray, quantization: Quantization, dtype: Any) -> np.ndarray:
    steps, limits = x / np.float32(quantization.scale), np.iinfo(dtype)
    if quantization.rounding == "half_even":
        return np.clip(np.rint(steps) + quantization.zero_point, limits.min, limits.max).astype(dtype)
    shifted = (steps + np.float32(quantization.zero_point)).astype(np.float64)  # adding 0.5 is then exact
    return np.clip(np.trunc(shifted + np.copysign(0.5, shifted)), max(limits.min, -127), limits.max).astype(dtype)
