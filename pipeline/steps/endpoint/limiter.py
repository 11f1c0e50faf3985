"""How many requests a server gets at once."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

FIRST = 16
BACKING_OFF = 0.75
PROBING = 0.05
"""How fast the limit grows where the server last refused, beside how fast it grows below that."""


class Limiter:
    """The limit doubles with each round until the server is overloaded. It then falls, and grows by one a round."""

    def __init__(self) -> None:
        self.most, self.limit = 1, float(FIRST)
        self._going, self._refused_at = 0, math.inf
        self._fell, self._paused_until = 0.0, 0.0
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[float]:
        """In the order of asking. Gives the time."""
        async with self._queue:
            while (pause := self._paused_until - time.monotonic()) > 0 or self._going + 1 > min(self.limit, self.most):
                self._freed.clear()
                await (asyncio.sleep(pause) if pause > 0 else self._freed.wait())
            self._going += 1
        try:
            yield time.monotonic()
        finally:
            self._going -= 1
            self._freed.set()

    def note_answer(self) -> None:
        pace = 1 if self.limit + 1 < self._refused_at else PROBING
        self.limit = min(self.limit + (1 if self._refused_at == math.inf else pace / self.limit), self.most)

    def note_overload(self, sent: float, pause: float) -> None:
        """Called within the slot. Requests that were sent before the limit last fell tell nothing new."""
        now = time.monotonic()
        self._paused_until = max(self._paused_until, now + pause)
        if sent > self._fell:
            self._fell, self._refused_at = now, self._going
            self.limit = max(BACKING_OFF * min(self.limit, self._going), 1)
