"""The rows that are left to score: how they are cut into shards, and what becomes of a shard that fails."""

import heapq
import math
from bisect import insort
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import JobError
from ..sources import Layout, Position, Span
from .pool import Chunk

SHARD_SECONDS = 3.0
TAIL_SECONDS = 0.15  # the least work that is worth a part of its own
FIRST_SECONDS = 1.0  # a shard of unknown cost is cut short after this long
FIRST_BYTES = 32 << 20
FIRST_ROWS = 64
FIRST_WORKERS = 8  # more start at once only if the input is large, whatever the model costs
MAX_SKIP_SECONDS = 0.12  # rows that take longer to reach are left to a streamer
WORK_PER_SKIP = 4  # a cut inside a row group or text file must hand on this many times the work that it wastes
MAX_UNCUT_BYTES = 256 << 20
MAX_UNSTREAMED_BYTES = 48 << 20  # of a text file that other workers could share
SPLIT_WAYS = 16  # each step towards a deadly row costs a process, so take few
MAX_FAILURES = 6


class Shard(NamedTuple):
    """No two have the same span, so they sort by that."""

    span: Span
    rows: int = 0
    chunk: Chunk | None = None
    suspect: bool = False
    """A worker died with these rows, so they now run with no others beside them."""
    deaths_alone: int = 0
    verdict: str | None = None
    """Why its one row is to be rejected without being scored."""
    failures: int = 0
    again: bool = False
    """Its rows have been scored, so they harm no worker, but could not be published."""


