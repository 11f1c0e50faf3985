"""A language model over every row: what is asked of it, what becomes of its answers, and our own way to run it."""

from .step import GenerationOptions
