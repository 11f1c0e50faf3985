"""Reading ahead for the workers, where a file cannot be entered in the middle."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator

from .backlog import Backlog, Shard
from .pool import PASSING, Pool

SKIP_PATIENCE = 100  # times as long as a local disk would take


class Lanes:
    """A file keeps to one lane, and a lane reads one chunk at a time."""

    def __init__(
        self, backlog: Backlog, pool: Pool, hang_seconds: float, retry: Callable[[Shard, Exception], Awaitable[None]]
    ) -> None:
        self._backlog, self._pool, self._hang_seconds, self._retry = backlog, pool, hang_seconds, retry
        self._by_file: dict[int, int] = {}
        self.busy: set[int] = set()

    def read_ahead(self, most_lanes: int) -> Iterator[Coroutine]:
        """Only when the workers have nearly used up what has been read."""
        for shard in list(self._backlog.unread) if self._backlog.chunks_ready <= 1 else ():
            lane = self._by_file.setdefault(shard.span.start.file, len(self._by_file) % max(1, most_lanes))
            if lane not in self.busy:
                self.busy.add(lane)
                self._backlog.take_unread(shard)
                yield self._read(lane, shard)

    async def _read(self, lane: int, shard: Shard) -> None:
        layout = self._backlog.layout
        timeout = self._hang_seconds + SKIP_PATIENCE * layout.skip_seconds(shard.span.start)
        try:
            self._backlog.add_chunk(shard, await self._pool.stream(lane, next(layout.pieces(shard.span)), timeout))
        except PASSING as error:
            await self._retry(shard, error)
        self.busy.remove(lane)
