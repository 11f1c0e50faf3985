"""Kernels that sweep over a tensor, a vector at a time."""
