"""Running async code from a worker, which has no event loop."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class Loop:
    """An event loop on a thread of its own, so that a step's clients outlive a call, and the caller may have a loop."""

    def __init__(self) -> None:
        self._loop = loop = asyncio.new_event_loop()
        self.at_end: list[Callable[[], Coroutine]] = []
        thread = threading.Thread(None, _serve, "batchinfer-step", (loop, self.at_end), daemon=True)
        thread.start()
        weakref.finalize(self, _stop, loop, thread)

    def run(self, function: Callable[[], Any]) -> Any:
        async def inside() -> Any:
            with _sparing_the_loop():
                return function()

        return self.wait(inside())

    def wait(self, work: Coroutine) -> Any:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()


def _serve(loop: asyncio.AbstractEventLoop, at_end: list[Callable[[], Coroutine]]) -> None:
    loop.run_forever()
    for close in at_end:
        loop.run_until_complete(close())
    loop.close()


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    loop.call_soon_threadsafe(loop.stop)
    if thread is not threading.current_thread():
        thread.join(0.2)


async def together(function: Callable[[Any], Awaitable], items: Sequence[Any], concurrency: int) -> list[Any]:
    """The results in order. The first exception cancels the other calls."""
    results, waiting = [None] * len(items), enumerate(items)

    async def work() -> None:
        for at, item in waiting:
            with _sparing_the_loop():
                results[at] = await function(item)

    tasks = [asyncio.create_task(work()) for _ in range(min(concurrency, len(items)))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return results


@contextmanager
def _sparing_the_loop() -> Iterator[None]:
    """These would end it, and leave the caller waiting."""
    try:
        yield
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(repr(error)) from error
