"""Bring up Ray and a pool of workers for one run, preparing the models meanwhile."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from ....runtime import Target
from ...options import JobOptions
from ...schedule import Pool
from ...sources import InputFile
from ...steps import BoundChain
from ..blocking import entered_on
from ..draft import Assignment
from .forks import safe_to_fork


@asynccontextmanager
async def ray_pool(
    options: JobOptions, chain: BoundChain, assignment: Assignment, sample: InputFile, show: Callable[[str], None]
) -> AsyncIterator[Pool]:
    # First, since importing and preparing would only take turns at the GIL, while starting Ray is mostly waiting.
    await asyncio.to_thread(importlib.import_module, "ray")
    from .connection import RAY_THREAD, connect
    from .pool import RayPool

    host = Target.host()
    async with AsyncExitStack() as stack:
        with safe_to_fork():  # as starting Ray does
            preparing = asyncio.create_task(asyncio.to_thread(chain.prepare, host))
            preparing.add_done_callback(lambda task: task.cancelled() or task.exception())  # no worker may ask for it
            connecting = entered_on(RAY_THREAD, connect(options.run, use_gpus=chain.needs_gpu))
            connection = await stack.enter_async_context(connecting)
        async with aclosing(RayPool(connection, options, chain, {host: preparing}, assignment, sample, show)) as pool:
            yield pool
