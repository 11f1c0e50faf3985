"""A sample of rows from across the input: the driver names the places, and a worker reads them."""

import math
from contextlib import suppress
from itertools import groupby

import numpy as np
import pyarrow as pa

from ...errors import UnreadableFileError
from ...rows import Rows
from ...rows.arrays import evenly, one_batch
from ..reader import Reader
from .reading import ShardRows, Streamer
from .spans import Layout, Piece

PLACES = 32
MAX_PLACES = 512  # if the files are so small that it takes more of them
SKIP_SECONDS = 0.25  # in all, to pass over rows on the way to the places
MAX_BYTES = 64 << 20


def spread_pieces(layout: Layout, rows: int) -> list[Piece]:
    """Evenly, but moved towards the start of a row group or text file where they would take too long to reach."""
    rows = max(1, min(rows, int(MAX_BYTES / layout.bytes_per_row)))
    if rows >= layout.total_rows:
        return [Piece(number, file, 0, rows) for number, file in sorted(layout.files.items())]
    count = min(max(PLACES, math.ceil(rows * len(layout.files) / layout.total_rows)), MAX_PLACES, rows)
    even = [layout.position(i * layout.total_rows // count) for i in range(count)]
    units = {start: list(group) for start, group in groupby(even, lambda place: layout.unit(place).start)}
    pieces, length = [], math.ceil(rows / count)
    for (number, first), group in units.items():
        scale, row = min(1.0, SKIP_SECONDS / len(units) / max(layout.skip_seconds(group[-1]), 1e-9)), first
        for place in group:
            row = max(row, first + int(scale * (place.row - first)))
            pieces.append(Piece(number, layout.files[number], row, row := row + length))
    return pieces


def sample_of(reader: Reader, pieces: list[Piece]) -> ShardRows:
    """One pass serves all the pieces of a row group or text file. Copies let go of the rows around them."""
    streamer = Streamer(reader)
    return ShardRows(pieces, ([rows.take(np.arange(len(rows))) for rows in streamer.read(each)[1]] for each in pieces))


def draw_from(reader: Reader, pieces: list[Piece], count: int) -> Rows:
    """About `count` rows, if the pieces have as many."""
    chosen = [pieces[i] for i in evenly(len(pieces), count)]
    length = math.ceil(count / max(len(chosen), 1))
    sample, found = sample_of(reader, [p._replace(stop=min(p.stop or 0, p.start + length)) for p in chosen]), []
    with suppress(UnreadableFileError):  # its shard will say so, if this run gets that far
        found.extend(iter(lambda: sample.take(count), None))
    by_mark = ([rows for rows in found if rows.decimal == mark] for mark in dict.fromkeys(r.decimal for r in found))
    alike = max(by_mark, key=lambda parts: sum(map(len, parts)), default=None)  # rows that are joined have one mark
    return Rows.concat(alike) if alike else Rows.numbered(one_batch(reader.schema.empty_table()))


def draw_from_table(table: pa.Table, count: int) -> Rows:
    count, starts = min(count, len(table)), evenly(len(table), min(count, MAX_PLACES))
    return Rows.numbered(one_batch(pa.concat_tables(table.slice(start, count // len(starts)) for start in starts)))
