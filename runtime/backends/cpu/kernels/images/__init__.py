"""Kernels on channels-last images."""
