"""The cores that one engine may use."""

import os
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
        self._pools: dict[int, ThreadPoolExecutor] = {}
        """By process, since a fork has none of its parent's threads."""

    def each(self, work: Callable[[int], None]) -> None:
        """Call `work(thread)` on every thread. Machine code releases the GIL."""
        if os.getpid() not in self._pools:
            self._pools = {os.getpid(): ThreadPoolExecutor(max(self.count - 1, 1), "batchinfer-engine")}
        others = [self._pools[os.getpid()].submit(work, thread) for thread in range(1, self.count)]
        try:
            work(0)
        finally:
            wait(others)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.shutdown()
