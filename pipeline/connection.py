"""This process's one connection to Ray, which jobs that run at the same time share."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from .errors import SpecError
from .options import RunOptions

RAY_THREAD = ThreadPoolExecutor(1, "batchinfer-ray")
"""Where `connect` is entered and left. It outlives any embedded Ray, and Ray cannot take SIGTERM from it."""

QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


@dataclass
class Connection:
    is_embedded: bool = False
    is_alive: Callable[[], bool] = lambda: True
    jobs: int = 0
    closing: ExitStack = field(default_factory=ExitStack)


_connection = Connection()


@contextmanager
def connect(options: RunOptions, *, use_gpus: bool) -> Iterator[Connection]:
    """Use the caller's Ray if there is one, and leave it running. Else join the given cluster, or start our own."""
    global _connection
    import ray

    if not _connection.jobs:
        _connection = Connection() if ray.is_initialized() else _open(options, use_gpus)
    _connection.jobs += 1
    try:
        yield _connection
    finally:
        _connection.jobs -= 1
        if not _connection.jobs:
            _connection.closing.close()


def _open(options: RunOptions, use_gpus: bool) -> Connection:
    import ray

    from .embedded import embedded_ray, init

    address = options.address or os.environ.get("RAY_ADDRESS") or "local"
    closing = ExitStack()
    if address == "local":
        is_alive = closing.enter_context(embedded_ray(options.workers, use_gpus=use_gpus, **QUIET))
        return Connection(True, is_alive, closing=closing)
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port:  # Ray itself would keep trying for minutes
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        init(address, **QUIET)
    except Exception as error:
        ray.shutdown()
        raise SpecError(f"Cannot join the Ray cluster at {address}: {error}") from error
    closing.callback(ray.shutdown)
    return Connection(closing=closing)
