"""Arrow values as the numbers that a model takes. Rounding to a float is allowed; any other loss is not."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ....rows.arrays import NO_ROWS, arrow_type, decoded, from_numpy, is_text, null_rows, to_numpy, value_type


@dataclass
class Numbers:
    values: np.ndarray
    nulls: np.ndarray
    """The positions of nulls."""
    unfit: np.ndarray
    """The positions of values that the type cannot hold."""

    def filled(self, missing: Any, dtype: np.dtype) -> np.ndarray:
        """As `dtype`, with the model's own missing value for each null."""
        fills = missing is not None and len(self.nulls) > 0
        values = self.values.astype(dtype, copy=fills)
        if fills:
            values[self.nulls] = missing
        return values

    def valid_only(self) -> pa.Array:
        """With nulls wherever there is no good value."""
        absent = np.zeros(len(self.values), bool)
        absent[self.nulls] = absent[self.unfit] = True
        return pa.array(self.values, mask=absent) if absent.any() else from_numpy(self.values)


def holds_numbers(type_: pa.DataType) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return is_text(type_) or any(is_kind(value_type(type_)) for is_kind in kinds)


def to_numbers(array: pa.Array, dtype: np.dtype, decimal: Any) -> Numbers:
    """With no copy where the types agree."""
    array = decoded(array)
    nulls, unfit = null_rows(array), NO_ROWS
    if len(nulls) == len(array):
        return Numbers(np.zeros(len(array), dtype), nulls, unfit)
    if pa.types.is_decimal(array.type):
        array, decimal = array.cast(pa.float64() if dtype.kind == "f" else pa.string()), None
    if is_text(array.type):
        from ....sources.numbers.convert import convert

        array, failures = convert(array, arrow_type(dtype), decimal)
        unfit = np.array(sorted(failures), np.int64)
        nulls = np.setdiff1d(null_rows(array), unfit)
    source = to_numpy(array)
    if source.dtype == dtype:
        return Numbers(source, nulls, unfit)
    values, changed = _cast(source, dtype)
    if len(changed):
        if source.dtype.kind == "f":  # pandas has only NaN for a missing integer
            nulls = np.union1d(nulls, np.setdiff1d(changed[np.isnan(source[changed])], unfit))
        unfit = np.union1d(unfit, np.setdiff1d(changed, nulls))
    return Numbers(values, nulls, unfit)


def _cast(source: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The values, and the positions of those that overflowed or lost a fraction."""
    if dtype.kind == "f" or np.can_cast(source.dtype, dtype):
        with suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
            return source.astype(dtype), NO_ROWS
    with np.errstate(all="ignore"):
        values = source.astype(dtype)
        if dtype.kind == "f":
            return values, np.flatnonzero(np.isinf(values) & np.isfinite(source))
        changed = values != source
        if source.dtype.kind == "f" and dtype.kind != "b":  # where casts saturate, 2**63 seems to survive
            changed |= source >= np.float64(np.iinfo(dtype).max + 1)
    return values, np.flatnonzero(changed)
