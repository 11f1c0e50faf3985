"""A sample of rows from across the input: the driver names the places, and a worker reads them."""

import math
from contextlib import suppress
from itertools import groupby

import numpy as np
import pyarrow as pa

from ..errors import UnreadableFileError
from . import Reader
from .reading import Streamer
from .spans import Layout, Piece, Position

PLACES = 32
MAX_PLACES = 512  # if the files are so small that it takes more of them
SKIP_SECONDS = 0.25  # in all, to pass over rows on the way to the places
MAX_BYTES = 64 << 20

Places = list[tuple[Position, Piece]]
"""Each with the start of its row group or text file."""


def spread_places(layout: Layout, rows: int) -> Places:
    """Evenly, but moved towards the start of a row group or text file where they would take too long to reach."""
    rows = max(1, min(rows, int(MAX_BYTES / layout.bytes_per_row), layout.total_rows))
    count = min(max(PLACES, math.ceil(rows * len(layout.files) / max(layout.total_rows, 1))), MAX_PLACES, rows)
    even = [layout.position(int((i + 0.5) * layout.total_rows / count)) for i in range(count) if layout.total_rows]
    units = {start: list(group) for start, group in groupby(even, lambda place: layout.unit(place).start)}
    places = []
    for start, group in units.items():
        scale = min(1.0, SKIP_SECONDS / len(units) / max(layout.skip_seconds(group[-1]), 1e-9))
        for row in sorted({start.row + int(scale * (place.row - start.row)) for place in group}):
            places.append((start, Piece(start.file, layout.files[start.file], row, row + math.ceil(rows / count))))
    return places


def read_places(reader: Reader, places: Places, rows: int) -> pa.RecordBatch:
    """About `rows` rows, if the places have as many. One pass serves all the places in a row group or text file."""
    chosen = [places[i] for i in np.linspace(0, len(places) - 1, min(rows, len(places)), dtype=int)]
    batches = []
    for _, group in groupby(chosen, lambda place: place[0]):
        streamer = Streamer(reader)
        with suppress(UnreadableFileError):  # its shard will say so, if this run gets that far
            for _, piece in group:
                stop = min(piece.stop or 0, piece.start + math.ceil(rows / len(chosen)))
                if found := streamer.read(piece._replace(stop=stop))[1]:
                    batches.append(pa.concat_batches(found))  # a copy, which lets go of the rows around them
    return pa.concat_batches(batches) if batches else pa.RecordBatch.from_pylist([], reader.schema)
