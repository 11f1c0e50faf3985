"""Operators that read or change a shape, or make a tensor from one."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ...ir import ABSENT, Dim, Node, Shape, UnknownError, Value, broadcast, count, derived, differ, larger, show
from ..define import INT64, NUMBERS, axes_of, axis_of, contents, like_input, reference, shape_of


def _define_view(op: str, new_shape: Callable[..., Shape], **options: Any) -> None:
    def rule(x: Value, *operands: Any, **attributes: Any) -> Value:
        return Value(x.dtype, new_shape(shape_of(x), *operands, **attributes), quantization=x.quantization)

    @reference(op, rule, view=True, **options)
    @wraps(new_shape)  # whose parameters are the operator's
    def view(x: np.ndarray, *operands: Any, **attributes: Any) -> np.ndarray:
        return x.reshape(new_shape(x.shape, *operands, **attributes))


def reshaped(old: Shape, shape: Any, *, allowzero: int = 0) -> Shape:
    if shape.dtype not in (np.int32, np.int64, object) or len(shape.shape) != 1:
        raise ValueError(f"a shape is a vector of int32 or int64, not {shape.dtype}{show(shape.shape)}")
    asked = contents(shape)
    if any(isinstance(size, int) and size < -1 for size in asked):
        raise ValueError(f"shape {asked} has a negative size other than -1")
    if asked.count(-1) > 1:
        raise ValueError(f"shape {asked} has more than one -1")
    if not allowzero and 0 in asked[len(old) :]:
        raise ValueError(f"shape {asked} has a 0 past the input's rank of {len(old)}, where there is no size to copy")
    new = [old[axis] if size == 0 and not allowzero else size for axis, size in enumerate(asked)]
    if -1 in new:
        rest = count(tuple(size for size in new if size != -1))
        if rest == 0:
            raise ValueError(f"the -1 in shape {asked} cannot be inferred: the other sizes multiply to 0")
        new[new.index(-1)] = count(old) // rest
        if differ(count(tuple(new)), count(old)):
            raise ValueError(f"shape {asked} does not fit: {count(old)} elements do not divide by {rest}")
    if differ(count(tuple(new)), count(old)):
        raise ValueError(f"shape {asked} has {count(tuple(new))} elements, but the input has {count(old)}")
    return tuple(new)


def flattened(old: Shape, *, axis: int = 1) -> Shape:
    axis = axis if axis == len(old) else axis_of(axis, len(old))
    return count(old[:axis]), count(old[axis:])


def squeezed(old: Shape, axes: Any = None) -> Shape:
    if axes is None or not contents(axes):
        if any(isinstance(size, Dim) for size in old):
            raise UnknownError
        return tuple(size for size in old if size != 1)
    dropped = axes_of(axes, len(old))
    if any(differ(old[axis], 1) for axis in dropped):
        raise ValueError(f"axes {dropped} of {show(old)} are not all of size 1")
    return tuple(size for axis, size in enumerate(old) if axis not in dropped)


def unsqueezed(old: Shape, axes: Any) -> Shape:
    rank = len(old) + len(contents(axes))
    added, sizes = axes_of(axes, rank), iter(old)
    return tuple(1 if axis in added else next(sizes) for axis in range(rank))


def _not_training(node: Node) -> bool:
    return node.input(2) is ABSENT or node.input(2).scalar is False


_define_view("Reshape", reshaped, takes_shape=True)
_define_view("Flatten", flattened)
_define_view("Squeeze", squeezed)
_define_view("Unsqueeze", unsqueezed)
_define_view("Identity", lambda old: old)
_define_view("Dropout", lambda old, ratio=None, training=None, *, seed=0: old, since=7, when=_not_training)


def sizes(known: Any) -> Value:
    """A tensor whose contents follow from shapes alone."""
    array = np.array(known, object)
    try:
        return Value.of(array.astype(INT64))
    except TypeError:  # some are symbolic
        return Value(INT64, array.shape, symbolic=array)


@reference("Shape", lambda x, *, start=0, end=None: sizes(x.shape[start:end]), reads_shape=True)
def shape(x: np.ndarray, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], INT64)


@reference("Size", lambda x: sizes(count(x.shape)), reads_shape=True)
def size(x: np.ndarray) -> np.ndarray:
    return np.array(x.size, INT64)


def _permutation(rank: int, perm: Any) -> list[int]:
    if perm is not None and len(perm) != rank:
        raise ValueError(f"perm {contents(perm)} is not for rank {rank}")
    return list(reversed(range(rank))) if perm is None else axes_of(perm, rank)


def permutation(node: Node) -> list[int]:
    """Of a Transpose node whose rank is known."""
    return _permutation(len(shape_of(node.inputs[0])), node.attributes.get("perm"))


def _transposed(x: Value, *, perm: Any = None) -> Value:
    return Value(x.dtype, tuple(shape_of(x)[axis] for axis in _permutation(len(shape_of(x)), perm)))


def _moved_axes(node: Node) -> list[int]:
    return [axis for place, axis in enumerate(permutation(node)) if axis != place]


@reference("Transpose", _transposed, picks=True, axes=_moved_axes)
def transpose(x: np.ndarray, *, perm: Any = None) -> np.ndarray:
    return x.transpose(perm)


def _valid_shape(operand: Any) -> tuple[Any, ...]:
    if any(isinstance(size, int) and size < 0 for size in contents(operand)):
        raise ValueError(f"{contents(operand)} has a negative size")
    return tuple(contents(operand))


def _expanded(x: Value, shape: Value) -> Value:
    return Value(x.dtype, broadcast(shape_of(x), _valid_shape(shape)))


@reference("Expand", _expanded, picks=True, row_wise=True, takes_shape=True)
def expand(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, _valid_shape(shape)))


def _tiled(x: Value, repeats: Value) -> Value:
    return Value(x.dtype, tuple(size * times for size, times in zip(shape_of(x), _valid_shape(repeats), strict=True)))


@reference("Tile", _tiled, since=6, picks=True)
def tile(x: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    return np.tile(x, repeats)


_ZERO = np.zeros(1, np.float32)


@reference(
    "ConstantOfShape",
    lambda shape, *, value=_ZERO: Value(value.dtype, _valid_shape(shape)),
    when=lambda node: node.attributes.get("value", _ZERO).dtype in NUMBERS,
    takes_shape=True,
)
def constant_of_shape(shape: np.ndarray, *, value: np.ndarray = _ZERO) -> np.ndarray:
    return np.broadcast_to(value.reshape(()), _valid_shape(shape))


def _steps(start: Any, limit: Any, delta: Any) -> Any:
    (start,), (limit,), (delta,) = contents(start), contents(limit), contents(delta)
    if isinstance(delta, int) and delta:
        span = limit - start if delta > 0 else start - limit
        return larger((span + abs(delta) - 1) // abs(delta), 0)
    return derived(_range_length, start, limit, delta)


def _range_length(start: float, limit: float, delta: float) -> int:
    return max(math.ceil((limit - start) / delta), 0)


@reference("Range", lambda start, limit, delta: Value(start.dtype, (_steps(start, limit, delta),)))
def arange(start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> np.ndarray:
    return start + np.arange(_steps(start, limit, delta), dtype=start.dtype) * delta


@reference("Trilu", like_input)
def trilu(x: np.ndarray, k: Any = None, *, upper: int = 1) -> np.ndarray:
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.item())
