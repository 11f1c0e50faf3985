"""Operators that pick elements out of tensors, or join tensors."""

from typing import Any

import numpy as np

from ...ir import Dim, Node, Size, UnknownError, Value, derived, differ, larger, show, smaller
from ...ir.dims import head, may_be_negative
from ..define import INT64, axes_of, axis_of, contents, operand, reference, shape_of, with_size
from ..traits import along_axis

TO_THE_END = 2**31 - 1  # exporters write this, or more, for an open-ended slice


def _joined(*xs: Value, axis: int) -> Value:
    shapes = [shape_of(x) for x in xs]
    rests = [with_size(shape, axis, 0) for shape in shapes]
    if any(len(rest) != len(rests[0]) or any(map(differ, rest, rests[0])) for rest in rests):
        raise ValueError(f"{' and '.join(map(show, shapes))} cannot be joined along axis {axis}")
    if len({x.dtype for x in xs}) > 1:
        raise ValueError(f"its inputs have different types: {', '.join(str(x.dtype) for x in xs)}")
    agreed = tuple(min(sizes, key=lambda size: isinstance(size, Dim)) for sizes in zip(*rests, strict=True))
    return Value(xs[0].dtype, with_size(agreed, axis, sum(shape[axis] for shape in shapes)))


@reference("Concat", _joined, since=4, joins=True, axes=along_axis(1))
def concat(*xs: np.ndarray, axis: int, out: Any = None) -> np.ndarray:
    return np.concatenate(xs, axis, out)


def _parts(size: Size, split: Any, outputs: int) -> list[Any]:
    if split is None:
        each = (size + outputs - 1) // outputs
        if isinstance(last := size - each * (outputs - 1), int) and last < 0:
            raise ValueError(f"a size of {size} does not split into {outputs} parts")
        return [each] * (outputs - 1) + [last]
    parts = contents(split)
    if len(parts) != outputs or differ(sum(parts), size):
        raise ValueError(f"{parts} does not split a size of {size} into {outputs} parts")
    return parts


def _split(x: Value, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Value]:
    shape = shape_of(x)
    return [Value(x.dtype, with_size(shape, axis, n)) for n in _parts(shape[axis_of(axis, len(shape))], split, outputs)]


