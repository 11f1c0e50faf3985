"""The precisions that a model's layers can run in, and a choice among them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from ....runtime import PRECISIONS
from ...rows import Rows
from .difference import Difference

Precisions = dict[str, str]
"""Of each layer that has a choice, by name. Any other runs in float32."""

HOPELESS = {"float32": 0.0, "int16": 1e-5, "int8": 1e-2}
"""One product alone is about this far out, so only a larger tolerance is worth the time to prepare it."""
NORM_LEEWAY = 2
"""Two samples of like data give typical norms within this factor."""


def precisions_within(tolerance: float | None) -> list[str]:
    """Widest first."""
    return [name for name in PRECISIONS if name == "float32" or HOPELESS[name] < (tolerance or 0)]


def widened(precision: str) -> str:
    return PRECISIONS[max(PRECISIONS.index(precision) - 1, 0)]


Call = Any
"""A runner's own form of some rows. It has a length, and `only` picks from them."""


class Narrowable(Protocol):
    """A model's runner, as far as a tolerance needs it."""

    model_seconds: float

    def calls(self, rows: Rows) -> Iterable[Call]: ...

    def uniform(self, precision: str) -> Precisions: ...

    def measure(self, call: Call, precisions: Precisions) -> list[pa.Array]:
        """What the tolerance applies to."""
        ...

    def labels(self, call: Call, precisions: Precisions) -> list[pa.Array]:
        """The outputs that a small error either leaves alone or changes outright."""
        ...

    def layer_seconds(self, call: Call) -> dict[str, float]: ...


def row_errors(found: list[pa.Array], expected: list[pa.Array], typical_norms: list[float]) -> np.ndarray:
    """Each row's worst, over the outputs."""
    outputs = zip(found, expected, typical_norms, strict=True)
    return np.max([Difference.of(a, b).errors(max(n, 1e-38)) for a, b, n in outputs], axis=0)


@dataclass(frozen=True)
class Choice:
    """How one model is to run."""

    precisions: Precisions
    typical_norms: list[float]
    """Of each measured output, in the sample."""
    sample_rows: int
    sample_error: float
    """The worst."""

    @property
    def is_narrow(self) -> bool:
        return any(precision != "float32" for precision in self.precisions.values())

    @property
    def narrowness(self) -> int:
        return sum(map(PRECISIONS.index, self.precisions.values()))

    def is_as_safe_as(self, other: "Choice") -> bool:
        """As wide in every layer, and checked about as strictly: a larger typical norm would hide errors."""
        order, layers = PRECISIONS.index, self.precisions.items()
        is_as_wide = all(order(own) <= order(other.precisions.get(name, "float32")) for name, own in layers)
        norms = zip(self.typical_norms, other.typical_norms, strict=False)  # FLOAT32 has none
        return is_as_wide and all(own <= NORM_LEEWAY * theirs for own, theirs in norms)

    def wider(self) -> "Choice":
        precisions = {name: widened(precision) for name, precision in self.precisions.items()}
        return replace(self, precisions=precisions, sample_rows=0, sample_error=0.0)

    def __str__(self) -> str:
        counts = Counter(self.precisions.values())
        if len(counts) <= 1:
            return next(iter(counts), "float32")
        return " + ".join(f"{counts[name]} {name}" for name in PRECISIONS[::-1] if counts[name]) + " layers"


FLOAT32 = Choice({}, [], 0, 0.0)
"""Until there is a choice, or where none would pay."""
