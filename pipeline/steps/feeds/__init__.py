"""Columns as a model's tensors, and which rows share a call."""

from .calls import Call, Tensors
from .inputs import Feeds
from .notes import Notes

__all__ = ["Call", "Feeds", "Notes", "Tensors"]
