"""Check what a caller binds against what the model declares, before any kernel sees it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import RunError
from ..ir.dims import Dim, differ, show
from ..ir.graph import Value
from .strings import ArrowStrings


def checked(data: Any, declared: Value) -> Any:
    """A read-only view of the data: nothing is copied, and no kernel can write to it."""
    if declared.dtype is None:
        return data
    if declared.dtype == object and hasattr(data, "to_pylist"):
        data = ArrowStrings(data, (len(data),) + (1,) * ((declared.rank or 1) - 1))
    else:
        data = np.asarray(data)
        data = data.astype(object) if declared.dtype == object and data.dtype.kind in "UT" else data.view()
        data.flags.writeable = False
    shape = data.shape if declared.shape is None else declared.shape
    if data.dtype != declared.dtype or len(data.shape) != len(shape) or any(map(differ, data.shape, shape)):
        raise RunError(f"Expected input {declared}, but got {data.dtype}{show(data.shape)}.")
    return data


def check_shared_sizes(bound: Iterable[tuple[Value, Any]]) -> None:
    """Rewrites rely on sizes of one name being equal."""
    seen: dict[Dim, tuple[int, Value]] = {}
    for declared, data in bound:
        for name, size in zip(declared.shape or (), getattr(data, "shape", ()), strict=False):
            if isinstance(name, Dim) and (first := seen.setdefault(name, (size, declared)))[0] != size:
                raise RunError(f"Size {name} is {first[0]} in input {first[1]}, but {size} in input {declared}.")
