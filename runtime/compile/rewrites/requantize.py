"""Shorten the arithmetic between one quantized product and the next, which would cost as much as the products.

These merge scales, as every runtime's quantized kernels do. A result that lay on a tie may then round the other way.
"""

from typing import Any

import numpy as np

from ...editing import Op, Replacement, rewrite
from ...ir import CODES, FLOAT, Node, Value
from ...operators import BYTES, all_float32, trusted


def centred(q: Any, zero_point: Any) -> Op:
    """Bytes as floats, less their zero point."""
    return Op("Sub", *(Op("Cast", each, to=FLOAT) for each in (q, zero_point)))


def clipped_to(dtype: np.dtype, whole: Op) -> Op:
    """Whole floats as bytes."""
    limits = np.iinfo(dtype)
    return Op("Cast", Op("Clip", whole, np.float32(limits.min), np.float32(limits.max)), to=CODES[dtype])


@rewrite(Op("Round", Op("Div", "x", "scale")))
def merge_scales(x: Value, scale: Value) -> Replacement:
    """round((a s + b t + c) / u) -> round(a (s / u) + b (t / u) + c / u)."""
    divided = _divided(x, np.float32(scale.scalar)) if scale.scalar and scale.scalar > 0 and not scale.rank else None
    return divided and Op("Round", divided)


def _divided(x: Value, by: np.float32) -> Op | None:
    node = x.made_by("Add", "Clip", "Mul", "Relu")
    if not (node and trusted(node).elementwise and all_float32(x) and x.is_private) or node.attributes:
        return None
    if node.op == "Mul":
        steps, factor = sorted(node.inputs, key=lambda value: not value.varies)
        return Op("Mul", steps, factor.constant / by) if factor.constant is not None and _is_whole(steps) else None
    inputs = [_divided(v, by) if v.varies else v if v.constant is None else v.constant / by for v in node.inputs]
    return None if any(each is None for each in inputs) else Op(node.op, *inputs)


def _is_whole(x: Value) -> bool:
    """Whether it is bytes less a zero point, or a product of such."""
    node = x.made_by("Cast", "Conv", "Gemm", "MatMul", "Sub")
    return bool(node and (node.inputs[0].dtype in BYTES or _is_whole(node.inputs[0])))


_BYTES = Op("Cast", Op("Clip", Op("Add", Op("Round", "x"), "zero"), "low", "high"), named="cast")


@rewrite(Op("Sub", Op("Cast", _BYTES), "again"))
def skip_bytes(node: Node, cast: Node, x: Value, zero: Value, low: Value, high: Value, again: Value) -> Replacement:
    """float(bytes(clip(round(x) + z))) - z -> clip(round(x)), unless a product would read the bytes."""
    known = None not in (zero.scalar, low.scalar, high.scalar) and zero.scalar == again.scalar and not zero.scalar % 1
    if not known or x.shape != node.output.shape or any(reader.op != "Mul" for reader in node.output.consumers):
        return None
    limits = np.iinfo(dtype) if (dtype := cast.output.dtype) in BYTES else None
    if not (limits and all_float32(x, node.output) and limits.min <= low.scalar <= high.scalar <= limits.max):
        return None
    return Op("Clip", Op("Round", x), *(np.float32(bound.scalar - zero.scalar) for bound in (low, high)))
