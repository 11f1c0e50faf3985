"""Columns of numbers, strings, lists or tensors as one input of a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import prod

import numpy as np
import pyarrow as pa

from .....runtime import Feature
from ....rows.arrays import arrow_type, decoded, is_list, take
from ....sources import CATEGORIES
from ...step import Types
from .. import MAX_CALL_ROWS, Feed, Loaded, Notes, Selection, Tensors
from .interleave import Interleaver
from .nested import Shape, flatten, rows_of
from .values import Port, Values

CACHED_VALUES, LEAST_ROWS = 1 << 20, 1040
"""A call's rows are copied before the model reads them, so they should fit the cache."""
FLOATS = {pa.float32().id: np.dtype(np.float32), pa.float64().id: np.dtype(np.float64)}


@dataclass
class ColumnFeed(Feed):
    """Each row is the values of several columns side by side."""

    port: Port
    features: list[list[Feature]]
    """For each column, those that it fills."""
    _found: tuple[pa.Schema, Interleaver | None] | None = field(default=None, init=False)

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(self.columns, CATEGORIES if self.port.dtype.kind == "O" else arrow_type(self.port.dtype))

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        port = self.port
        capacity = min(port.capacity, max(LEAST_ROWS, CACHED_VALUES / len(self.columns)))
        if matrix_of := self._load_at_once(batch, capacity):
            return Loaded(lambda rows: port.tensor(matrix_of(rows), port.row_shape), capacity)
        parts: list[Values] = []
        for name, features in zip(self.columns, self.features, strict=True):
            column = batch.column(name)
            if not is_list(column.type):
                parts.append(port.load(name, column, features[0], notes))
                continue
            values, starts, _ = _load_nested(port, name, column, (len(features),), features, notes)
            if len(values):  # rejected rows may point anywhere, as they are never taken
                parts += [_at(values, np.minimum(starts[:-1] + i, len(values) - 1)) for i in range(len(features))]
        return Loaded(lambda rows: port.tensor(_side_by_side(parts, rows), port.row_shape), capacity)

    def _load_at_once(self, batch: pa.RecordBatch, capacity: float) -> Callable[[Selection], np.ndarray] | None:
        """For floats of one type that need no notes."""
        if not (interleave := self._interleaver(batch.schema)):
            return None
        if len(batch) <= min(capacity, MAX_CALL_ROWS):
            return None if (matrix := interleave(batch, 0, len(batch))) is None else matrix.__getitem__

        def matrix_of(rows: Selection) -> np.ndarray:
            chosen, first = (batch, rows.start) if isinstance(rows, slice) else (take(batch, rows), 0)
            matrix = interleave(chosen, first, rows.stop - first if isinstance(rows, slice) else len(rows))
            if matrix is None:  # the batch is halved until it is loaded whole, which finds the row
                raise ValueError("a value is too large for float32")
            return matrix

        return None if interleave(batch, 0, 0) is None else matrix_of

    def _interleaver(self, schema: pa.Schema) -> Interleaver | None:
        """The places and types of its columns are nearly always those of the batch before."""
        if self._takes_any_floats and not (self._found and self._found[0].equals(schema)):
            places, types = list(map(schema.get_field_index, self.columns)), schema.types
            dtype, *others = {FLOATS.get(types[at].id) for at in places}  # an extension type may have no hash
            is_odd = others or min(places) < 0
            self._found = schema, None if dtype is None or is_odd else Interleaver(places, dtype, self.port.dtype)
        return self._found and self._found[1]

    @cached_property
    def _takes_any_floats(self) -> bool:
        return self.port.dtype in FLOATS.values() and not any(group[0].categories for group in self.features)


@dataclass
class TensorFeed(Feed):
    """Each row is one cell of a list or tensor column, which is not copied."""

    port: Port
    features: list[Feature]

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        [name], wanted = self.columns, self.port.row_shape
        values, starts, shapes = _load_nested(self.port, name, batch.column(name), wanted, self.features, notes)

        def tensors(rows: Selection) -> Tensors:
            shape = shapes[rows][0].tolist()
            if isinstance(rows, slice):
                return self.port.tensor(values[starts[rows.start] : starts[rows.stop]], shape)
            return self.port.tensor(_at(values, (starts[rows, None] + np.arange(prod(shape))).ravel()), shape)

        varying = shapes[:, [size is None for size in wanted]]
        if (varying == varying[0]).all():
            return Loaded(tensors, self.port.capacity / max(1, varying[0].prod()))
        return Loaded(tensors, self.port.capacity / np.maximum(1, varying.prod(axis=1)), varying)


def _load_nested(
    port: Port, name: str, column: pa.Array, wanted: Shape, features: list[Feature], notes: Notes
) -> tuple[Values, np.ndarray, np.ndarray]:
    leaves, starts, shapes = flatten(name, column, wanted, notes)
    missing = features[0].missing if len({repr(feature.missing) for feature in features}) == 1 else None
    return port.load(name, leaves, Feature(missing), notes, partial(rows_of, starts)), starts, shapes


def _at(values: Values, rows: Selection) -> Values:
    return values[rows] if isinstance(rows, slice) or isinstance(values, np.ndarray) else values.take(rows)


def _side_by_side(parts: list[Values], rows: Selection) -> Values:
    if len(parts) == 1:
        return _at(parts[0], rows)
    if isinstance(parts[0], np.ndarray):
        # Whole columns are copied at the speed of memory. The engine transposes them.
        return np.concatenate([part[rows] for part in parts]).reshape(len(parts), -1).T
    strings = pa.concat_arrays([decoded(_at(part, rows)).cast(pa.large_string()) for part in parts])
    return strings.take(np.arange(len(strings)).reshape(len(parts), -1).T.ravel())
