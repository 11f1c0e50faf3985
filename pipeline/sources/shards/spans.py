"""Places in the input, and how far apart they lie.

A place is a file's number in the plan and a row in it, so a span is exact even where nobody has counted a file's rows.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from ..formats import InputFile

# Roughly how fast a reader passes over the rows before the first that it wants.
SKIP_BYTES_PER_SECOND = 500e6
TEXT_SKIP_BYTES_PER_SECOND = 100e6
MIN_ROW_BYTES = 16  # decoding a row costs something, however well it is packed


class Position(NamedTuple):
    file: int
    row: int = 0


class Span(NamedTuple):
    """The rows from `start` up to, but not including, `stop`."""

    start: Position
    stop: Position

    @property
    def files(self) -> range:
        return range(self.start.file, self.stop.file + (self.stop.row > 0))


class Piece(NamedTuple):
    """The share of one file in a span."""

    number: int
    file: InputFile
    start: int
    stop: int | None


class Layout:
    """The input files under their numbers in the plan. No span that is asked about touches a file that has gone."""

    def __init__(self, files: dict[int, InputFile]) -> None:
        self.files = files
        self._counted: dict[int, int] = {}
        numbers = range(max(files, default=0) + 1)
        self._offsets = [0, *accumulate(self._rows_from(Position(n)) if n in files else 0 for n in numbers)]
        self.total_rows = self._offsets[-1]
        self.bytes_per_row = max(1.0, sum(file.size for file in files.values()) / max(1, self.total_rows))

    @property
    def whole(self) -> Span:
        return Span(Position(0), Position(max(self.files) + 1))

    def position(self, row: int) -> Position:
        """Of a row of the whole input, going by estimates for the files that nobody has counted."""
        number = bisect_right(self._offsets, row) - 1
        return Position(number, row - self._offsets[number])

    def learn_rows(self, number: int, rows: int) -> None:
        """That a file has at most so many."""
        self._counted[number] = min(rows, self._counted.get(number, rows))

    def first_row(self, span: Span) -> Position:
        """The span's start, moved past any files with no rows. Those ride with a neighbour, and make no empty part."""
        if span.start.row and self.files[span.start.file].estimated_rows:
            return min(span.start, span.stop)
        number = bisect_right(self._offsets, self._offsets[span.start.file]) - 1
        return min(max(span.start, Position(number)), span.stop)

    def is_unsure(self, place: Position) -> bool:
        """Whether it is inside a file that had not been counted, so that it may lie past the end."""
        return place.row > 0 and self.files[place.file].rows is None and self.files[place.file].estimated_rows > 0

    def rows(self, span: Span) -> int:
        """An estimate, unless it is below two: a file of unknown length is never taken to be nearly over."""
        start, stop = self.first_row(span), span.stop
        if start.file == stop.file:
            return max(min(stop.row, self._counted.get(stop.file, stop.row)) - start.row, 0)
        return self._rows_from(start) + self._offsets[stop.file] - self._offsets[start.file + 1] + stop.row

    def pieces(self, span: Span) -> Iterator[Piece]:
        for number in (number for number in span.files if self.files[number].estimated_rows):
            start = span.start.row if number == span.start.file else 0
            yield Piece(number, self.files[number], start, span.stop.row if number == span.stop.file else None)

    def cut(self, span: Span, rows: int) -> Position:
        """A place after the span's start and about `rows` from it; by preference, one where a read starts cheaply."""
        if self.rows(span) <= 1.25 * rows:
            return span.stop
        start = self.first_row(span)
        number, row = start.file, start.row + rows
        if number < span.stop.file and (beyond := rows - self._rows_from(start)) >= 0:
            offset = self._offsets[number + 1] + beyond
            number = min(bisect_right(self._offsets, offset) - 1, span.stop.file)
            row = offset - self._offsets[number]
        place = Position(number, row)
        before, after = self.unit(place)
        distance, nearest = min((row - before.row, before), (self.rows(Span(place, after)), after))
        if distance <= rows // 2 and nearest <= span.stop:
            return self.first_row(Span(nearest, span.stop))
        return before if self.is_unsure(place) and number > start.file else place

    def unit_stop(self, span: Span) -> Position:
        """Where the span's first unit ends."""
        return self.first_row(Span(self.unit(self.first_row(span)).stop, span.stop))

    def unit(self, place: Position) -> Span:
        """The rows around `place` that can only be read from their first: a row group, or a whole text file."""
        number, row = place
        seek_rows = self.files[number].seek_rows
        if seek_rows is None:
            return Span(place, Position(number + 1))
        index = bisect_right(seek_rows, row)
        inside = index < len(seek_rows) and seek_rows[index] < (self.files[number].rows or 0)
        start = Position(number, seek_rows[index - 1] if index else 0)
        return Span(start, Position(number, seek_rows[index]) if inside else Position(number + 1))

    def skip_seconds(self, place: Position) -> float:
        """About how long a read takes to reach `place`."""
        if not place.row:
            return 0.0
        file = self.files[place.file]
        skipped_bytes = (place.row - self.unit(place).start.row) * max(file.bytes_per_row, MIN_ROW_BYTES)
        return skipped_bytes / (SKIP_BYTES_PER_SECOND if file.rows else TEXT_SKIP_BYTES_PER_SECOND)

    def _rows_from(self, place: Position) -> int:
        file = self.files[place.file]
        rows = self._counted.get(place.file, file.rows)
        if rows is None and file.estimated_rows:
            return max(file.estimated_rows - place.row, place.row // 8, 2)
        return max((rows or 0) - place.row, 0)
