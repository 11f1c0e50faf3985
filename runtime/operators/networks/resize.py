"""Resize, by nearest neighbour or linear interpolation."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...ir import Dim, Node, Shape, Size, Value, derived
from ..composite import Apply, Tensor, composite
from ..define import FLOATS, contents, reference, shape_of

ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
COORDINATES = {
    "half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5 if new > 1 else at * 0,
    "align_corners": lambda at, scale, old, new: at * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda at, scale, old, new: at / scale,
}
UNUSED = ("cubic_coeff_a", "exclude_outside", "extrapolation_value")  # by the modes above
OFF = {"antialias": 0, "keep_aspect_ratio_policy": "stretch"}
ATTRIBUTES = ("mode", "nearest_mode", "coordinate_transformation_mode", *UNUSED, *OFF)


class Samples(NamedTuple):
    """Along one axis, result i is `x[low[i]] + weight[i] * (x[high[i]] - x[low[i]])`."""

    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray


def samples(shape: Shape, scales: Any, sizes: Any, attributes: dict[str, Any]) -> list[Samples]:
    new_shape = _new_shape(shape, scales, sizes)
    ratios = (np.float32(new) / old for new, old in zip(new_shape, shape, strict=True))
    factors = contents(scales) if sizes is None else ratios
    locate, found = COORDINATES[attributes.get("coordinate_transformation_mode", "half_pixel")], []
    for old, new, scale in zip(shape, new_shape, factors, strict=True):
        at = np.clip(locate(np.arange(new, dtype=np.float32), np.float32(scale), old, new), 0, old - 1)
        if attributes.get("mode", "nearest") == "nearest":
            at = ROUNDINGS[attributes.get("nearest_mode", "round_prefer_floor")](at)
        low = at.astype(np.int64)
        found.append(Samples(low, np.minimum(low + 1, old - 1), at - np.floor(at)))
    return found


def _new_shape(shape: Shape, scales: Any, sizes: Any) -> Shape:
    given = contents(scales if sizes is None else sizes)
    if len(given) != len(shape) or 0 in shape[1:]:
        raise ValueError(f"{given} cannot resize a shape of {list(shape)}")
    return tuple(map(_scaled, shape, given) if sizes is None else given)


def _scaled(size: Size, scale: float) -> Size:
    if not isinstance(size, Dim):
        return math.floor(np.float32(size) * np.float32(scale))
    return size * int(scale) if scale == int(scale) else derived(_scaled, size, scale)


def _is_covered(node: Node) -> bool:
    given = node.attributes
    coordinates = given.get("coordinate_transformation_mode", "half_pixel")
    # Runtimes disagree on where the corners are when a scale does not give a whole size.
    scales = node.ints("scales", 2) or [0.5]
    if coordinates == "align_corners" and len(node.inputs) != 4 and any(scale != int(scale) for scale in scales):
        return False
    known = coordinates in COORDINATES and given.get("mode", "nearest") in ("nearest", "linear")
    return known and all(given.get(name, off) == off for name, off in OFF.items())


def _resized(x: Value, roi: Any = None, scales: Any = None, sizes: Any = None, **_: Any) -> Value:
    return Value(x.dtype, _new_shape(shape_of(x), scales, sizes))


@reference("Resize", _resized, since=11, types=FLOATS, when=_is_covered, attributes=ATTRIBUTES, row_wise=True)
def resize(x: np.ndarray, roi: Any = None, scales: Any = None, sizes: Any = None, **attributes: Any) -> np.ndarray:
    for axis, along in reversed(list(enumerate(samples(x.shape, scales, sizes, attributes)))):
        low = x if np.array_equal(along.low, range(x.shape[axis])) else np.take(x, along.low, axis)
        if along.weight.any():
            low = low + along.weight.reshape(-1, *[1] * (x.ndim - axis - 1)) * (np.take(x, along.high, axis) - low)
        x = low
    return x


def _enlarges_by_constants(node: Node) -> bool:
    return min(node.ints("scales", 1) or [0]) >= 1 and node.attributes.get("mode", "nearest") in ("nearest", "linear")


@composite("Upsample", domain="", since=7, types=FLOATS, when=_enlarges_by_constants, row_wise=True)
@composite("Resize", domain="", since=10, types=FLOATS, when=_enlarges_by_constants, row_wise=True)
def upsample(op: Apply, x: Tensor, factors: Any = None, *, mode: str = "nearest", scales: Any = None) -> Tensor:
    """Resize as it was before opset 11."""
    given = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return op("Resize", x, np.zeros(0, np.float32), scales if factors is None else factors, **given)
