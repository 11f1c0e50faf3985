"""Columns of numbers, strings, lists or tensors, as they are, for the inputs that no other kind of feed takes."""

from .setup import ColumnsSetup
