"""List and tensor columns as one run of values, and a shape for each row."""

from math import prod

import numpy as np
import pyarrow as pa

from ....rows.arrays import decoded, is_list, list_lengths, null_rows, offsets_of, value_type
from .. import Notes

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
    return wanted.count(None) <= 1 and (given[0] is None or bool(_fit(np.array([given]), given, wanted)[1][0]))


def _fit(shapes: np.ndarray, given: Shape, wanted: Shape) -> tuple[np.ndarray, np.ndarray]:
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


def flatten(name: str, column: pa.Array, wanted: Shape, notes: Notes) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The innermost values, where each row starts in them and the last ends, and each row's shape."""
    count, given, axes, nulls, uneven = len(column), shape_of(column.type)[0], [], [], []
    starts = np.arange(count + 1)
    while is_list(column.type):
        tensor_shape = column.type.shape if isinstance(column.type, pa.FixedShapeTensorType) else None
        column = decoded(column)
        lengths = list_lengths(column)
        per_row = np.append(lengths, 0)[starts[:-1]]
        nulls.append(rows_of(starts, null_rows(column)))
        uneven.append(rows_of(starts, np.flatnonzero(lengths != np.repeat(per_row, np.diff(starts)))))
        axes += [np.full(count, size) for size in tensor_shape] if tensor_shape else [per_row]
        starts, column = offsets_of(lengths)[starts], column.flatten()
    notes.reject_nulls(name, np.unique(np.concatenate(nulls)))
    notes.reject(np.concatenate(uneven), f"{name!r} holds lists of unequal length")
    found = np.stack(axes, axis=1)
    shapes, fits = _fit(found, given, wanted)
    for row in np.flatnonzero(~fits | (np.diff(starts) == 0)).tolist():
        notes.errors.setdefault(row, f"{name!r} has shape {found[row].tolist()}, but the model takes {show(wanted)}")
    return column, starts, shapes


def rows_of(starts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.unique(np.searchsorted(starts, positions, side="right") - 1) if len(positions) else positions
