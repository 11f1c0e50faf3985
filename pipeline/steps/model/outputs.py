"""A model's tensors as columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import NO_ROWS, from_numpy, to_column, to_lists
from ..feeds.calls import Tensors
from ..tolerance.precisions import Floats


@dataclass
class OutputColumn:
    name: str
    tensors: list[str]
    """One output of the graph; for `top_k`, the scores and then the classes."""
    watched: str = ""
    """The output that is checked for NaN: the first of those, or the scores behind an `argmax`."""
    first_axis: Literal["rows", "tokens", "other"] = "rows"
    """`tokens` lie end to end. With `other`, the whole tensor belongs to the one row of its call."""
    list_axes: int = 0
    """How many of the following axes vary in length."""
    mask: str = ""
    """The input that says which tokens are whose."""
    labels: pa.Array | None = None
    """Class numbers become these; scores become a struct with a field for each."""
    type: pa.DataType | None = None
    """None if the graph does not tell."""
    description: str = ""
    is_discrete: bool = False
    """Whether it holds labels or the like, which a small error either leaves alone or changes outright."""

    def read(self, results: Mapping[str, np.ndarray], feeds: Tensors, rows: int) -> tuple[pa.Array, np.ndarray]:
        """The column for one call, and its rows that are not finite."""
        tensors = [results[name] for name in (*self.tensors, self.watched)]
        if self.first_axis == "other":
            tensors = [tensor[None] for tensor in tensors]
        elif self.first_axis == "rows" and tensors[0].shape[:1] != (rows,):
            raise SpecError(
                f"The model's tensor for {self.name!r} has shape {list(tensors[0].shape)} for {rows} rows, "
                "so its first axis is not the batch. Choose another under model.outputs."
            )
        column, broken = self.cells(tensors[:-1]), _not_finite(tensors[-1])
        if self.first_axis != "tokens":
            return column, broken
        lengths = np.count_nonzero(feeds[self.mask], axis=1)
        return to_lists(column, lengths), np.unique(np.searchsorted(lengths.cumsum(), broken, side="right"))

    def floats(self, results: Mapping[str, np.ndarray], feeds: Tensors, rows: np.ndarray) -> Floats:
        """The values of these rows of a call, which are in ascending order."""
        tensor = results[self.tensors[0]][None] if self.first_axis == "other" else results[self.tensors[0]]
        owners = np.nonzero(feeds[self.mask])[0] if self.first_axis == "tokens" else np.arange(len(tensor))
        wanted = np.isin(owners, rows)
        values = tensor[wanted].reshape(wanted.sum(), prod(tensor.shape[1:]))
        return Floats(values, np.searchsorted(rows, owners[wanted]), len(rows))

    def cells(self, tensors: list[np.ndarray]) -> pa.Array:
        first = tensors[0]
        shape = first.shape
        if len(tensors) == 2:
            values = pa.StructArray.from_arrays([self._classes(tensors[1]), from_numpy(first)], ["label", "score"])
        elif self.labels is None or first.dtype.kind != "f":
            values = self._classes(first)
        else:
            scores = [from_numpy(each) for each in np.moveaxis(first, -1, 0)]
            names = [str(label) for label in self.labels.to_pylist()]
            values, shape = pa.StructArray.from_arrays(scores, names), shape[:-1]
        return to_column(values, shape, min(self.list_axes, len(shape) - 1))

    def _classes(self, tensor: np.ndarray) -> pa.Array:
        return from_numpy(tensor) if self.labels is None else self.labels.take(from_numpy(tensor))


def _not_finite(tensor: np.ndarray) -> np.ndarray:
    if tensor.dtype.kind != "f" or (finite := np.isfinite(tensor)).all():
        return NO_ROWS
    return np.flatnonzero(~finite.reshape(len(tensor), -1).all(axis=1))
