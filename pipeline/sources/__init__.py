"""Files to rows: `open_dataset` on the driver, then a `Reader` wherever rows are read."""

from .dataset import Dataset, InputOptions, open_dataset
from .formats import NEVER_CHANGES, InputFile, Request, for_each, partition_of
from .reader import PLACES, RENAMED, RESERVED, Reader
from .selecting import selected_files
from .shards.reading import ShardRows, Streamer
from .shards.sampling import draw_from, draw_from_table, sample_of, spread_pieces
from .shards.spans import Layout, Piece, Position, Span
from .types import CATEGORIES
