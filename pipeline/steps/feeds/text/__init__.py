"""Text as tokens, with what transformers and sentence-transformers do before and after the graph."""

from .setup import TextSetup
