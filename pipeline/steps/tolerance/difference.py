"""How far two columns of results are apart."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...wording import count


@dataclass(frozen=True)
class Difference:
    errors: np.ndarray
    """For each row: the distance relative to the norm for floats; else 0 if it is equal and infinity if not."""

    def rows_over(self, tolerance: float) -> int:
        return int((self.errors > tolerance).sum())

    def describe(self, tolerance: float) -> str:
        worst, rows = self.errors[np.isfinite(self.errors)].max(initial=0), count(len(self.errors), "row")
        if over := self.rows_over(tolerance):
            amount = f", by up to {worst:.1e}" if worst > tolerance else ""
            return f"differs in {over:,} of {rows}{amount}"
        return f"within {worst:.1e} in {rows}" if worst else f"identical in {rows}"


def compare(found: pa.Array, expected: pa.Array) -> Difference | None:
    """None if the two hold different kinds of things. `expected` may give numbers as text, as a CSV file does."""
    rows = len(found)
    ours, theirs = _leaves(found, np.arange(rows)), _leaves(expected, np.arange(rows))
    if ours.keys() != theirs.keys():
        return None
    distance, norm = np.zeros(rows), np.zeros(rows)
    for field, (values, owners) in ours.items():
        reference, reference_owners = theirs[field]
        if not np.array_equal(owners, reference_owners) or (terms := _squares(values, reference)) is None:
            return None
        distance += np.bincount(owners, terms[0], rows)
        norm += np.bincount(owners, terms[1], rows)
    # A row near zero is held to the typical norm: its own would turn rounding into a large error.
    return Difference(np.sqrt(distance / np.maximum(norm, norm.sum() / max(rows, 1) or 1)))


def _squares(values: pa.Array, reference: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    """For each value, its squared distance from the reference, and the reference's square."""
    try:
        if not pa.types.is_floating(values.type):
            unequal = [a != b for a, b in zip(values.to_pylist(), reference.cast(values.type).to_pylist(), strict=True)]
            return np.where(unequal, math.inf, 0), np.zeros(len(values))
        a, b = (side.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for side in (values, reference))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, (a - b) ** 2)
        return np.where(np.isnan(gap), math.inf, gap), np.nan_to_num(b**2, posinf=0)


def _leaves(array: pa.Array, owners: np.ndarray, field: str = "") -> dict[str, tuple[pa.Array, np.ndarray]]:
    """The plain values under each struct field, with the row that each belongs to."""
    if isinstance(array, pa.ExtensionArray):
        return _leaves(array.storage, owners, field)
    if isinstance(array, pa.StructArray):
        children = zip(array.type.names, array.flatten(), strict=True)
        return {
            key: leaf for name, child in children for key, leaf in _leaves(child, owners, f"{field}.{name}").items()
        }
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) and not pa.types.is_map(array.type):
        lengths = pc.call_function("list_value_length", [array]).fill_null(0).to_numpy()
        return _leaves(array.flatten(), owners.repeat(lengths), field)
    return {field: (array, owners)}
