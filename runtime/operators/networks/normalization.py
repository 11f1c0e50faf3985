"""Operators that scale a tensor by its own statistics, or by stored ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir import ABSENT, Node, Value, broadcast, differ, show
from ..define import FLOATS, acts_on_last_axis, all_float32, axis_of, like_input, operator_of, reference, shape_of
from ..tensors.reshaping import flattened
from ..traits import along_axis, from_axis

_normalizing = partial(reference, types=FLOATS, mixes=True)


@_normalizing("Softmax", like_input, since=13, axes=along_axis(-1))
def softmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    # The shift keeps exp() finite and cancels in the division; `initial` allows an empty axis.
    weights = np.exp(x - x.max(axis=axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis=axis, keepdims=True)


@_normalizing("LogSoftmax", like_input, since=13, axes=along_axis(-1))
def log_softmax(x: np.ndarray, *, axis: int = -1) -> np.ndarray:
    shifted = x - x.max(axis=axis, keepdims=True, initial=-np.inf)
    # The sum is 1 plus the rest, and log1p keeps a rest that is too small to add to 1.
    rest = np.where(shifted == 0, 0, np.exp(shifted)).sum(axis=axis, keepdims=True)
    return shifted - np.log1p(rest + ((shifted == 0).sum(axis=axis, keepdims=True, dtype=x.dtype) - 1))


def _define_flattening(op: str, along_one_axis: Callable[..., np.ndarray]) -> None:
    """Before opset 13, these work on all the axes from `axis` on, as one."""

    @_normalizing(op, like_input, axes=from_axis(1))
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


def _in_float32(node: Node) -> bool:
    return node.attributes.get("stash_type", 1) == 1


@_normalizing("LayerNormalization", _normalized, glue=False, when=_in_float32, axes=from_axis(-1))
def layer_normalization(
    x: np.ndarray, scale: np.ndarray, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> np.ndarray:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    scaled = centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon) * scale
    return scaled if bias is None else scaled + bias


@_normalizing("LpNormalization", like_input, axes=along_axis(-1))
def lp_normalization(x: np.ndarray, *, axis: int = -1, p: int = 2) -> np.ndarray:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(norm == 0, 0, x / norm)


def is_per_column(value: Value) -> bool:
    return value.constant is not None and value.constant.size == (1, *value.constant.shape)[-1]


def per_column(value: Value, width: int) -> np.ndarray:
    given = np.float32(0) if value.constant is None else value.constant
    return np.broadcast_to(np.ravel(given), width)


def normalization_of(node: Node) -> tuple[float, list[np.ndarray]] | None:
    """Of a LayerNormalization of float32 columns by constants: its epsilon, and each column's scale and bias."""
    x, *affine = node.input(0), node.input(1), node.input(2)
    if not (operator_of(node) and all_float32(x) and acts_on_last_axis(node) and isinstance(shape_of(x)[-1], int)):
        return None
    if not all(value is ABSENT or is_per_column(value) for value in affine):
        return None
    return node.attributes.get("epsilon", 1e-5), [per_column(value, shape_of(x)[-1]) for value in affine]


def stored_statistics(node: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Of a BatchNormalization of float32 that is `(x - mean) * factor + bias` for each channel: those three."""
    given, statistics = node.attributes, [value.constant for value in node.inputs[1:] if value.constant is not None]
    plain = given.keys() <= {"epsilon", "momentum", "training_mode"} and not given.get("training_mode")
    if not plain or len(node.outputs) > 1 or len(statistics) != 4 or not all_float32(*node.inputs):
        return None
    shape, (scale, bias, mean, variance) = shape_of(node.inputs[0]), statistics
    if len(shape) < 2 or any(each.ndim != 1 or differ(len(each), shape[1]) for each in statistics):
        return None
    return mean, scale / np.sqrt(variance + np.float32(given.get("epsilon", 1e-5))), bias
