"""Operators that sum up or rank along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import Node, Shape, Value
from ..define import FLOATS, INT64, axes_of, axis_of, contents, like_input, operand, reference, shape_of, with_size
from ..traits import along_axis


def reduced_axes(rank: int, axes: Any, noop_with_empty_axes: int = 0) -> tuple[int, ...]:
    given = [] if axes is None else axes_of(axes, rank)
    return tuple(given if given or noop_with_empty_axes else range(rank))


def reduction_axes(node: Node) -> tuple[int, ...]:
    rank = len(shape_of(node.inputs[0]))
    return reduced_axes(rank, operand(node, "axes", 1), node.attributes.get("noop_with_empty_axes", 0))


def _without(shape: Shape, axes: tuple[int, ...], keepdims: int) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def _reduced(x: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    shape = shape_of(x)
    return Value(x.dtype, _without(shape, reduced_axes(len(shape), axes, noop_with_empty_axes), keepdims))


def _define_reduction(op: str, total: Callable[..., np.ndarray], **options: Any) -> None:
    @reference(op, _reduced, axes=reduction_axes, mixes=True, **options)
    def reduction(x: np.ndarray, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> np.ndarray:
        return total(x, axis=reduced_axes(x.ndim, axes, noop_with_empty_axes), keepdims=bool(keepdims))


def _extremes(dtype: np.dtype) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


_define_reduction("ReduceSum", np.sum)
_define_reduction("ReduceProd", np.prod)
_define_reduction("ReduceMean", np.mean, types=FLOATS)
_define_reduction("ReduceMax", lambda x, **over: np.max(x, initial=_extremes(x.dtype)[0], **over))
_define_reduction("ReduceMin", lambda x, **over: np.min(x, initial=_extremes(x.dtype)[1], **over))
_define_reduction("ReduceL1", lambda x, **over: np.sum(np.abs(x), **over))
_define_reduction("ReduceL2", lambda x, **over: np.sqrt(np.sum(x * x, **over)), types=FLOATS)
_define_reduction("ReduceSumSquare", lambda x, **over: np.sum(x * x, **over))


def _position(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    shape = shape_of(x)
    return Value(INT64, _without(shape, (axis_of(axis, len(shape)),), keepdims))


def _define_search(op: str, search: Callable[..., np.ndarray]) -> None:
    @reference(op, _position, axes=along_axis(0), mixes=True)
    def position(x: np.ndarray, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> np.ndarray:
        if select_last_index:
            return x.shape[axis] - 1 - search(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return search(x, axis, keepdims=bool(keepdims))


_define_search("ArgMax", np.argmax)
_define_search("ArgMin", np.argmin)


def _top(x: Value, k: Any, *, axis: int = -1, **_: int) -> list[Value]:
    shape, (wanted,) = shape_of(x), contents(k)
    size = shape[axis_of(axis, len(shape))]
    if isinstance(size, int) and isinstance(wanted, int) and not 0 <= wanted <= size:
        raise ValueError(f"cannot take the top {wanted} of {size}")
    return [Value(dtype, with_size(shape, axis, wanted)) for dtype in (x.dtype, INT64)]


@reference("TopK", _top, outputs=2, glue=False, axes=along_axis(-1), mixes=True, discrete=True)
def top_k(x: np.ndarray, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[np.ndarray]:
    keys = (-x if x.dtype in FLOATS else ~x) if largest else x  # ~ reverses integers without overflow
    order = np.take(np.argsort(keys, axis, kind="stable"), range(contents(k)[0]), axis)
    return [np.take_along_axis(x, order, axis), order]


@reference("CumSum", like_input, axes=lambda node: contents(node.input(1)), mixes=True)
def cumsum(x: np.ndarray, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> np.ndarray:
    along = np.moveaxis(x, axis.item(), 0)[:: -1 if reverse else 1]
    sums = np.cumulative_sum(along, axis=0, include_initial=True)
    return np.moveaxis((sums[:-1] if exclusive else sums[1:])[:: -1 if reverse else 1], 0, axis.item())
