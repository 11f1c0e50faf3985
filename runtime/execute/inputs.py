"""Check what a caller binds against what the model declares, and lay it out as kernels take it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import RunError
from ..ir import Dim, Value, differ, show
from .memory import Workspace
from .program import Transposer
from .threads import Threads


@dataclass(frozen=True, eq=False)
class ArrowStrings:
    """Strings that stay in Arrow's `array`. For kernels that do not know of it, `np.asarray` makes Python objects."""

    array: Any
    shape: tuple[int, ...]
    dtype = np.dtype(object)

    def reshape(self, shape: tuple[int, ...]) -> "ArrowStrings":
        return ArrowStrings(self.array, shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array.to_pylist(), object).reshape(self.shape)


class State(np.ndarray):
    """An input that the graph is meant to write to."""


def checked(data: Any, declared: Value) -> Any:
    """A read-only view of the data: nothing is copied, and no kernel can write to it unless it is a State."""
    if declared.dtype is None:
        return data
    if declared.dtype == object and hasattr(data, "to_pylist"):
        data = ArrowStrings(data, (len(data),) + (1,) * ((declared.rank or 1) - 1))
    else:
        is_state, data = isinstance(data, State), np.asarray(data)
        data = data.astype(object) if declared.dtype == object and data.dtype.kind in "UT" else data.view()
        data.flags.writeable = is_state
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


def row_major(data: Any, transpose: Transposer | None, memory: Workspace, threads: Threads) -> Any:
    """Tables arrive column by column, so a column-major matrix is the case that must be fast."""
    if not isinstance(data, np.ndarray) or data.flags.c_contiguous:
        return data
    if transpose and data.ndim == 2 and data.dtype == np.float32 and data.flags.f_contiguous:
        memory.reserve(data.nbytes, "a copy of an input")
        copy = np.ndarray(data.shape, np.float32, memory.buffer)
        transpose([data.T, copy, 1, *data.shape], memory.buffer, threads, alone=True)
    else:
        copy = np.ascontiguousarray(data)
    copy.flags.writeable = False
    return copy
