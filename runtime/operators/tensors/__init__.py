"""Arithmetic on tensors, and ways to rearrange them."""
