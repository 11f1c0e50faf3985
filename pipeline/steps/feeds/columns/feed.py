"""Columns of numbers, strings, lists or tensors as one input of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from .....runtime import Feature
from ....rows.arrays import NO_ROWS, arrow_type, decoded, is_list, is_text, null_rows, to_numpy
from ....sources import CATEGORIES
from ...step import Types
from ..calls import Loaded, Selection, Tensors
from ..feed import Feed
from ..notes import Notes
from .categories import note_unseen
from .nested import Shape, fit, flatten, shape_of, show
from .numbers import to_numbers

Values = np.ndarray | pa.Array
"""Numbers, or strings."""

FEW_ROWS = 1024
FLOAT_IDS = {pa.float32().id, pa.float64().id}


@dataclass
class Port:
    """An input of the model, as columns must fill it."""

    name: str
    dtype: np.dtype
    carrier: np.dtype
    """What is fed: `dtype`, or the float that the graph at once casts it to, which has room for NaN."""
    row_shape: Shape
    batched: bool
    """False if one row is the whole tensor."""
    capacity: float
    """How many rows fit in a call, were every varying axis of length 1."""

    def tensor(self, values: Values, shape: Any) -> Tensors:
        if isinstance(values, pa.Array) and self.batched and prod(shape) == 1:
            return {self.name: values}
        array = values if isinstance(values, np.ndarray) else _as_objects(values)
        return {self.name: array.reshape(-1, *shape) if self.batched else array.reshape(shape)}


@dataclass
class ColumnFeed(Feed):
    """Each row is the values of several columns side by side."""

    port: Port
    features: list[list[Feature]]
    """For each column, those that it fills."""

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(self.columns, CATEGORIES if self.port.dtype.kind == "O" else arrow_type(self.port.dtype))

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        if (matrix := self._load_at_once(batch)) is not None:
            return Loaded(lambda rows: self.port.tensor(matrix[rows], self.port.row_shape), self.port.capacity)
        parts: list[Values] = []
        for name, features in zip(self.columns, self.features, strict=True):
            column = batch.column(name)
            if not is_list(column.type):
                parts.append(_load_values(self.port, name, column, features[0], notes))
                continue
            values, starts, _ = _load_nested(self.port, name, column, (len(features),), features, notes)
            if len(values):  # rejected rows may point anywhere, as they are never taken
                parts += [_at(values, np.minimum(starts[:-1] + i, len(values) - 1)) for i in range(len(features))]
        return Loaded(
            lambda rows: self.port.tensor(_side_by_side(parts, rows), self.port.row_shape), self.port.capacity
        )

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
    """The values, where each row starts in them, and each row's shape."""
    flat = flatten(column)
    notes.reject_nulls(name, flat.nulls)
    notes.reject(flat.uneven, f"{name!r} holds lists of unequal length")
    shapes, fits = fit(flat.shapes, shape_of(column.type)[0], wanted)
    for row in np.flatnonzero(~fits | (np.diff(flat.starts) == 0)).tolist():
        found = flat.shapes[row].tolist()
        notes.errors.setdefault(row, f"{name!r} has shape {found}, but the model takes {show(wanted)}")
    missing = features[0].missing if len({repr(feature.missing) for feature in features}) == 1 else None
    return _load_values(port, name, flat.leaves, Feature(missing), notes, flat.rows_of), flat.starts, shapes


def _load_values(
    port: Port, name: str, array: pa.Array, feature: Feature, notes: Notes, rows_of: Callable = np.asarray
) -> Values:
    """`rows_of` gives the rows that some positions in the array belong to."""
    missing, numbers = feature.missing, None
    if port.dtype.kind == "O":
        values, nulls = _strings(array, missing)
    else:
        numbers = to_numbers(array, port.dtype, notes.decimal)
        values, nulls = numbers.filled(missing, port.carrier), numbers.nulls
    if len(nulls) and missing is None:
        notes.reject_nulls(name, rows_of(nulls))
    elif len(nulls):
        notes.count(name, "nulls", rows_of(nulls))
    if numbers and len(numbers.unfit):
        reason = f"{name!r} holds a value that is not a number within the model's type, {port.dtype}"
        notes.reject(rows_of(numbers.unfit), reason)
    if feature.categories:
        note_unseen(name, numbers.valid_only() if numbers else values, feature, notes)
    return values


def _strings(array: pa.Array, missing: str | None) -> tuple[pa.Array, np.ndarray]:
    """With the positions of nulls."""
    is_categorical = isinstance(array, pa.DictionaryArray) and array.type.value_type in (pa.string(), pa.large_string())
    if is_categorical and not array.null_count and not array.dictionary.null_count:
        return array, NO_ROWS
    array = decoded(array)
    array = array if is_text(array.type) else array.cast(pa.string())
    nulls = null_rows(array)
    return (array.fill_null(missing) if len(nulls) and missing is not None else array), nulls


def _as_objects(strings: pa.Array) -> np.ndarray:
    """With one Python object for each distinct string."""
    encoded = strings.dictionary_encode()
    return np.array(encoded.dictionary.to_pylist(), object)[to_numpy(encoded.indices)]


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
