"""Columns as a model's tensors, and which rows share a call. `feed.py` says what a kind of feed is."""

from .calls import Call, Feeds
from .feed import MAX_CALL_ROWS, Feed, FeedSetup, Loaded, Notes, Output, Selection, Tensors, feed_kinds
from .pooling import MASKS, MODES, POOLING, Pooler, find_input
from .sketch import Sketch, commented, flow_list, quoted
