"""Rewrites that lay out and fuse a graph for the CPU's kernels."""
