"""Bring up Ray and a pool of workers for one run, preparing the models meanwhile."""

import asyncio
import importlib
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from ....runtime import Target
from ...schedule import Pool
from ...schedule.options import RunOptions
from ..blocking import entered_on
from ..cpus import NO_THREAD_POOLS
from ..work import Work


def is_ray_asked_for(options: RunOptions) -> bool:
    """By an address, or by a caller who has started or joined one."""
    return bool(options.ray_address) or getattr(sys.modules.get("ray"), "is_initialized", bool)()


@asynccontextmanager
async def ray_pool(work: Work) -> AsyncIterator[Pool]:
    # First, since importing and preparing would only take turns at the GIL, while starting Ray is mostly waiting.
    await asyncio.to_thread(importlib.import_module, "ray")
    from .connection import RAY_THREAD, connect
    from .pool import RayPool

    host, chain = Target.host(), work.chain
    async with AsyncExitStack() as stack:
        with NO_THREAD_POOLS:  # starting Ray forks
            preparing = asyncio.create_task(asyncio.to_thread(chain.prepare, host))
            preparing.add_done_callback(lambda task: task.cancelled() or task.exception())  # no worker may ask for it
            connecting = entered_on(RAY_THREAD, connect(work.options.run, use_gpus=chain.gpus > 0))
            connection = await stack.enter_async_context(connecting)
        async with aclosing(RayPool(connection, work, {host: preparing})) as pool:
            yield pool
