"""How far two columns of results are apart."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...rows.arrays import is_list, list_lengths, null_rows, to_numpy
from ...wording import count

FINE = 1e-3  # the rounding of float32, generously. With coarser numbers, some values are always far out.
NOISE = 1e-6  # however small a value is, as it may be the difference of two near 1
TIES = 0.25  # the share of the labels that may lie on a tie
UNSTEADY = 10  # times what the last bits of the inputs do to a value, which is then all rounding


@dataclass(frozen=True)
class Difference:
    """Each array has an entry for each row."""

    distances: np.ndarray
    """Between the floats. Infinite unless NaN and infinity are in the same places."""
    norms: np.ndarray
    """Of the floats that were expected."""
    unequal: np.ndarray
    """Whether anything else differs, such as a label."""

    @classmethod
    def of(cls, found: pa.Array, expected: pa.Array) -> "Difference":
        """Total, if they cannot be compared."""
        rows = len(found)
        return compare(found, expected) or cls(np.full(rows, np.inf), np.zeros(rows), np.ones(rows, bool))

    @property
    def typical_norm(self) -> float:
        return float(np.median(self.norms)) if len(self.norms) else 0.0

    def errors(self, typical_norm: float | None = None) -> np.ndarray:
        """A row near zero is held to the typical norm: its own would turn rounding into a large error."""
        floor = self.typical_norm if typical_norm is None else typical_norm
        return np.where(self.unequal, np.inf, self.distances / np.maximum(self.norms, floor or 1))

    def rows_over(self, tolerance: float) -> int:
        return int((self.errors() > tolerance).sum())

    def describe(self, tolerance: float = np.inf) -> str:
        errors = self.errors()
        worst, rows = errors[np.isfinite(errors)].max(initial=0), count(len(errors), "row")
        if over := int(((errors > tolerance) | np.isinf(errors)).sum()):
            amount = f", by up to {worst:.1e}" if worst > tolerance else ""
            return f"differs in {over:,} of {rows}{amount}"
        return f"within {worst:.1e} in {rows}" if worst else f"identical in {rows}"


@np.errstate(all="ignore")
def compare(found: pa.Array, expected: pa.Array) -> Difference | None:
    """None if the two hold different kinds of things. `expected` may give numbers as text, as a CSV file does."""
    rows = len(found)
    ours, theirs = _leaves(found, np.arange(rows)), _leaves(expected, np.arange(rows))
    if ours.keys() != theirs.keys():
        return None
    distances, norms, unequal = np.zeros(rows), np.zeros(rows), np.zeros(rows, bool)
    for field, (values, owners) in ours.items():
        reference, reference_owners = theirs[field]
        if not np.array_equal(owners, reference_owners):
            return None
        try:
            if pa.types.is_floating(values.type):
                exact = _floats(reference)
                distances += np.bincount(owners, _gaps(_floats(values), exact) ** 2, rows)
                norms += np.bincount(owners, np.nan_to_num(exact**2, posinf=0), rows)
            elif not values.equals(reference := reference.cast(values.type)):
                unequal[owners[[a != b for a, b in zip(values.to_pylist(), reference.to_pylist(), strict=True)]]] = True
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
    return Difference(np.sqrt(distances), np.sqrt(norms), unequal)


def differs(found: pa.Array, expected: pa.Array, rounding: float, nudged: pa.Array | None = None) -> bool:
    """Whether two results of one model are further apart than rounding explains.

    Each value is held to its own size plus the typical one, so that a huge value hides no other. `nudged` is what
    `expected` becomes when the last bits of the inputs change. Beside floats, labels are not judged: they may be ties.
    """
    if (whole := compare(found, expected)) is None or rounding == np.inf:
        return whole is None
    ours, exact, moved = (_all_floats(each) for each in (found, expected, expected if nudged is None else nudged))
    is_coarse = rounding > FINE
    if not len(exact):
        pairs = zip(_all_values(found), _all_values(expected), strict=True)
        unequal = np.concatenate([(compare(*pair) or whole).unequal for pair in pairs])
        return bool(whole.unequal.sum() > 1 and unequal.mean() > TIES * (1 + is_coarse))
    sizes = np.abs(np.nan_to_num(exact, posinf=0, neginf=0))
    typical = np.quantile(sizes[sizes > 0], 0.5, method="lower") if sizes.any() else 0
    gaps, unsteady = _gaps(ours, exact), _gaps(moved if len(moved) == len(exact) else exact, exact)
    allowed = NOISE + rounding * (sizes + typical) + UNSTEADY * np.maximum(unsteady, np.median(unsteady))
    # A value or two may be near 0 by chance, and then say little of the rounding.
    return bool((gaps > allowed * (1 if len(gaps) > 2 else 100)).mean() > TIES * is_coarse)


def _all_values(array: pa.Array) -> list[pa.Array]:
    return [values for values, _ in _leaves(array, np.arange(len(array))).values()]


def _all_floats(array: pa.Array) -> np.ndarray:
    floats = (_floats(each) for each in _all_values(array) if pa.types.is_floating(each.type))
    return np.concatenate([np.empty(0), *floats])


def _floats(array: pa.Array) -> np.ndarray:
    values = to_numpy(array if pa.types.is_floating(array.type) else array.cast(pa.float64(), safe=False)).astype(float)
    values[null_rows(array)] = np.nan
    return values


@np.errstate(all="ignore")
def _gaps(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    gaps = np.where((found == expected) | (np.isnan(found) & np.isnan(expected)), 0, np.abs(found - expected))
    return np.where(np.isnan(gaps), np.inf, gaps)


def _leaves(array: pa.Array, owners: np.ndarray, field: str = "") -> dict[str, tuple[pa.Array, np.ndarray]]:
    """The plain values under each struct field, with the row that each belongs to."""
    if isinstance(array, pa.ExtensionArray):
        return _leaves(array.storage, owners, field)
    if isinstance(array, pa.StructArray):
        children = zip(array.type.names, array.flatten(), strict=True)
        return dict(leaf for name, child in children for leaf in _leaves(child, owners, f"{field}.{name}").items())
    if is_list(array.type) and not pa.types.is_map(array.type):
        return _leaves(array.flatten(), owners.repeat(list_lengths(array)), field)
    return {field: (array, owners)}
