"""Matrix products."""

from typing import Any

import numpy as np

from ...ir import Size, Value, broadcast, count, differ, show
from ..define import reference, shape_of


def product(a: Value, b: Value) -> Value:
    left, right = shape_of(a), shape_of(b)
    if not left or not right or a.dtype != b.dtype or differ(left[-1], right[-2:][0]):
        raise ValueError(f"{a.dtype}{show(left)} cannot be multiplied by {b.dtype}{show(right)}")
    return Value(a.dtype, (*broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]))


def _operations(y: Value, a: Value, *_: Value, transA: int = 0, **__: float) -> Size:
    return 2 * count(shape_of(y)) * shape_of(a)[0 if transA else -1]


@reference("MatMul", product, glue=False, row_wise=True, heavy=True, operations=_operations)
def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b


def _gemm(a: Value, b: Value, c: Value | None = None, *, transA: int = 0, transB: int = 0, **_: float) -> Value:
    if a.rank != 2 or b.rank != 2:
        raise ValueError(f"it takes matrices, not {show(a.shape)} and {show(b.shape)}")
    left, right = (Value(x.dtype, shape_of(x)[:: -1 if flip else 1]) for x, flip in ((a, transA), (b, transB)))
    return product(left, right)


@reference("Gemm", _gemm, since=7, glue=False, row_wise=True, heavy=True, operations=_operations)
def gemm(
    a: np.ndarray, b: np.ndarray, c: Any = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> np.ndarray:
    scaled = alpha * ((a.T if transA else a) @ (b.T if transB else b))
    return scaled if c is None or beta == 0 else scaled + beta * c