class Backlog:
    """Shards are cut only when a worker wants one, so memory does not grow with their number.

    A file that nobody has counted is cut only at rows that have been seen. Either one worker takes all of it, and
    stops early if it is long, or a streamer reads it. What a worker leaves also goes to a streamer.
    """

    def __init__(self, layout: Layout, gaps: Iterable[Span], least_rows: int = 1) -> None:
        """`least_rows` keep a worker's steps busy."""
        self.layout, self.least_rows = layout, least_rows
        self.rows = 0
        self.unread: list[Shard] = []
        """Shards that wait for a streamer, in order."""
        self.chunks_ready = 0
        self._ready: list[Shard] = []
        self._rows_timed = self._seconds_timed = 0.0
        self._least_seconds = 0.0
        for gap in gaps:
            self.add(Shard(gap), gap)
        self._first_rows = self.rows

    def __bool__(self) -> bool:
        return bool(self._ready or self.unread)

    @property
    def is_measured(self) -> bool:
        return self._rows_timed > 0

    def measure(self, rows: int, seconds: float, least_seconds: float = 0.0) -> None:
        if least_seconds:
            self._least_seconds = min(self._least_seconds or least_seconds, least_seconds)
        self._rows_timed = self._rows_timed / 2 + rows
        self._seconds_timed = self._seconds_timed / 2 + max(seconds, 1e-4)

    def seconds_for(self, rows: int) -> float:
        return rows * self._seconds_timed / self._rows_timed if self._rows_timed else 0.0

    def useful_workers(self) -> int:
        """How many would each have enough to do to be worth starting."""
        if self.is_measured:
            return int(self.seconds_for(self.rows) / FIRST_SECONDS) + 1
        if self.least_rows > 1:
            return min(math.ceil(4 * self.rows / self.least_rows) + 1, FIRST_WORKERS)
        by_size = max(self.rows * self.layout.bytes_per_row / FIRST_BYTES, FIRST_WORKERS)
        return max(1, math.ceil(min(self.rows / FIRST_ROWS, by_size)))

    def must_run_alone(self, shard: Shard) -> bool:
        return shard.suspect or not self.is_measured or self.least_rows > 1  # else another worker might go idle

    def take(self, workers: int, *, idle: bool, busy_seconds: float = 0) -> Shard | None:
        """The next shard, for a worker that is `idle` or has one already. The others have `busy_seconds` of work."""
        if not self._ready or (self.must_run_alone(self._ready[0]) and not idle):
            return None
        rows = self._shard_rows(workers)
        rows = rows if self.least_rows == 1 else self._busy_rows(workers, rows, busy_seconds)
        shard = heapq.heappop(self._ready)
        self.rows -= shard.rows
        self.chunks_ready -= shard.chunk is not None
        taken = Span(shard.span.start, self._cut(shard, rows, workers))
        if self._needs_streamer(shard, taken.stop):
            self._add_unread(shard, shard.span)
            return self.take(workers, idle=idle)
        self.add_rest(shard, taken.stop)
        return shard._replace(span=taken, rows=self.layout.rows(taken))

    def take_unread(self, shard: Shard) -> None:
        self.unread.remove(shard)
        self.rows -= shard.rows

    def add(self, like: Shard, span: Span) -> None:
        """Queue `span`, with the history of the shard that it came from."""
        layout = self.layout
        if like.chunk is None and (layout.is_unsure(span.start) or layout.skip_seconds(span.start) > MAX_SKIP_SECONDS):
            self._add_unread(like, span)
            return
        shard = like._replace(span=span, rows=layout.rows(span))
        heapq.heappush(self._ready, shard)
        self.rows += shard.rows
        self.chunks_ready += shard.chunk is not None

    def add_rest(self, shard: Shard, reached: Position) -> None:
        if reached < shard.span.stop:
            self.add(shard, Span(reached, shard.span.stop))

    def add_chunk(self, shard: Shard, chunk: Chunk) -> None:
        start, stop = chunk.span
        if stop != Position(start.file, start.row + chunk.rows):
            self.layout.learn_rows(start.file, start.row + chunk.rows)
            stop = shard.span.stop
        self.add(shard._replace(chunk=chunk), Span(shard.span.start, stop))
        self.add_rest(shard._replace(failures=0), stop)

    def add_failed(self, shard: Shard, cause: Exception) -> None:
        """After trouble that no row is to blame for. Its chunk may have gone with a node, so it is read again."""
        if shard.failures + 1 >= MAX_FAILURES:
            raise JobError(
                f"Gave up on {self.describe(shard.span)} after {MAX_FAILURES} attempts: {cause}\n"
                "What is written is kept: submit again to resume."
            ) from cause
        self.add(shard._replace(failures=shard.failures + 1, chunk=None), shard.span)

    def add_deadly(self, shard: Shard, cause: Exception) -> None:
        """After its worker died or hung: run it alone, then in pieces, and reject a row that fails alone twice."""
        if shard.verdict:
            self.add_failed(shard, cause)  # it was not even scored
        elif not shard.suspect:
            self.add(shard._replace(suspect=True, again=False), shard.span)
        elif shard.rows > 1:
            self._split(shard)
        else:
            verdict = f"{cause}, twice, with this row alone" if shard.deaths_alone else None
            self.add(shard._replace(deaths_alone=shard.deaths_alone + 1, verdict=verdict), shard.span)

    def describe(self, span: Span) -> str:
        others = len(span.files) - 1
        more = f" and the next {others:,} files" if others else ""
        return f"{self.layout.files[span.start.file].name} from row {span.start.row:,}{more}"

    def _needs_streamer(self, shard: Shard, cut: Position) -> bool:
        return shard.chunk is None and self.layout.is_unsure(cut) and cut != shard.span.stop

    def _add_unread(self, like: Shard, span: Span) -> None:
        """Leave the span's first unit to a streamer."""
        first = Span(span.start, self.layout.unit_stop(span))
        shard = like._replace(span=first, rows=self.layout.rows(first))
        insort(self.unread, shard)
        self.rows += shard.rows
        self.add_rest(like._replace(span=span), first.stop)

    def _cut(self, shard: Shard, rows: int, workers: int) -> Position:
        """Until the cost is known, a large row group goes whole: its worker will stop early if the model is slow."""
        layout = self.layout
        cut = layout.cut(shard.span, rows)
        if shard.chunk or cut == shard.span.stop:
            return cut
        waste = WORK_PER_SKIP * layout.skip_seconds(cut)
        if waste <= TAIL_SECONDS / 2 and not layout.is_unsure(cut):
            return cut
        rest = Span(cut, layout.unit_stop(Span(cut, shard.span.stop)))
        rows, most_bytes = layout.rows(rest), MAX_UNCUT_BYTES
        if layout.is_unsure(cut):
            if rows < self.rows / (2 * workers):  # the other workers have enough to do
                return rest.stop
            waste, most_bytes = max(waste, FIRST_SECONDS), MAX_UNSTREAMED_BYTES  # a streamer has to start
        is_wasteful = waste > max(self.seconds_for(rows), TAIL_SECONDS / 2)
        return rest.stop if is_wasteful and rows * layout.files[cut.file].bytes_per_row <= most_bytes else cut

    def _split(self, shard: Shard) -> None:
        start, stop = shard.span
        for _ in range(SPLIT_WAYS - 1):
            cut = self.layout.cut(Span(start, stop), math.ceil(shard.rows / SPLIT_WAYS))
            if self._needs_streamer(shard, cut):
                cut = self.layout.unit_stop(Span(start, stop))
                self._add_unread(shard, Span(start, cut))
                start = cut
            elif cut < stop:
                self.add(shard, Span(start, cut))
                start = cut
        self.add_rest(shard, start)

    def _shard_rows(self, workers: int) -> int:
        """A few seconds of work, and less towards the end, so that the workers finish together."""
        if not self.is_measured:
            rows = min(max(self._first_rows / (2 * workers), FIRST_ROWS), FIRST_BYTES / self.layout.bytes_per_row)
        else:
            share = self.seconds_for(self.rows) / (2 * workers)
            rows = max(min(share, SHARD_SECONDS), TAIL_SECONDS, self._least_seconds) / self.seconds_for(1)
        return max(1, round(rows))

    def _busy_rows(self, workers: int, usual: int, busy_seconds: float) -> int:
        """Each call ends with a few rows that trail, so there are few calls. The last are cut to end together."""
        rows = self.rows + busy_seconds / self.seconds_for(1) if self.is_measured else self._first_rows
        rounds = max(round(rows / (self.least_rows * workers)), 1)
        rows = max(rows / (rounds * workers), self.least_rows / 8, usual * self.is_measured)
        return math.ceil(rows) if self.rows - rows > self.least_rows / 8 else max(self.rows, 1)
