"""Rewrites that remove nodes, or spell them in the one way that later rewrites know."""

import numpy as np

from ..ir import ABSENT, Dim, Node, Value
from ..operators import all_float32, is_per_column, normalization_of, per_column, permutation, shape_of, traits_of
from ..operators.tensors.indexing import margins
from .driver import Op, Replacement, rewrite


@rewrite(Op(lambda traits: traits.view or traits.casts, "x"), Op("Expand", "x"))
def drop_identity(node: Node, x: Value) -> Replacement:
    """An operator that changes neither type nor shape -> its input."""
    y = node.output
    loses_declared_shape = x.shape is None and y.shape is not None
    keeps_shape = (node.op == "Identity" or traits_of(node).casts) and not loses_declared_shape
    same_shape = keeps_shape or (x.shape is not None and x.shape == y.shape)
    may_fail = node.op == "Reshape" and -1 in (node.ints("shape", 1) or ())  # it does, for an empty input
    same_type = (x.dtype, x.quantization) == (y.dtype, y.quantization)
    return x if same_shape and same_type and not may_fail else None


@rewrite(Op("Mul|Div", "x", 1))
def drop_unit_factor(node: Node, x: Value) -> Replacement:
    """x * 1 -> x."""
    return x if x.shape is not None and x.shape == node.output.shape else None


@rewrite(Op("Pow", "x", "exponent"))
def multiply_out_power(x: Value, exponent: Value) -> Replacement:
    """x^2 -> x * x, and x^3 likewise."""
    if not all_float32(x) or (exponent.rank or 0) > (x.rank or 0):
        return None
    return {2: Op("Mul", x, x), 3: Op("Mul", Op("Mul", x, x), x)}.get(exponent.scalar)


@rewrite(Op("Transpose", "x"))
def merge_transposes(node: Node, x: Value) -> Replacement:
    """Two transposes -> one, or none."""
    order = permutation(node)
    if order == sorted(order):
        return x
    inner = x.made_by("Transpose")
    return inner and Op("Transpose", inner.inputs[0], perm=[permutation(inner)[axis] for axis in order])


@rewrite(Op("Shape", "x"))
def read_sizes_at_source(node: Node, x: Value) -> Replacement:
    """Shape(x) -> the same sizes, read from the first tensors that have them. Then x may be fused away."""
    if node.output.symbolic is None or x.producer is None:
        return None
    parts = []
    for size in node.output.symbolic.tolist():
        source, axis = _first_with(size, x) if isinstance(size, Dim) else (ABSENT, 0)
        if source is x:
            return None
        parts.append(np.array([size], np.int64) if source is ABSENT else Op("Shape", source, start=axis, end=axis + 1))
    return Op("Concat", *parts, axis=0)


def _first_with(size: Dim, value: Value) -> tuple[Value, int]:
    while earlier := [x for x in (value.producer.inputs if value.producer else ()) if size in (x.shape or ())]:
        value = earlier[0]
    return value, (value.shape or ()).index(size)


@rewrite(Op(lambda traits: traits.elementwise or traits.rearranges or traits.joins or traits.reads_shape))
def merge_duplicates(node: Node) -> Replacement:
    """Two nodes that do the same to the same inputs -> one. Exporters repeat the mask's arithmetic in each layer."""
    variable = next((value for value in node.inputs if value.varies), ABSENT)
    return next((other.output for other in variable.consumers if other is not node and _are_alike(node, other)), None)


def _are_alike(a: Node, b: Node) -> bool:
    return (
        (a.op, a.domain, len(a.inputs), a.attributes.keys()) == (b.op, b.domain, len(b.inputs), b.attributes.keys())
        and len(a.outputs) == len(b.outputs) == 1
        and a.output.quantization == b.output.quantization
        and all(x is y or _are_equal_constants(x.constant, y.constant) for x, y in zip(a.inputs, b.inputs, strict=True))
        and all(np.array_equal(given, b.attributes[name]) for name, given in a.attributes.items())
    )


def _are_equal_constants(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is None or b is None or a.size > 64:
        return False
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


@rewrite(Op("Conv", Op("Pad", "x", named="pad")), duplicates=True)
def absorb_padding(node: Node, pad: Node, x: Value) -> Replacement:
    """Conv(Pad(x) with zeros) -> Conv(x) with more padding."""
    if any(each.varies for each in pad.inputs[1:]):
        return None
    given, pairs = node.attributes, margins(len(shape_of(x)), pad.ints("pads", 1), pad.ints("axes", 3))
    of_zeros = pad.attributes.get("mode", "constant") == "constant" and pad.ints("value", 2) in (None, [0])
    if not of_zeros or any(pairs[0] + pairs[1]) or min(map(min, pairs)) < 0 or "SAME" in given.get("auto_pad", ""):
        return None
    pads = np.transpose(pairs[2:]).ravel() + given.get("pads", 0)
    return Op("Conv", x, *node.inputs[1:], **given | {"pads": pads, "auto_pad": "NOTSET"})


@rewrite(Op("Mul|Add", "normalized", "operand"))
def fold_into_normalization(node: Node, normalized: Value, operand: Value) -> Replacement:
    """LayerNormalization(x, scale, bias) * c, or + c -> the same with another scale and bias."""
    inner = normalized.made_by("LayerNormalization")
    if not (inner and normalized.is_private and all_float32(operand) and is_per_column(operand)):
        return None
    if node.output.shape != normalized.shape or not (normalization := normalization_of(inner)):
        return None
    _, (gain, shift) = normalization
    c = per_column(operand, len(gain))
    gain, shift = (gain * c, shift * c) if node.op == "Mul" else (gain, shift + c)
    return Op("LayerNormalization", inner.inputs[0], gain, shift, **inner.attributes)


SIMPLIFY = (
    absorb_padding,
    drop_identity,
    drop_unit_factor,
    multiply_out_power,
    merge_transposes,
    read_sizes_at_source,
    merge_duplicates,
)
