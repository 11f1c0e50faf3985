"""Operators that scale a tensor by its own statistics, or by stored ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dims import broadcast, show
from ...ir.graph import Value
from ..define import FLOATS, axis_of, like_input, reference, shape_of
from ..tensors.reshaping import flattened


@reference("Softmax", like_input, since=13, types=FLOATS)
def softmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    # The shift keeps exp() finite and cancels in the division; `initial` allows an empty axis.
    weights = np.exp(x - x.max(axis=axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis=axis, keepdims=True)


@reference("LogSoftmax", like_input, since=13, types=FLOATS)
def log_softmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    shifted = x - x.max(axis=axis, keepdims=True, initial=-np.inf)
    # The sum is 1 plus the rest, and log1p keeps a rest that is too small to add to 1.
    rest = np.where(shifted == 0, 0, np.exp(shifted)).sum(axis=axis, keepdims=True)
    return shifted - np.log1p(rest + ((shifted == 0).sum(axis=axis, keepdims=True, dtype=x.dtype) - 1))


def _define_flattening(op: str, along_one_axis: Callable[..., np.ndarray]) -> None:
    """Before opset 13, these work on all the axes from `axis` on, as one."""

    @reference(op, like_input, types=FLOATS)
    def flattening(x: np.ndarray, *, axis: int = 1) -> np.ndarray:
        shape: Any = flattened(x.shape, axis=axis)
        return along_one_axis(x.reshape(shape)).reshape(x.shape)


_define_flattening("Softmax", softmax)
_define_flattening("LogSoftmax", log_softmax)


def _normalized(x: Value, *affine: Value | None, **_: Any) -> Value:
    shape = broadcast(*(shape_of(value) for value in (x, *affine) if value))
    if any(isinstance(old, int) and old != new for old, new in zip(shape_of(x), shape, strict=True)):
        raise ValueError(f"scale and bias do not broadcast to {show(x.shape)}")
    return Value(x.dtype, shape)


@reference(
    "LayerNormalization", _normalized, types=FLOATS, glue=False, when=lambda n: n.attributes.get("stash_type", 1) == 1
)
def layer_normalization(
    x: np.ndarray, scale: np.ndarray, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> np.ndarray:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    scaled = centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon) * scale
    return scaled if bias is None else scaled + bias


@reference("LpNormalization", like_input, types=FLOATS)
def lp_normalization(x: np.ndarray, *, axis: int = -1, p: int = 2) -> np.ndarray:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(norm == 0, 0, x / norm)
