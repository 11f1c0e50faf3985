"""Changing a graph: adding nodes with their types inferred, and replacing patterns."""

from .builder import GraphBuilder
from .driver import Declined, Op, Replacement, apply, blaming, rewrite
from .inference import fold_sizes, infer
