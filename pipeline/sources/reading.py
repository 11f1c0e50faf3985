"""Reading a shard's rows in an actor, and reading ahead for the workers where a file cannot be split."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from ..errors import UnreadableFileError
from . import Reader, blank_rows_of
from .spans import Piece, Position, Span

CHUNK_BYTES = 32 << 20
# The batches of small files are joined up to these sizes, since every call to the scorer has a cost.
JOIN_ROWS = 4096
JOIN_BYTES = 8 << 20


class ShardRows:
    """The rows of some pieces, in batches of whatever size is asked for."""

    def __init__(self, reader: Reader, pieces: list[Piece], streamed: Iterable[pa.RecordBatch] | None = None) -> None:
        self._pieces = pieces
        self._counts: list[int] = []
        self._blank_rows: dict[int, int] = {}  # by the row that they are counted on
        self._batches = self._read(reader, streamed)
        self._left_over: pa.RecordBatch | None = None

    def take(self, rows: int) -> pa.RecordBatch | None:
        """At least one row and at most `rows`, or None at the end."""
        batches, taken, size = [], 0, 0
        while (
            taken < min(rows, JOIN_ROWS)
            and size < JOIN_BYTES
            and (batch := self._left_over or next(self._batches, None))
        ):
            if batches and len(batch) > JOIN_ROWS:  # not worth a copy
                self._left_over = batch
                break
            batches.append(batch[: rows - taken])
            self._left_over = batch[rows - taken :]
            taken += len(batches[-1])
            size += batch.get_total_buffer_size()
        return pa.concat_batches(batches) if len(batches) > 1 else next(iter(batches), None)

    def position_after(self, rows: int) -> Position:
        """Of the row that follows the first `rows`. It must have been taken."""
        for piece, count in zip(self._pieces, self._counts, strict=False):
            if rows < count:
                return Position(piece.number, piece.start + rows)
            rows -= count
        raise AssertionError("that row has not been read")

    def blank_rows(self, rows: int) -> int:
        """How many were skipped along with the first `rows`."""
        return sum(count for row, count in self._blank_rows.items() if row < rows)

    def _read(self, reader: Reader, streamed: Iterable[pa.RecordBatch] | None) -> Iterator[pa.RecordBatch]:
        files = reader.fetch_ahead([piece.file for piece in self._pieces])
        for (_, _, start, stop), file in zip(self._pieces, files, strict=True):
            self._counts.append(0)
            for batch in reader.read(file, start, stop) if streamed is None else streamed:
                if not len(batch):
                    continue
                if reader.is_text and (counts := blank_rows_of(batch)).any():
                    before = sum(self._counts)
                    self._blank_rows |= {before + int(row): int(counts[row]) for row in counts.nonzero()[0]}
                self._counts[-1] += len(batch)
                yield batch
            if file.rows is not None and self._counts[-1] != (file.rows if stop is None else stop) - start:
                raise UnreadableFileError(f"{file.name} does not hold the {file.rows:,} rows that it did at the start.")


class Streamer:
    """Keeps its place in a file, so that a run of chunks costs one pass."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._place: Position | None = None
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._next: pa.RecordBatch | None = None

    def read(self, piece: Piece) -> tuple[Span, list[pa.RecordBatch]]:
        """The first rows of `piece`, and the span that they cover."""
        start = Position(piece.number, piece.start)
        place, self._place = self._place, None  # after an error, the next call starts afresh
        if place is None or place.file != start.file or place > start:
            self._batches = (batch for batch in self._reader.read(piece.file, piece.start) if len(batch))
            self._next, place = next(self._batches, None), start
        row, size, chunk = place.row, 0, []
        while self._next and row != piece.stop and size < CHUNK_BYTES:
            goal = start.row if row < start.row else piece.stop or row + len(self._next)
            batch, rest = self._next[: goal - row], self._next[goal - row :]
            if row >= start.row:
                chunk.append(batch)
                size += batch.nbytes
            row += len(batch)
            self._next = rest or next(self._batches, None)
        self._place = Position(start.file, row)
        end = Position(start.file + 1) if piece.stop is None else Position(start.file, piece.stop)
        return Span(start, self._place if self._next else end), chunk


def rows_of(piece: Piece, first_row: int, chunk: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The share of `piece` in a chunk that begins at `first_row`."""
    for batch in chunk:
        stop = len(batch) if piece.stop is None else max(piece.stop - first_row, 0)
        yield batch[max(piece.start - first_row, 0) : stop]
        first_row += len(batch)
