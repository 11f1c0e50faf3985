"""A job's pool. The driver scores at once, on threads, and hands over to Ray's actors if the job is long."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from ..schedule import Chunk, Pool, Worker
from ..sources import Piece
from .cpus import NO_THREAD_POOLS
from .local import LocalPool
from .ray.launch import is_ray_asked_for, ray_pool
from .work import Work

LONG_SECONDS = 10.0  # starting Ray and its actors costs two or three


@asynccontextmanager
async def open_pool(work: Work) -> AsyncIterator[Pool]:
    """The driver runs no code of the user's, and no row that may end a process."""
    async with AsyncExitStack() as stack:
        if work.chain.runs_users_code or work.chain.gpus or work.is_deadly or is_ray_asked_for(work.options.run):
            yield await stack.enter_async_context(ray_pool(work))
            return
        stack.enter_context(NO_THREAD_POOLS)
        local = LocalPool(work, await asyncio.to_thread(work.chain.prepare))
        await stack.enter_async_context(aclosing(local))
        yield await stack.enter_async_context(aclosing(Handover(work, local)))


class Handover(Pool):
    """The threads go on while Ray starts, and finish the shards that they hold while the actors load."""

    def __init__(self, work: Work, local: LocalPool) -> None:
        self._work, self._local, self._stack = work, local, AsyncExitStack()
        self._ray: asyncio.Task[Pool] | None = None

    def recalled(self) -> Sequence[Worker]:
        if self._local.pace.seconds_left > LONG_SECONDS and not self._work.chain.only_waits:
            self._start_ray()
        if self._is_local:
            return ()
        for worker in self._local.workers:
            worker.retire()
        return self._local.workers

    def size(self) -> int:
        return (self._ready or self._local).size()

    async def start_worker(self) -> Worker:
        return await (await self._pool()).start_worker()

    async def stream(self, lane: int, piece: Piece, timeout: float) -> Chunk:
        return await (await self._pool()).stream(lane, piece, timeout)

    async def aclose(self) -> None:
        if self._ray:
            self._ray.cancel()
            await asyncio.wait([self._ray])
        await self._stack.aclose()

    @property
    def _ready(self) -> Pool | None:
        return self._ray.result() if self._ray and self._ray.done() and not self._ray.exception() else None

    @property
    def _is_local(self) -> bool:
        """Also if Ray would not start: the threads can finish the job without it."""
        return not (self._ready or self._local.is_unsafe)

    async def _pool(self) -> Pool | LocalPool:
        return self._local if self._is_local else await asyncio.shield(self._start_ray())

    def _start_ray(self) -> "asyncio.Task[Pool]":
        if not self._ray:
            self._work.log("Starting Ray, whose actors will take over from the driver's threads.")
            self._ray = asyncio.create_task(self._stack.enter_async_context(ray_pool(self._work)))
            self._ray.add_done_callback(self._note_failure)
        return self._ray

    def _note_failure(self, starting: asyncio.Task) -> None:
        if not starting.cancelled() and (error := starting.exception()):
            self._work.show(f"Ray did not start: {error}")
