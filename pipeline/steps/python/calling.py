"""Calling a user's function, in batches of its own size and several at once if it is async, and reading its result."""

import asyncio
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...rows.arrays import from_numpy, to_column


def is_async(target: Any) -> bool:
    target = target.func if isinstance(target, partial) else target
    return inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(getattr(target, "__call__", None))  # noqa: B004


class Loop:
    """An event loop on a thread of its own, so that a step's clients outlive a call, and the caller may have a loop."""

    def __init__(self) -> None:
        self._loop = loop = asyncio.new_event_loop()
        threading.Thread(target=lambda: (loop.run_forever(), loop.close()), name="batchinfer-step", daemon=True).start()
        weakref.finalize(self, loop.call_soon_threadsafe, loop.stop)

    def run(self, function: Callable[[], Any]) -> Any:
        async def inside() -> Any:
            return function()

        return self._wait(inside())

    def map(self, function: Callable[[Any], Any], batches: list[pa.RecordBatch], concurrency: int) -> list[Any]:
        """In order. The first exception cancels the other calls."""
        results, waiting = [None] * len(batches), enumerate(batches)

        async def work() -> None:
            for at, batch in waiting:
                try:
                    results[at] = await function(batch)
                except (SystemExit, KeyboardInterrupt) as error:  # which would end the loop
                    raise RuntimeError(repr(error)) from error

        async def together() -> None:
            tasks = [asyncio.create_task(work()) for _ in range(min(concurrency, len(batches)))]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

        self._wait(together())
        return results

    def _wait(self, work: Coroutine) -> Any:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()


def as_table(result: Any) -> pa.Table | None:
    """None if it is no kind of table."""
    if isinstance(result, pa.RecordBatch):
        return pa.Table.from_batches([result])
    if is_frame(result):
        has_keys = any(result.index.names)  # an index with no name only numbers the rows
        return pa.Table.from_pandas(result, preserve_index=has_keys)
    if isinstance(result, Mapping):
        return pa.table({name: _column(values) for name, values in result.items()})
    is_column = isinstance(result, pa.Array | pa.ChunkedArray) or type(result).__name__ == "Series"
    return pa.table(result) if hasattr(result, "__arrow_c_stream__") and not is_column else None


def is_frame(result: Any) -> bool:
    return isinstance(result, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def _column(values: Any) -> Any:
    """An array's further axes become lists or tensors, as a model's do."""
    if not isinstance(values, np.ndarray):
        return values
    values = values.copy()  # the step may fill its array again
    return to_column(from_numpy(values), values.shape) if values.ndim > 1 else values
