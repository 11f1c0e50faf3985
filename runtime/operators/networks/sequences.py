"""Operators on padded batches of tokens: `x` is [rows, tokens, ...] and `mask` is [rows, tokens], 0 on padding."""

import numpy as np

from ...ir import Dim, Shape, Value, differ, show
from ..define import OURS, reference, shape_of


def _features(x: Value, mask: Value) -> Shape:
    if mask.rank != 2 or len(shape_of(x)) < 2 or any(map(differ, shape_of(x), shape_of(mask))):
        raise ValueError(f"a mask of {show(mask.shape)} does not fit {show(x.shape)}")
    return shape_of(x)[2:]


@reference("MeanPool", lambda x, mask: Value(x.dtype, (x.shape[0], *_features(x, mask))), domain=OURS)
def mean_pool(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The mean of each row's real tokens, or zeros where there are none."""
    real = (mask != 0).reshape(mask.shape + (1,) * (x.ndim - 2))
    return x.sum(axis=1, where=real) / np.maximum(real.sum(axis=1), 1).astype(x.dtype)


@reference("Unpad", lambda x, mask: Value(x.dtype, (Dim.unknown(), *_features(x, mask))), domain=OURS, moves=True)
def unpad(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The real tokens of all rows, end to end."""
    return x[mask != 0]
