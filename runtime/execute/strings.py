"""A string tensor that stays in Arrow's memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class ArrowStrings:
    """Kernels that know of it read `array`. For the others, `np.asarray` makes a Python object for each cell."""

    array: Any
    shape: tuple[int, ...]
    dtype = np.dtype(object)

    def reshape(self, shape: tuple[int, ...]) -> "ArrowStrings":
        return ArrowStrings(self.array, shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array.to_pylist(), object).reshape(self.shape)
