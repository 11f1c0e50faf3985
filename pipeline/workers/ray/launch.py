"""Bring up Ray and a pool of workers for one run, preparing the models meanwhile."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from ....runtime import Target
from ...options import JobOptions
from ...schedule import Pool
from ...sources import InputFile
from ...steps import BoundChain
from ..blocking import entered_on
from ..draft import Assignment


@asynccontextmanager
async def ray_pool(
    options: JobOptions, chain: BoundChain, assignment: Assignment, sample: InputFile, show: Callable[[str], None]
) -> AsyncIterator[Pool]:
    # First, since importing and preparing would only take turns at the GIL, while starting Ray is mostly waiting.
    await asyncio.to_thread(importlib.import_module, "ray")
    from .connection import RAY_THREAD, connect
    from .pool import RayPool

    host = Target.host()
    early = {host: asyncio.create_task(asyncio.to_thread(chain.prepare, host))}
    early[host].add_done_callback(lambda task: task.cancelled() or task.exception())  # no worker may ever ask for it
    async with (
        entered_on(RAY_THREAD, connect(options.run, use_gpus=chain.needs_gpu)) as connection,
        aclosing(RayPool(connection, options, chain, early, assignment, sample, show)) as pool,
    ):
        yield pool
