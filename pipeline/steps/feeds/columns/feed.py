"""Columns of numbers, strings, lists or tensors as one input of a model."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

import numpy as np
import pyarrow as pa

from .....runtime import Feature
from ....rows.arrays import arrow_type, decoded, is_list
from ....sources import CATEGORIES
from ...step import Types
from .. import Feed, Loaded, Notes, Selection, Tensors
from .nested import Shape, flatten, rows_of
from .values import Port, Values

FEW_ROWS = 1024
FLOAT_IDS = {pa.float32().id, pa.float64().id}


@dataclass
class ColumnFeed(Feed):
    """Each row is the values of several columns side by side."""

    port: Port
    features: list[list[Feature]]
    """For each column, those that it fills."""

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(self.columns, CATEGORIES if self.port.dtype.kind == "O" else arrow_type(self.port.dtype))

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        port = self.port
        if (matrix := self._load_at_once(batch)) is not None:
            return Loaded(lambda rows: port.tensor(matrix[rows], port.row_shape), port.capacity)
        parts: list[Values] = []
        for name, features in zip(self.columns, self.features, strict=True):
            column = batch.column(name)
            if not is_list(column.type):
                parts.append(port.load(name, column, features[0], notes))
                continue
            values, starts, _ = _load_nested(port, name, column, (len(features),), features, notes)
            if len(values):  # rejected rows may point anywhere, as they are never taken
                parts += [_at(values, np.minimum(starts[:-1] + i, len(values) - 1)) for i in range(len(features))]
        return Loaded(lambda rows: port.tensor(_side_by_side(parts, rows), port.row_shape), port.capacity)

    def _load_at_once(self, batch: pa.RecordBatch) -> np.ndarray | None:
        """With few rows the cost is Python's, for each column. One call loads floats that need no notes."""
        if len(batch) > FEW_ROWS or not self._takes_any_floats:
            return None
        try:
            chosen = batch.select(self.columns)
            if {type_.id for type_ in chosen.schema.types} <= FLOAT_IDS:
                with np.errstate(all="ignore", over="raise"):
                    return chosen.to_tensor().to_numpy().astype(self.port.dtype, copy=False)
        except (TypeError, FloatingPointError):  # a null; an overflow
            pass
        return None

    @cached_property
    def _takes_any_floats(self) -> bool:
        return self.port.dtype.kind == "f" and not any(group[0].categories for group in self.features)


@dataclass
class TensorFeed(Feed):
    """Each row is one cell of a list or tensor column, which is not copied."""

    port: Port
    features: list[Feature]

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        [name], wanted = self.columns, self.port.row_shape
        values, starts, shapes = _load_nested(self.port, name, batch.column(name), wanted, self.features, notes)

        def take(rows: Selection) -> Tensors:
            shape = shapes[rows][0].tolist()
            if isinstance(rows, slice):
                return self.port.tensor(values[starts[rows.start] : starts[rows.stop]], shape)
            return self.port.tensor(_at(values, (starts[rows, None] + np.arange(prod(shape))).ravel()), shape)

        varying = shapes[:, [size is None for size in wanted]]
        if (varying == varying[0]).all():
            return Loaded(take, self.port.capacity / max(1, varying[0].prod()))
        return Loaded(take, self.port.capacity / np.maximum(1, varying.prod(axis=1)), varying)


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
