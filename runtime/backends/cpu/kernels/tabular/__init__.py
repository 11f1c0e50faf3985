"""Kernels for forests, and for matrices with short rows."""
