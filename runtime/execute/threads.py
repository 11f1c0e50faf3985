"""The cores that one engine may use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np


class Threads:
    def __init__(self, count: int) -> None:
        if count < 1:
            raise ValueError(f"threads must be at least 1, not {count}")
        self.count = count
        self.claimed_tasks = np.zeros(1, np.int64)
        """How many of the running kernel's tasks the threads have taken."""
        self._pool = ThreadPoolExecutor(max(count - 1, 1), "batchinfer-engine")  # starts its threads on first use

    def each(self, work: Callable[[int], None]) -> None:
        """Call `work(thread)` on every thread. Machine code releases the GIL."""
        others = [self._pool.submit(work, thread) for thread in range(1, self.count)]
        try:
            work(0)
        finally:
            wait(others)

    def close(self) -> None:
        self._pool.shutdown()
