"""The scheduler's workers and streamers, as Ray actors."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .actors import ScoringActor, StreamingActor
from .backlog import Chunk
from .bindings.choosing import Stakes
from .bindings.precision import Choices
from .connection import RAY_THREAD, Connection
from .errors import JobError, SpecError
from .options import JobOptions
from .parts import Staged, Task
from .sampling import Places
from .scheduler import SLOTS, WorkerDiedError, WorkerLostError
from .shipping import UserCode, versions
from .sources import InputFile
from .spans import Piece
from .worker import Assignment

RESIZE_SECONDS = 1.0
PENDING_SHARE = 0.25  # actors beyond what a cluster has room for stay pending, which makes its autoscaler add nodes
LOADING_PATIENCE = 10  # times run.hang_seconds


def _off_the_loop(call: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
    """On the thread that will disconnect, and so before that: a call that came after would start a stock Ray."""
    return asyncio.wrap_future(RAY_THREAD.submit(call, *arguments))


@dataclass(eq=False)
class RayWorker:
    actor: Any
    node: str | None
    alive: "set[RayWorker]"

    def __post_init__(self) -> None:
        self.alive.add(self)

    async def run(self, task: Task, chunk: Chunk | None) -> Staged:
        streamed = (chunk.span.start.row, chunk.batches) if chunk else ()
        return await self.result(self.actor.run.remote(task, *streamed))

    async def choose(self, places: Places, stakes: Stakes) -> Choices:
        return await self.result(self.actor.choose.remote(places, stakes))

    def kill(self) -> None:
        self.alive.discard(self)
        ray.kill(self.actor)

    async def result(self, reference: Any) -> Any:
        """Turns Ray's errors into the scheduler's."""
        try:
            return await reference
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, JobError | OSError):
                raise error.cause from None
            if isinstance(error.cause, exceptions.RayError):  # a chunk has gone with its node
                raise OSError(type(error.cause).__name__) from error
            raise JobError(f"A worker failed. {type(error.cause).__name__}: {error.cause}") from error
        except exceptions.OutOfMemoryError as error:
            raise WorkerDiedError("the worker ran out of memory") from error
        except exceptions.ActorDiedError as error:
            if error.actor_init_failed:
                cause = str(error).strip().splitlines()[-1]
                raise SpecError(f"A node could not start a worker. Is batchinfer installed on it? {cause}") from error
            nodes = await _off_the_loop(ray.nodes)
            if not error.preempted and any(node["NodeID"] == self.node and node["Alive"] for node in nodes):
                raise WorkerDiedError("the worker's process died") from error
            raise WorkerLostError("the worker's node was lost") from error
        except exceptions.RayError as error:
            raise WorkerLostError(f"the worker is out of reach ({type(error).__name__})") from error


class RayPool:
    """`prepare` gives the recipe for a CPU type. Each type's is put in the object store once."""

    def __init__(
        self,
        connection: Connection,
        options: JobOptions,
        assignment: Assignment,
        sample: InputFile,
        prepare: Callable[[Any], Awaitable[Any]],
        *,
        use_gpus: bool,
    ) -> None:
        self._connection, self._options, self._assignment, self._prepare = connection, options, assignment, prepare
        self._resource = "GPU" if use_gpus else "CPU"
        self._sample = (sample.location, sample.size, sample.mtime_ns)
        self._nonce = (assignment.output.new_staging_file(), secrets.token_bytes(16))
        assignment.output.write(*self._nonce, durable=False)
        self._versions = {} if connection.is_embedded else versions()
        self._code = ray.put(UserCode.collect(options.folder))
        self._scoring_actor: Any = ray.remote(num_cpus=1, num_gpus=int(use_gpus))(ScoringActor)
        self._streaming_actor: Any = ray.remote(num_cpus=0)(StreamingActor)
        self._shared: dict[Any, asyncio.Task] = {}
        self._alive: set[RayWorker] = set()
        self._lanes: dict[int, RayWorker] = {}
        self._capacity, self._sized_at = self._count_resource(), time.monotonic()
        if use_gpus and not self._capacity:
            raise SpecError("device: cuda needs a GPU, and Ray sees none. Use a machine that has one, or device: cpu.")

    def size(self) -> int:
        if not self._connection.is_alive():
            raise JobError("The embedded Ray has died. What is written is kept: submit again to resume.")
        if self._connection.is_embedded:
            return min(self._capacity, self._options.run.workers or self._capacity)
        if time.monotonic() - self._sized_at > RESIZE_SECONDS:
            self._capacity, self._sized_at = self._count_resource(), time.monotonic()
        return self._options.run.workers or self._capacity + max(1, math.ceil(self._capacity * PENDING_SHARE))

    async def start_worker(self) -> RayWorker:
        actor = self._scoring_actor.options(max_concurrency=SLOTS, scheduling_strategy="SPREAD").remote()
        worker = RayWorker(actor, None, self._alive)
        patience = LOADING_PATIENCE * self._options.run.hang_seconds
        try:
            worker.node, found = await worker.result(actor.greet.remote(with_versions=bool(self._versions)))
            self._check_versions(found)
            settling = actor.settle.remote(self._code, self._nonce, self._sample)
            target = await asyncio.wait_for(worker.result(settling), patience)
            if target not in self._shared:
                self._shared[target] = asyncio.create_task(self._share(target))
            shared = await asyncio.shield(self._shared[target])
            # The embedded Ray has no agent to collect metrics.
            opening = actor.open.remote(self._assignment, shared, with_metrics=not self._connection.is_embedded)
            await asyncio.wait_for(worker.result(opening), patience)
        except (WorkerLostError, OSError):
            worker.kill()
            raise
        return worker

    async def stream(self, lane: int, piece: Piece, timeout: float) -> Chunk:
        if lane not in self._lanes:
            # Beside a worker, since that node is known to see the input.
            nodes = sorted({worker.node for worker in self._alive if worker.node})
            beside = NodeAffinitySchedulingStrategy(nodes[lane % len(nodes)], soft=True) if nodes else None
            actor = self._streaming_actor.options(scheduling_strategy=beside).remote(self._assignment.reader)
            self._lanes[lane] = RayWorker(actor, None, self._alive)
        streamer = self._lanes[lane]
        extent, batches = streamer.actor.read.options(num_returns=2).remote(piece)
        try:
            span, rows = await asyncio.wait_for(streamer.result(extent), timeout)
        except (WorkerLostError, TimeoutError):
            self._lanes.pop(lane).kill()
            raise
        return Chunk(span, rows, batches)

    def close(self) -> None:
        for task in self._shared.values():
            task.cancel()
        for worker in list(self._alive) if self._connection.is_alive() else ():
            worker.kill()

    async def _share(self, target: Any) -> list[Any]:
        return [await _off_the_loop(ray.put, await self._prepare(target))]

    def _count_resource(self) -> int:
        return int(ray.cluster_resources().get(self._resource, 0))

    def _check_versions(self, found: dict[str, str]) -> None:
        for name, version in self._versions.items():
            if found.get(name) != version:
                raise SpecError(
                    f"A node's version of {name} is {found.get(name)}, and the driver's is {version}. "
                    "Install the same versions on every node."
                )
