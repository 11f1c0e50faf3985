"""A model's tensors as columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import NO_ROWS, from_numpy, strings, to_column, to_lists
from ..feeds import Call
from .structures import Structure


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

    structure: Structure | None = None
    """What makes lists of records of its tensors."""

    def read(self, results: Mapping[str, np.ndarray], call: Call) -> pa.Array:
        tensors, rows = [self._by_row(results[name]) for name in self.tensors], call.fixed or len(call)
        if self.first_axis == "rows" and tensors[0].shape[:1] != (rows,):
            raise SpecError(
                f"The model's tensor for {self.name!r} has shape {list(tensors[0].shape)} for {rows} rows, "
                "so its first axis is not the batch. Choose another under model.outputs."
            )
        if self.structure:
            return self.structure(tensors, call)
        column = self.cells(tensors)
        column = to_lists(column, self._lengths(call)) if self.first_axis == "tokens" else column
        return column[: len(call)] if call.fixed else column

    def not_finite(self, results: Mapping[str, np.ndarray], call: Call) -> np.ndarray:
        """Those of the call's rows."""
        tensor = self._by_row(results[self.watched])
        if tensor.dtype.kind != "f" or (finite := np.isfinite(tensor)).all():
            return NO_ROWS
        broken = np.flatnonzero(~finite.reshape(len(tensor), -1).all(axis=1))
        if self.first_axis == "tokens":
            broken = np.unique(np.searchsorted(self._lengths(call).cumsum(), broken, side="right"))
        return broken[broken < len(call)]

    def relabelled(self, labels: list[str]) -> "OutputColumn":
        """For a column that names each value."""
        if self.structure:
            return replace(self, structure=replace(self.structure, labels=labels))
        type_ = pa.struct(zip(labels, (each.type for each in self.type or ()), strict=True))
        description = self.description.replace(str(self.type), str(type_))
        return replace(self, labels=strings(labels), type=type_, description=description)

    def _by_row(self, tensor: np.ndarray) -> np.ndarray:
        return tensor[None] if self.first_axis == "other" else tensor

    def _lengths(self, call: Call) -> np.ndarray:
        return np.count_nonzero(call.tensors[self.mask], axis=1)

    def cells(self, tensors: list[np.ndarray]) -> pa.Array:
        first, shape = tensors[0], tensors[0].shape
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
        try:
            return from_numpy(tensor) if self.labels is None else self.labels.take(from_numpy(tensor))
        except IndexError as error:  # only a ValueError rejects the row
            raise ValueError(f"the class in {self.name!r} has no label: {error}") from error
