"""Bring up Ray and a pool of workers for one run, preparing the models meanwhile."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from ....runtime import Target
from ...options import JobOptions
from ...schedule import Pool
from ...sources import InputFile
from ...steps.chain import BoundChain
from ...steps.scorer import PreparedChain
from ..blocking import entered_on
from ..draft import Assignment
from .connection import RAY_THREAD, connect


@asynccontextmanager
async def ray_pool(
    options: JobOptions, chain: BoundChain, assignment: Assignment, sample: InputFile, show: Callable[[str], None]
) -> AsyncIterator[Pool]:
    async def prepare(target: Target) -> PreparedChain:
        return await (early.pop(target, None) or asyncio.to_thread(chain.prepare, target))

    # First, since importing and preparing would only take turns at the GIL, while starting Ray is mostly waiting.
    await asyncio.to_thread(importlib.import_module, "ray")
    from .pool import RayPool

    preparing = asyncio.create_task(asyncio.to_thread(chain.prepare, Target.host()))
    early = {Target.host(): preparing}
    preparing.add_done_callback(lambda task: task.cancelled() or task.exception())  # no worker may ever ask for it
    del preparing  # the object store's copy of the weights is to be the only one
    async with entered_on(RAY_THREAD, connect(options.run, use_gpus=chain.needs_gpu)) as connection:
        pool = RayPool(
            connection,
            options,
            assignment,
            sample,
            prepare,
            show,
            use_gpus=chain.needs_gpu,
            shows_prints=chain.runs_users_code,
        )
        async with aclosing(pool):
            yield pool
