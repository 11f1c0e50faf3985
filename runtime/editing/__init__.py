"""Changing a graph: adding nodes with their types inferred, and replacing patterns."""
