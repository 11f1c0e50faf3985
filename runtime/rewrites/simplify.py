"""Rewrites that remove nodes, or spell them in the one way that later rewrites know."""

import numpy as np

from ..dims import Dim
from ..graph import ABSENT, Node, Value
from ..kernel import all_float32
from ..operators.define import operator_of
from ..operators.reshaping import permutation
from .driver import Op, Replacement, rewrite


@rewrite(Op("Identity|Dropout|Cast|Reshape|Flatten|Expand", "x"))
def drop_identity(node: Node, x: Value) -> Replacement:
    """An operator that changes neither type nor shape -> its input."""
    same = operator_of(node) and (x.dtype, x.quantization) == (node.output.dtype, node.output.quantization)
    return (
        x
        if same and (node.op in ("Identity", "Cast") or (x.shape is not None and x.shape == node.output.shape))
        else None
    )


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
    if x.shape is None:
        return None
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


@rewrite(Op("Gemm", "a", "b"))
def split_gemm(node: Node, a: Value, b: Value) -> Replacement:
    """Gemm -> MatMul, Mul and Add, which then fuse like any others."""
    if not (operator_of(node) and all_float32(a, b)):
        return None
    given, c = node.attributes, node.input(2)
    left, right = (Op("Transpose", x) if given.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    product = Op("Mul", Op("MatMul", left, right), np.float32(given.get("alpha", 1)))
    return (
        product
        if c is ABSENT or given.get("beta") == 0
        else Op("Add", product, Op("Mul", c, np.float32(given.get("beta", 1))))
    )


SIMPLIFY = (drop_identity, drop_unit_factor, multiply_out_power, merge_transposes, read_sizes_at_source, split_gemm)
