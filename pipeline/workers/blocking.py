"""Blocking calls and contexts, for the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def entered_on(thread: Executor, manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enter and leave a blocking context on one thread. It is left even if the task is cancelled while entering."""
    stack = ExitStack()
    try:
        yield await asyncio.wrap_future(thread.submit(stack.enter_context, manager))
    finally:
        await asyncio.shield(asyncio.wrap_future(thread.submit(stack.close)))


def fulfil(future: Future, function: Callable[..., Any], *arguments: Any) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:  # as a panic in Rust is. The caller must not wait for ever.
            future.set_exception(RuntimeError(f"{type(error).__name__}: {error}"))
