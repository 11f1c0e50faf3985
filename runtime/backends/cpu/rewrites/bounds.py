"""What a graph proves about the size of its activations. Every proof starts at a LayerNormalization."""

import math
from dataclasses import dataclass

import numpy as np

from ....editing.driver import Op, Replacement, rewrite
from ....ir.graph import Node, Value
from ....operators.define import operator_of, shape_of
from ....operators.networks.attention import Heads
from ....operators.networks.fused import Layer
from ....operators.networks.normalization import is_per_column, normalization_of, per_column
from ....operators.tensors.reshaping import VIEWS, permutation

SHRINKING = ("Gelu", "HardSwish", "Relu", "Swish")
"""|f(x)| <= |x|"""
_QUANTIZED_PRODUCT = Op(
    "Mul", Op("Sub", Op("MatMul", "steps", "weight"), "shift"), Op("Mul", Op("DynamicRange", "x"), "scales")
)
"""As `lower_dynamic_quantization` writes it."""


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
    node = _unmoved(value).producer
    if node is None or node.pinned or operator_of(node) is None:
        return None
    if node.op == "LayerNormalization" and (normalization := normalization_of(node)):
        epsilon, (gain, shift) = normalization
        return Ellipsoid(shift, gain) if epsilon >= 0 else None
    for names, _ in _QUANTIZED_PRODUCT.matches(node.output, {}):
        inner, weight, scales = _ellipsoid(names["x"]), names["weight"].constant, names["scales"].constant
        return None if not inner or weight is None or scales is None else inner.quantized().times(weight * scales)
    x, operand = node.input(0), node.input(1)
    if node.op in ("Add", "Mul") and operand.varies:
        x, operand = operand, x
    if operand.constant is None or node.op not in ("Add", "Dense", "MatMul", "Mul") or not (inner := _ellipsoid(x)):
        return None
    if node.op in ("Dense", "MatMul"):
        return inner.times(operand.constant)
    if not is_per_column(operand) or x.shape != node.output.shape:
        return None
    c = per_column(operand, len(inner.centre))
    return Ellipsoid(inner.centre + c, inner.axes) if node.op == "Add" else Ellipsoid(inner.centre * c, inner.axes * c)


def _unmoved(value: Value) -> Value:
    """The earliest tensor whose vectors along the last axis this one only picks or rearranges."""
    while (node := value.made_by(*VIEWS, "Gather", "Pack", "Transpose")) and _moves_whole_vectors(node):
        value = node.inputs[0]
    return value


def _moves_whole_vectors(node: Node) -> bool:
    before, after = node.inputs[0].shape, node.output.shape
    if not (before and after and operator_of(node)) or before[-1] != after[-1]:
        return False
    if node.op == "Gather":
        return node.attributes.get("axis", 0) not in (-1, len(before) - 1)
    return node.op != "Transpose" or permutation(node)[-1] == len(before) - 1


def _feature_sizes(value: Value) -> np.ndarray | None:
    value, columns = _unmoved(value), slice(None)
    if activation := value.made_by(*SHRINKING):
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
