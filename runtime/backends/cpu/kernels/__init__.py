"""Kernels that are compiled for this CPU."""
