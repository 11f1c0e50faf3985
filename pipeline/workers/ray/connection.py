"""This process's one connection to Ray, which jobs that run at the same time share."""

import asyncio
import atexit
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import ray

from ...errors import JobError, SpecError
from ...schedule.options import RunOptions
from ..blocking import fulfil
from .embedded import embedded_ray, init
from .forks import note_ray

RAY_THREAD = ThreadPoolExecutor(1, "batchinfer-ray")
"""Where `connect` is entered and left. It outlives any embedded Ray, and Ray cannot take SIGTERM from it."""

CENSUS_SECONDS = 0.5
SILENCE_SECONDS = 20.0  # after 60, Ray ends the driver's process with no exception
LEAVING_SECONDS = 10.0


class Census(NamedTuple):
    asked_at: float
    nodes: dict[str, dict[str, Any]]
    """Those that live, by id, as `ray.nodes` describes them."""
    free: dict[str, float]


@dataclass
class Connection:
    """Only threads of its own ask the head for anything, since a call to a lost head never returns."""

    is_embedded: bool = False
    has_its_processes: Callable[[], bool] = lambda: True
    closing: ExitStack = field(default_factory=ExitStack)
    jobs: int = 0
    census: Census = field(default_factory=lambda: Census(0.0, {}, {}))
    leaving: threading.Thread = field(default_factory=threading.Thread)
    _unanswered_since: float | None = None
    _errands: SimpleQueue = field(default_factory=SimpleQueue)

    def watch(self) -> None:
        def count_until_closed() -> None:
            while not closed.wait(CENSUS_SECONDS):
                self._unanswered_since = self._unanswered_since or time.monotonic()
                with suppress(Exception):
                    self.census, self._unanswered_since = _take_census(), None

        def serve_until_closed() -> None:
            """And no longer: a call that came after `ray.shutdown` would start a stock Ray."""
            while (errand := self._errands.get()) and not closed.is_set():
                errand()
                del errand  # it may hold a model's weights

        self.census, closed = _take_census(), threading.Event()
        for target in (count_until_closed, serve_until_closed):
            thread = threading.Thread(target=target, name="batchinfer-head", daemon=True)
            thread.start()
            self.closing.callback(thread.join, 2)
        self.closing.callback(self._errands.put, None)
        self.closing.callback(closed.set)

    def leave(self) -> None:
        """A head that is silent, and not plainly dead, would keep `ray.shutdown` waiting for good."""
        patience = LEAVING_SECONDS + (SILENCE_SECONDS if self.is_alive else 0)
        self.leaving = threading.Thread(target=self.closing.close, name="batchinfer-leaving", daemon=True)
        self.leaving.start()
        self.leaving.join(patience)
        if self.leaving.is_alive():
            atexit.unregister(ray.shutdown)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """After the calls that were asked for before it."""
        future = Future()
        self._errands.put(partial(fulfil, future, function, *arguments))
        return future

    def ask(self, function: Callable[..., Any], *arguments: Any) -> asyncio.Future:
        return asyncio.wrap_future(self.call(function, *arguments))

    async def nodes_now(self) -> dict[str, dict[str, Any]]:
        """Waits for a census that begins after this call."""
        asked_at = time.monotonic()
        while self.census.asked_at < asked_at:
            await asyncio.sleep(CENSUS_SECONDS / 10)
        return self.census.nodes

    @property
    def is_alive(self) -> bool:
        silence = time.monotonic() - (self._unanswered_since or time.monotonic())
        return self.has_its_processes() and bool(self.census.nodes) and silence < SILENCE_SECONDS

    def check(self) -> None:
        if not self.is_alive:
            lost = "The embedded Ray has died" if self.is_embedded else "The head of the Ray cluster has been lost"
            raise JobError(f"{lost}. What is written is kept: submit again to resume.")


_connection = Connection()


@contextmanager
def connect(options: RunOptions, *, use_gpus: bool) -> Iterator[Connection]:
    """Use the caller's Ray if there is one, and leave it running. Else join the given cluster, or start our own."""
    global _connection
    note_ray(is_used=True)
    if _connection.leaving.is_alive():
        raise JobError("Ray's client in this process still waits for a head that was lost. Restart Python.")
    if not _connection.jobs:
        _connection = Connection() if ray.is_initialized() else _open(options, use_gpus)
    _connection.jobs += 1
    try:
        if _connection.jobs == 1:
            _connection.watch()
        yield _connection
    finally:
        _connection.jobs -= 1
        if not _connection.jobs:
            _connection.leave()


def _take_census() -> Census:
    asked_at = time.monotonic()
    return Census(asked_at, {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}, ray.available_resources())


def _open(options: RunOptions, use_gpus: bool) -> Connection:
    address = options.ray_address or "local"
    closing = ExitStack()
    if address == "local":
        has_its_processes = closing.enter_context(embedded_ray(options.workers, use_gpus=use_gpus))
        return Connection(True, has_its_processes, closing)
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port:  # Ray itself would keep trying for minutes
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        init(address)
    except Exception as error:
        ray.shutdown()
        raise SpecError(f"Cannot join the Ray cluster at {address}: {error}") from error
    closing.callback(ray.shutdown)
    return Connection(closing=closing)
