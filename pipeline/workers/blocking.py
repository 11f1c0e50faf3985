"""Blocking contexts, for the event loop."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from typing import TypeVar

T = TypeVar("T")


@asynccontextmanager
async def entered_on(thread: Executor, manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enter and leave a blocking context on one thread. It is left even if the task is cancelled while entering."""
    stack = ExitStack()
    try:
        yield await asyncio.wrap_future(thread.submit(stack.enter_context, manager))
    finally:
        await asyncio.shield(asyncio.wrap_future(thread.submit(stack.close)))
