"""What every kind of feed hands to the model, and which rows share a call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

Selection = slice | np.ndarray
Tensors = dict[str, np.ndarray | pa.Array]

# Enough to hide the cost of a call, few enough to stay in cache. Not a power of two, which would put
# all of a row's stacked features in the same cache set.
MAX_CALL_ROWS = 4112


@dataclass
class Loaded:
    """A batch's values for some of the model's inputs."""

    take: Callable[[Selection], Tensors]
    capacity: float | np.ndarray = MAX_CALL_ROWS
    """How many rows fit in a call; or for each row, how many of its size do."""
    shapes: np.ndarray | None = None
    """Where shapes differ, each row's. Only equal ones can share a call."""
    lengths: np.ndarray | None = None
    """Likewise, unless the call is padded."""


@dataclass
class Call:
    """Some rows of a batch, which the model takes at once."""

    loaded: Sequence[Loaded]
    rows: Selection
    fixed: int | None = None
    """A fixed batch size is filled up with copies of the last row."""

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start if isinstance(self.rows, slice) else len(self.rows)

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, slice) else self.rows

    @cached_property
    def tensors(self) -> Tensors:
        spare = (self.fixed or 0) - len(self)
        taken = np.pad(self.positions, (0, spare), mode="edge") if spare > 0 else self.rows
        return {name: tensor for each in self.loaded for name, tensor in each.take(taken).items()}

    def only(self, few: Sequence[int] | np.ndarray) -> "Call":
        return Call(self.loaded, self.positions[few], self.fixed)


def plan_calls(
    count: int, good: np.ndarray | None, loaded: Sequence[Loaded], most: int, *, pads: bool
) -> Iterator[Selection]:
    """Rows of like size go together, largest first. Where nothing sets rows apart, calls are slices."""
    capacity = np.asarray(most)
    for each in loaded:
        capacity = np.minimum(capacity, each.capacity)
    shapes = [each.shapes for each in loaded if each.shapes is not None]
    shapes += [each.lengths for each in loaded if each.lengths is not None and not pads]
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
