"""Reading a shard's rows in an actor, and reading ahead for the workers where a file cannot be split."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

from ...rows import Findings, Rows
from ...rows.names import listed
from ..numbers.marks import DecimalMarkError
from ..reader import Reader, between
from .spans import Piece, Position, Span

CHUNK_BYTES = 32 << 20
# The batches of small files are joined up to these sizes, since every call to the scorer has a cost.
JOIN_ROWS = 4096
JOIN_BYTES = 8 << 20


class ShardRows:
    """The rows of some pieces, numbered from 0, in batches of whatever size is asked for."""

    def __init__(self, pieces: list[Piece], read: Iterable[Iterable[Rows]]) -> None:
        """`read` gives the rows of each piece."""
        self._pieces = pieces
        self._starts: list[int] = []
        self._findings: dict[int, Findings] = {}  # by the row that they are counted on, so that one shard has them
        self._batches = self._numbered(read)
        self._left_over: Rows | None = None

    @classmethod
    def of(cls, reader: Reader, pieces: list[Piece], chunk: list[Rows] | None = None) -> Self:
        """`chunk` is what a `Streamer` has read of the pieces' one file."""
        if chunk is not None:
            return cls(pieces, ((between(rows, p.start, p.stop) for rows in chunk) for p in pieces))
        files = reader.format.fetch_ahead([piece.file for piece in pieces], reader.request)
        return cls(pieces, (reader.read(file, p.start, p.stop) for p, file in zip(pieces, files, strict=True)))

    def take(self, count: int, most_bytes: int = JOIN_BYTES) -> Rows | None:
        """At least one row and at most `count`, or None at the end. Small batches are joined up to `most_bytes`."""
        parts, taken, size = [], 0, 0
        while (
            taken < min(count, JOIN_ROWS)
            and size < most_bytes
            and (rows := self._left_over or next(self._batches, None))
        ):
            is_large = len(rows) > JOIN_ROWS or (len(rows) == 1 and rows.columns.nbytes > most_bytes)
            if parts and (is_large or rows.decimal != parts[0].decimal):  # it is not worth a copy
                self._left_over = rows
                break
            head, self._left_over = rows.split(count - taken) if len(rows) > count - taken else (rows, None)
            parts.append(head)
            taken, size = taken + len(head), size + rows.columns.get_total_buffer_size()
        return Rows.concat(parts) if parts else None

    def place_of(self, row: int) -> tuple[Piece, int]:
        """The piece that a row is in, and its number in that file. It must have been taken."""
        at = bisect_right(self._starts, row) - 1
        return self._pieces[at], self._pieces[at].start + row - self._starts[at]

    @contextmanager
    def naming_files(self, rows: Rows) -> Iterator[None]:
        """A step that parses the text of these rows does not know what files they are from."""
        try:
            yield
        except DecimalMarkError as error:
            files = {self.place_of(row)[0].file.location: None for row in rows.origin.tolist()}
            raise DecimalMarkError(f"{listed(map(str, files))}: {error}") from None

    def findings(self, count: int) -> Findings:
        """What the reader found along with the first so many rows."""
        return sum((found for row, found in self._findings.items() if row < count), Findings())

    def _numbered(self, read: Iterable[Iterable[Rows]]) -> Iterator[Rows]:
        count = 0
        for batches in read:
            self._starts.append(count)
            for rows in filter(len, batches):
                if rows.findings:
                    self._findings[count], rows = rows.findings, replace(rows, findings=Findings())
                yield rows.renumbered(count - int(rows.origin[0]))
                count += len(rows)


class Streamer:
    """Keeps its place in a file, so that a run of chunks costs one pass."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._place: Position | None = None
        self._batches: Iterator[Rows] = iter(())
        self._next: Rows | None = None

    def read(self, piece: Piece) -> tuple[Span, list[Rows]]:
        """The first rows of `piece`, and the span that they cover."""
        start = Position(piece.number, piece.start)
        place, self._place = self._place, None  # after an error, the next call starts afresh
        if place is None or not Position(piece.number, piece.file.seek_row(piece.start)) <= place <= start:
            self._batches = filter(len, self._reader.read(piece.file, piece.start))
            self._next, place = next(self._batches, None), start
        row, size, chunk = place.row, 0, []
        while self._next and row != piece.stop and size < CHUNK_BYTES:
            goal = start.row if row < start.row else piece.stop or row + len(self._next)
            batch, rest = self._next.split(goal - row)
            if row >= start.row:
                chunk.append(batch)
                size += batch.columns.nbytes + batch.origin.nbytes
            row += len(batch)
            self._next = rest or next(self._batches, None)
        self._place = Position(start.file, row)
        end = Position(start.file + 1) if piece.stop is None else Position(start.file, piece.stop)
        return Span(start, self._place if self._next else end), chunk
