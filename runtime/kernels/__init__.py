"""Importing a module registers its kernels."""

from . import (
    attention,
    columns,
    delegate,
    dense,
    elementwise,
    encoders,
    forest_bitmask,
    forest_walk,
    matmul,
    normalization,
    quantized,
    reference,
)

__all__ = [
    "attention",
    "columns",
    "delegate",
    "dense",
    "elementwise",
    "encoders",
    "forest_bitmask",
    "forest_walk",
    "matmul",
    "normalization",
    "quantized",
    "reference",
]
