"""What a graph proves about the size of its activations. Every proof starts at a normalization."""

import math
from dataclasses import dataclass

import numpy as np

from ....editing import Op, Replacement, rewrite
from ....ir import Node, Value
from ....operators import Heads, Layer, axes_along, is_per_column, normalization_of, per_column, shape_of, trusted
from ....operators.networks.fused import from_bfloat16

_QUANTIZED_PRODUCT = Op(
    "Mul", Op("Sub", Op("MatMul", "steps", "weight"), "shift"), Op("Mul", Op("DynamicRange", "x"), "scales")
)
"""As `lower_dynamic_quantization` writes it."""
_PRODUCT, _AFFINE = Op("Dense|MatMul", "x", "weight"), Op("Add|Mul", "x", "c")


@dataclass(frozen=True)
class Ellipsoid:
    """Each vector along a tensor's last axis is `centre + u @ axes`, for some u whose mean square is at most 1."""

    centre: np.ndarray
    axes: np.ndarray
    """A matrix, or its diagonal."""

    @property
    def sizes(self) -> np.ndarray:
        """Each feature's usual size. None can be more than sqrt(len(u)) times that."""
        axes = np.atleast_2d(self.axes)
        return np.abs(self.centre) + np.sqrt(np.einsum("dw,dw->w", axes, axes))

    def times(self, weight: np.ndarray) -> "Ellipsoid | None":
        fits = self.axes.ndim == 1 and weight.ndim == 2
        return Ellipsoid(self.centre @ weight, self.axes[:, None] * weight) if fits else None

    def quantized(self) -> "Ellipsoid":
        """Each feature moves by up to a 255th of the range. (a + b)^2 <= (1 + t) a^2 + (1 + 1 / t) b^2 for any t."""
        step = (math.sqrt(2 * len(self.axes)) * np.abs(self.axes).max() + 2 * np.abs(self.centre).max()) / 255
        t = step / np.abs(self.axes).mean()
        return Ellipsoid(self.centre, np.sqrt((1 + t) * self.axes**2 + (1 + 1 / t) * step**2))

    def longest(self, columns: slice) -> float:
        """The greatest L2 norm that these features can have."""
        axes = self.axes[..., columns].astype(np.float64)
        if not np.isfinite(axes).all():
            return math.inf
        stretch = np.square(axes) if axes.ndim == 1 else np.linalg.eigvalsh(axes.T @ axes)
        return math.sqrt(len(self.axes) * stretch.max()) + float(np.linalg.norm(self.centre[columns]))


def _ellipsoid(value: Value) -> Ellipsoid | None:
    """Of a normalised tensor, or of one product with it."""
    value = _unmoved(value)
    if (node := value.made_by("LayerNormalization")) and (normalization := normalization_of(node)):
        epsilon, (gain, shift) = normalization
        return Ellipsoid(shift, gain) if epsilon >= 0 else None
    if (node := value.made_by("RootMeanSquare")) and (gain := node.inputs[1].constant) is not None:
        return Ellipsoid(np.zeros_like(gain), gain)
    if names := _QUANTIZED_PRODUCT.match(value):
        inner, weight, scales = _ellipsoid(names["x"]), names["weight"].constant, names["scales"].constant
        return None if not inner or weight is None or scales is None else inner.quantized().times(weight * scales)
    if (names := _PRODUCT.match(value)) and (weight := names["weight"].constant) is not None:
        return (inner := _ellipsoid(names["x"])) and inner.times(from_bfloat16(weight))
    for names, (node,) in _AFFINE.matches(value, {}):
        if is_per_column(names["c"]) and names["x"].shape == value.shape and (inner := _ellipsoid(names["x"])):
            c, centre, axes = per_column(names["c"], len(inner.centre)), inner.centre, inner.axes
            return Ellipsoid(centre + c, axes) if node.op == "Add" else Ellipsoid(centre * c, axes * c)
    return None


def _unmoved(value: Value) -> Value:
    """The earliest tensor whose vectors along the last axis this one only picks or rearranges."""
    while (node := value.producer) and (before := node.input(0).shape) and before[-1:] == (value.shape or ())[-1:]:
        traits, axes = trusted(node), axes_along(node)
        if not (traits.view or (traits.picks and axes is not None and len(before) - 1 not in axes)):
            break
        value = node.inputs[0]
    return value


def _feature_sizes(value: Value) -> np.ndarray | None:
    value, columns = _unmoved(value), slice(None)
    if (activation := value.producer) and trusted(activation).shrinks:
        value = activation.inputs[0]
    elif attention := value.made_by("FusedAttention"):  # whose results are weighted means of its values
        first = attention.attributes["heads"].offsets[2]
        value, columns = attention.inputs[2], slice(first, first + shape_of(value)[-1])
    found = _ellipsoid(value)
    return found and found.sizes[columns]


@rewrite(Op("Dense", "x", "weight"))
def bound_features(node: Node, x: Value, weight: Value) -> Replacement:
    """Tell a product how large its features can be. This must come before anything is fused into products."""
    sizes = _feature_sizes(x) if node.attributes["layers"][0].sizes is None else None
    return None if sizes is None else Op("Dense", x, weight, layers=(Layer(sizes=sizes),))


def largest_score(attention: Node) -> float:
    """A bound on the size of its scaled products, before any mask. It is infinite if the graph gives none."""
    heads: Heads = attention.attributes["heads"]
    lengths = []
    for x, first in zip(attention.inputs[:2], heads.offsets, strict=False):
        if not (found := _ellipsoid(x)):
            return math.inf
        starts = range(first, first + heads.count * heads.depth, heads.depth)
        lengths.append([found.longest(slice(start, start + heads.depth)) for start in starts])
    return abs(heads.scale) * float(np.multiply(*lengths).max())
