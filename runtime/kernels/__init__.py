"""Importing a module registers its kernels."""

from . import delegate, dense, elementwise, matmul, normalization, quantized, reference

__all__ = ["delegate", "dense", "elementwise", "matmul", "normalization", "quantized", "reference"]
