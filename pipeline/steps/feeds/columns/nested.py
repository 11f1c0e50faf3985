"""List and tensor columns as one run of values, and a shape for each row."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pyarrow as pa

from ....rows.arrays import decoded, is_list, null_rows, offsets_of, to_numpy, value_type

Shape = tuple[int | None, ...]
"""Of one row. None stands for a length that may vary."""


def shape_of(type_: pa.DataType) -> tuple[Shape, pa.DataType]:
    """As far as a column's type tells it, with the type of the innermost values."""
    if isinstance(type_, pa.FixedShapeTensorType):
        return tuple(type_.shape), type_.value_type
    type_ = value_type(type_)
    if not is_list(type_):
        return (), type_
    inner, leaf = shape_of(type_.value_type)
    return (type_.list_size if isinstance(type_, pa.FixedSizeListType) else None, *inner), leaf


def show(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def can_fit(given: Shape, wanted: Shape) -> bool:
    """Whether any row of a column could fit."""
    if len(given) != 1:
        axes = _paired_axes(given, wanted)
        return axes is not None and all(None in (given[a], wanted[b]) or given[a] == wanted[b] for a, b in axes)
    return wanted.count(None) <= 1 and (given[0] is None or bool(fit(np.array([given]), given, wanted)[1][0]))


def fit(shapes: np.ndarray, given: Shape, wanted: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Each row's shape as the model takes it, and whether it fits.

    A flat list is folded to any shape. Other rows only gain or lose axes of length 1: nothing is transposed.
    """
    fitted = np.tile(np.array([size or 1 for size in wanted], np.int64), (len(shapes), 1))
    fits = np.ones(len(shapes), bool)
    if len(given) == 1:
        if None in wanted:
            fitted[:, wanted.index(None)] = shapes[:, 0] // prod(size or 1 for size in wanted)
    else:
        for source, target in _paired_axes(given, wanted) or []:
            if wanted[target] is None:
                fitted[:, target] = shapes[:, source]
            fits &= fitted[:, target] == shapes[:, source]
    return fitted, fits & (fitted.prod(axis=1) == shapes.prod(axis=1))


def _paired_axes(given: Shape, wanted: Shape) -> list[tuple[int, int]] | None:
    if len(given) == len(wanted):
        return [(axis, axis) for axis in range(len(given))]
    sources, targets = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (given, wanted))
    return list(zip(sources, targets, strict=True)) if len(sources) == len(targets) else None


@dataclass
class Flat:
    leaves: pa.Array
    starts: np.ndarray
    """Where each row begins in `leaves`, and where the last ends."""
    shapes: np.ndarray
    nulls: np.ndarray
    uneven: np.ndarray
    """Rows whose inner lists differ in length."""

    def rows_of(self, positions: np.ndarray) -> np.ndarray:
        return _rows_of(self.starts, positions)


def flatten(column: pa.Array) -> Flat:
    count, axes, nulls, uneven = len(column), [], [], []
    starts = np.arange(count + 1)
    while is_list(column.type):
        tensor_shape = column.type.shape if isinstance(column.type, pa.FixedShapeTensorType) else None
        column = decoded(column)
        lengths = _lengths(column)
        per_row = np.append(lengths, 0)[starts[:-1]]
        nulls.append(_rows_of(starts, null_rows(column)))
        uneven.append(_rows_of(starts, np.flatnonzero(lengths != np.repeat(per_row, np.diff(starts)))))
        axes += [np.full(count, size) for size in tensor_shape] if tensor_shape else [per_row]
        starts, column = offsets_of(lengths)[starts], column.flatten()
    return Flat(column, starts, np.stack(axes, axis=1), np.unique(np.concatenate(nulls)), np.concatenate(uneven))


def _lengths(lists: pa.Array) -> np.ndarray:
    if isinstance(lists, pa.FixedSizeListArray):
        lengths = np.full(len(lists), lists.type.list_size)
    elif isinstance(lists, pa.ListViewArray | pa.LargeListViewArray):
        lengths = to_numpy(lists.sizes).astype(np.int64)
    else:
        lengths = np.diff(to_numpy(lists.offsets)).astype(np.int64)
    lengths[null_rows(lists)] = 0
    return lengths


def _rows_of(starts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.unique(np.searchsorted(starts, positions, side="right") - 1)
