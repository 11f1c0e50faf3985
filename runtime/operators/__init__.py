"""Reference operators in plain NumPy: the oracle for tuned kernels, the constant folder, and glue."""

from . import (
    attention,
    elementwise,
    encoders,
    fused,
    indexing,
    linear,
    ml,
    normalization,
    quantization,
    reduction,
    reshaping,
    sequences,
    trees,
)

__all__ = [
    "attention",
    "elementwise",
    "encoders",
    "fused",
    "indexing",
    "linear",
    "ml",
    "normalization",
    "quantization",
    "reduction",
    "reshaping",
    "sequences",
    "trees",
]