@reference("Split", _split, since=2, outputs=None, picks=True, axes=along_axis(0))
def split(x: np.ndarray, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[np.ndarray]:
    return np.split(x, np.cumsum(_parts(x.shape[axis], split, outputs))[:-1], axis)


def slices(rank: int, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> list[slice]:
    starts, ends = contents(starts), contents(ends)
    axes = range(len(starts)) if axes is None else axes_of(axes, rank)
    steps = [1] * len(starts) if steps is None else contents(steps)
    chosen = {axis: slice(*bounds) for axis, *bounds in zip(axes, starts, ends, steps, strict=True)}
    return [chosen.get(axis, slice(0, TO_THE_END, 1)) for axis in range(rank)]


def _clamped(part: slice, size: int) -> slice:
    """Going backwards from before the first element, ONNX starts at the first, where Python gives nothing."""
    return slice(max(part.start, -size), part.stop, part.step)


def _length(part: slice, size: Size) -> Size:
    start, stop, step = part.start, part.stop, part.step
    if isinstance(step, Dim) or step < 1 or (may_be_negative(start) and may_be_negative(-start - 1)):
        return derived(_sliced_length, size, start, stop, step)
    rest = size if start == 0 else smaller(-start, size) if may_be_negative(start) else larger(size - start, 0)
    if not may_be_negative(stop - size) or (isinstance(size, Dim) and not may_be_negative(stop - TO_THE_END)):
        span = rest
    elif start == 0 or not may_be_negative(-stop - 1):
        span = head(stop, rest)
    elif not may_be_negative(start) and not may_be_negative(stop):
        span = smaller(larger(stop - start, 0), rest)
    else:
        return derived(_sliced_length, size, start, stop, step)
    return (span + step - 1) // step


def _sliced_length(size: int, *bounds: int) -> int:
    return len(range(size)[_clamped(slice(*bounds), size)])


def _sliced(x: Value, *bounds: Any, **attributes: Any) -> Value:
    shape = shape_of(x)
    return Value(x.dtype, tuple(map(_length, slices(len(shape), *bounds, **attributes), shape)))


@reference("Slice", _sliced, picks=True, row_wise=True)
def slice_(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> np.ndarray:
    return x[tuple(map(_clamped, slices(x.ndim, starts, ends, axes, steps), x.shape))]


def _gathered(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return Value(x.dtype, with_size(shape_of(x), axis, *shape_of(indices)))


@reference("Gather", _gathered, picks=True, axes=along_axis(0))
def gather(x: np.ndarray, indices: np.ndarray, *, axis: int = 0, out: Any = None) -> np.ndarray:
    if out is not None and indices.size > 64 and -x.shape[axis] <= indices.min() and indices.max() < x.shape[axis]:
        return np.take(x, indices, axis, out, "wrap")  # which, unlike "raise", needs no buffer
    return x.take(indices, axis)


@reference("GatherElements", lambda x, at, *, axis=0: Value(x.dtype, at.shape), picks=True)
def gather_elements(x: np.ndarray, indices: np.ndarray, *, axis: int = 0) -> np.ndarray:
    where: list[Any] = list(np.indices(indices.shape, sparse=True))
    where[axis] = indices
    return x[tuple(where)]


def _gathered_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    *leading, depth = shape_of(indices)
    if isinstance(depth, Dim):
        raise UnknownError
    return Value(x.dtype, (*leading, *shape_of(x)[batch_dims + depth :]))


@reference("GatherND", _gathered_nd, picks=True)
def gather_nd(x: np.ndarray, indices: np.ndarray, *, batch_dims: int = 0) -> np.ndarray:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batch, *np.moveaxis(indices, -1, 0))]


def margins(rank: int, pads: Any, axes: Any = None) -> list[tuple[Any, Any]]:
    """What Pad adds before and after, on each axis."""
    pads, axes = contents(pads), range(rank) if axes is None else axes_of(axes, rank)
    chosen = {axis: tuple(pair) for axis, *pair in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)}
    return [chosen.get(axis, (0, 0)) for axis in range(rank)]


def _padded(x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Value:
    shape = shape_of(x)
    pairs = margins(len(shape), pads, axes)
    return Value(x.dtype, tuple(size + (a + b) for size, (a, b) in zip(shape, pairs, strict=True)))


def _padded_axes(node: Node) -> list[int]:
    pairs = margins(len(shape_of(node.inputs[0])), operand(node, "pads", 1), operand(node, "axes", 3))
    return [axis for axis, pair in enumerate(pairs) if pair != (0, 0)]


@reference("Pad", _padded, since=2, axes=_padded_axes)
def pad(
    x: np.ndarray, pads: Any, value: Any = None, axes: Any = None, *, mode: Any = "constant", out: Any = None
) -> np.ndarray:
    pairs = margins(x.ndim, pads, axes)
    cropped = x[tuple(slice(max(-a, 0), max(size + b, 0)) for size, (a, b) in zip(x.shape, pairs, strict=True))]
    if mode != "constant":
        return np.pad(cropped, np.maximum(pairs, 0), mode)
    # A margin may crop past the far end, into the padding on that side.
    kept = [(a + min(size + b, 0), b + min(size + a, 0)) for size, (a, b) in zip(x.shape, pairs, strict=True)]
    spans = [(max(a, 0), size, max(b, 0)) for size, (a, b) in zip(cropped.shape, kept, strict=True)]
    out = np.empty(list(map(sum, spans)), x.dtype) if out is None else out
    out[...] = 0 if value is None else np.ravel(value)[0]
    out[tuple(slice(before, before + size) for before, size, _ in spans)] = cropped
    return out


def _found(x: Value) -> Value:
    return Value(INT64, (len(shape_of(x)), Dim.unknown()))


@reference("NonZero", _found, when=lambda node: bool(node.inputs[0].rank), shaped_by_data=True)
def non_zero(x: np.ndarray) -> np.ndarray:
    return np.array(np.nonzero(x), np.int64)
