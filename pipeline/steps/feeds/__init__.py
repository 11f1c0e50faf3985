"""Columns as a model's tensors, and which rows share a call. `feed.py` says what a kind of feed is."""

from .calls import MAX_CALL_ROWS, Call, Tensors
from .feed import FeedSetup, Model, Output, feed_kinds
from .inputs import Feeds
from .notes import Notes
from .pooling import MODES, POOLING, Pooler
from .sketch import Sketch, commented, flow_list, quoted

__all__ = [
    "MAX_CALL_ROWS", "MODES", "POOLING", "Call", "FeedSetup", "Feeds", "Model", "Notes", "Output", "Pooler", "Sketch",
    "Tensors", "commented", "feed_kinds", "flow_list", "quoted",
]  # fmt: skip
