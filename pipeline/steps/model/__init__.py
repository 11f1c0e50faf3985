"""A graph as a step: its inputs and outputs as columns, its calls, and the proof of its engine."""

from .draft import sketch_model
from .loading import load_model
from .step import ModelOptions

__all__ = ["ModelOptions", "load_model", "sketch_model"]
