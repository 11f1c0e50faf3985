"""Reference operators in plain NumPy: the oracle for tuned kernels, the constant folder, and glue."""

from . import elementwise, fused, indexing, linear, normalization, quantization, reduction, reshaping, sequences

__all__ = [
    "elementwise",
    "fused",
    "indexing",
    "linear",
    "normalization",
    "quantization",
    "reduction",
    "reshaping",
    "sequences",
]
