"""What every kind of binding hands to the model, and which rows share a call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from .notes import Notes

Rows = slice | np.ndarray
Tensors = dict[str, np.ndarray | pa.Array]

# Enough to hide the cost of a call, few enough to stay in cache. Not a power of two, which would put
# all of a row's stacked features in the same cache set.
MAX_CALL_ROWS = 4112


@dataclass
class Loaded:
    """A batch's values for some of the model's inputs."""

    take: Callable[[Rows], Tensors]
    capacity: float | np.ndarray = MAX_CALL_ROWS
    """How many rows fit in a call; or for each row, how many of its size do."""
    shapes: np.ndarray | None = None
    """Where shapes differ, each row's. Only equal ones can share a call."""


class Feed(Protocol):
    """Turns columns into tensors."""

    @property
    def columns(self) -> Sequence[str]: ...

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        """Rows that this rejects are never taken."""
        ...

    def explain(self) -> list[str]: ...


def plan_calls(count: int, good: np.ndarray | None, loaded: Sequence[Loaded], most: int) -> Iterator[Rows]:
    """Rows of like size go together, largest first. Where nothing sets rows apart, calls are slices."""
    capacity = np.asarray(most)
    for each in loaded:
        capacity = np.minimum(capacity, each.capacity)
    shapes = [each.shapes for each in loaded if each.shapes is not None]
    if good is None and not shapes and not capacity.ndim:
        step = max(1, int(capacity))
        yield from (slice(start, min(start + step, count)) for start in range(0, count, step))
        return
    rows = np.arange(count) if good is None else good
    capacity = np.broadcast_to(capacity, count)
    keys = np.hstack([np.empty((count, 0), np.int64), *shapes])
    rows = rows[np.lexsort([capacity[rows], *keys[rows].T])]
    for group in np.split(rows, np.flatnonzero(np.diff(keys[rows], axis=0).any(axis=1)) + 1):
        while len(group):
            step = max(1, int(capacity[group[0]]))
            yield group[:step]
            group = group[step:]
