"""The scheduler's workers and streamers, as Ray actors."""

import asyncio
import math
import os
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import exceptions
from ray.cloudpickle.cloudpickle import Pickler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...errors import JobError, SpecError
from ...options import JobOptions
from ...output.parts import Staged
from ...schedule import PASSING, SLOTS, Chunk, Patience, Task, WorkerDiedError, WorkerLostError
from ...sources import InputFile, Piece
from ...steps.steward import Questions
from ..draft import Assignment
from .actors import LookoutActor, ScoringActor, StreamingActor
from .connection import CENSUS_SECONDS, Connection
from .lookout import Lookout, Sight, look
from .shipped import modules_named_by, needed_modules
from .shipping import UserCode, versions

LOADING_PATIENCE = 9  # times run.hang_seconds, before a worker that is loading is overdue
RELAY_SECONDS = 0.5
LOOK_PATIENCE_SECONDS = 30.0  # the first look on a node starts a process there
LAST_LOOK_SECONDS = 10.0
ANSWER_SECONDS = 3.0
REPORTED_SECONDS = 1.0  # after which the head knows that a worker has taken its CPU
KILLED_BY_RAY = "running low on memory"


def modules_in(value: Any) -> set[str]:
    """Those that unpickling it would import."""
    modules = set()

    class Noting(Pickler):
        def reducer_override(self, obj: Any) -> Any:
            modules.update(modules_named_by(obj))
            return super().reducer_override(obj)

    with Path(os.devnull).open("wb") as nowhere:
        Noting(nowhere, protocol=5, buffer_callback=lambda buffer: None).dump(value)
    return modules


@dataclass(eq=False)
class RayWorker:
    actor: Any
    connection: Connection
    alive: "set[RayWorker]"
    node: str | None = None
    pid: int | None = None
    lookout: Lookout | None = None
    memory_deaths: int = 0
    """On its node, before it began."""
    placed_at: float = math.inf

    def __post_init__(self) -> None:
        self.alive.add(self)

    async def run(self, task: Task, chunk: Chunk | None) -> Staged:
        return await self.result(self.actor.run.remote(task, chunk and chunk.batches))

    async def answer(self, questions: Questions, pieces: list[Piece]) -> dict[tuple[int, str], Any]:
        return await self.result(self.actor.answer.remote(questions, pieces))

    async def cpu_seconds(self) -> float:
        return (await self.lookout.look(self.pid)).cpu_seconds if self.lookout else 0.0

    async def waits_for_io(self) -> bool:
        with suppress(TimeoutError, exceptions.RayError):
            return await asyncio.wait_for(self.actor.waits_for_io.remote(), ANSWER_SECONDS)
        return False

    def kill(self) -> None:
        self.alive.discard(self)
        self.connection.call(ray.kill, self.actor)

    async def result(self, reference: Any) -> Any:
        """Turns Ray's errors into the scheduler's."""
        try:
            return await reference
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, JobError | OSError | MemoryError):
                raise error.cause from None
            if isinstance(error.cause, exceptions.RayError):  # a chunk has gone with its node
                raise OSError(type(error.cause).__name__) from error
            raise JobError(f"A worker failed. {type(error.cause).__name__}: {error.cause}") from error
        except exceptions.OutOfMemoryError as error:
            raise MemoryError("Ray killed a worker, as its node was low on memory") from error
        except exceptions.ActorDiedError as error:
            if error.actor_init_failed:
                cause = str(error).strip().splitlines()[-1]
                raise SpecError(f"A node could not start a worker. Is batchinfer installed on it? {cause}") from error
            raise await self._cause_of_death(error) from error
        except exceptions.RayError as error:
            raise WorkerLostError(f"the worker is out of reach ({type(error).__name__})") from error

    async def _cause_of_death(self, error: exceptions.ActorDiedError) -> Exception:
        if KILLED_BY_RAY in str(error):
            return MemoryError("Ray killed a worker, as its node was low on memory")
        died_at = time.monotonic()
        while self.connection.census.asked_at < died_at:
            await asyncio.sleep(CENSUS_SECONDS / 10)
        if error.preempted or self.node not in self.connection.census.nodes:
            return WorkerLostError("the worker's node was lost")
        if self.lookout and (await self.lookout.look()).memory_kills + self.lookout.last_words > self.memory_deaths:
            return MemoryError("a worker's process ended for want of memory")
        return WorkerDiedError("the worker's process died")


class RayPool:
    """`prepare` gives the chain for a CPU type. Each type's is put in the object store once."""

    def __init__(
        self,
        connection: Connection,
        options: JobOptions,
        assignment: Assignment,
        sample: InputFile,
        prepare: Callable[[Any], Awaitable[Any]],
        show: Callable[[str], None],
        *,
        use_gpus: bool,
        runs_users_code: bool,
    ) -> None:
        self._connection, self._options, self._assignment, self._prepare = connection, options, assignment, prepare
        self._resource = "GPU" if use_gpus else "CPU"
        self._sample = (sample.location, sample.size, sample.mtime_ns)
        self._nonce = (assignment.output.new_staging_file(), secrets.token_bytes(16))
        assignment.output.write(*self._nonce, durable=False)
        self._versions = {} if connection.is_embedded else versions()
        self._scoring_actor: Any = ray.remote(num_cpus=1, num_gpus=int(use_gpus))(ScoringActor)
        self._streaming_actor: Any = ray.remote(num_cpus=0)(StreamingActor)
        self._shared: dict[Any, asyncio.Task] = {}
        self._alive: set[RayWorker] = set()
        self._lanes: dict[int, RayWorker] = {}
        self._lookout_actor: Any = ray.remote(num_cpus=0)(LookoutActor)
        self._posts: dict[str, RayWorker] = {}
        self._lookouts: dict[str, Lookout] = {}
        self._show, self._has_said_full = show, False
        self._relays: list[asyncio.Task] = []
        self._ended = asyncio.Event()
        self._has_users_code = runs_users_code
        if use_gpus and not self._capacity():
            raise SpecError("device: cuda needs a GPU, and Ray sees none. Use a machine that has one, or device: cpu.")

    def size(self) -> int:
        """An actor with no room stays pending, which makes an autoscaler add a node. So that takes `run.workers`."""
        self._connection.check()
        wanted, census = self._options.run.workers, self._connection.census
        if self._connection.is_embedded:
            return min(self._capacity(), wanted or self._capacity())
        if wanted:
            return wanted
        placed = sum(worker.placed_at + REPORTED_SECONDS < census.asked_at for worker in self._alive)
        room = placed + int(census.free.get(self._resource, 0))
        if not (room or self._alive or self._lookouts or self._has_said_full):
            self._has_said_full = True
            self._show(
                f"Waiting for a free {self._resource} on the cluster. Set run.workers to ask an autoscaler for more."
            )
        return room

    async def start_worker(self) -> RayWorker:
        # The last thread answers `waits_for_io`.
        worker = await self._create(
            self._scoring_actor.options(max_concurrency=SLOTS + 1, scheduling_strategy="SPREAD")
        )
        actor, patience = worker.actor, Patience(self._options.run)

        def loading(reference: Any) -> Awaitable[Any]:
            return patience.wait(worker.result(reference), worker, LOADING_PATIENCE * patience.hang_seconds)

        try:
            greeting = actor.greet.remote(with_versions=bool(self._versions))
            node, worker.pid, memory_kills, found = await worker.result(greeting)
            worker.node, worker.placed_at = node, time.monotonic()
            self._check_versions(found)
            worker.lookout = lookout = await self._lookout_on(node)
            worker.memory_deaths = memory_kills + lookout.last_words
            target = await loading(actor.settle.remote(lookout.file, self._nonce, self._sample))
            if target not in self._shared:
                self._shared[target] = asyncio.create_task(self._share(target))
            shared = await asyncio.shield(self._shared[target])
            # The embedded Ray has no agent to collect metrics.
            await loading(actor.open.remote(self._assignment, shared, with_metrics=not self._connection.is_embedded))
        except PASSING:
            worker.kill()
            raise
        return worker

    async def stream(self, lane: int, piece: Piece, timeout: float) -> Chunk:
        if lane not in self._lanes:
            # Beside a worker, since that node is known to see the input.
            nodes = sorted({worker.node for worker in self._alive if worker.node})
            beside = NodeAffinitySchedulingStrategy(nodes[lane % len(nodes)], soft=True) if nodes else None
            placed = self._streaming_actor.options(scheduling_strategy=beside)
            self._lanes[lane] = await self._create(placed, self._assignment.reader)
        streamer = self._lanes[lane]
        extent, batches = streamer.actor.read.options(num_returns=2).remote(piece)
        try:
            span, rows = await asyncio.wait_for(streamer.result(extent), timeout)
        except (WorkerLostError, TimeoutError, MemoryError):
            self._lanes.pop(lane).kill()
            raise
        return Chunk(span, rows, batches)

    async def aclose(self) -> None:
        self._ended.set()
        try:
            if self._relays and (self._connection.is_alive or self._connection.is_embedded):
                await asyncio.wait(self._relays, timeout=LAST_LOOK_SECONDS)
        finally:
            for task in [*self._shared.values(), *self._relays]:
                task.cancel()
            for worker in list(self._alive):
                worker.kill()
        killed = self._call(lambda: None)
        while self._connection.is_alive and not killed.done():
            await asyncio.wait([killed], timeout=CENSUS_SECONDS)
        killed.cancel()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> asyncio.Future:
        return asyncio.wrap_future(self._connection.call(function, *arguments))

    async def _create(self, kind: Any, *arguments: Any) -> RayWorker:
        return RayWorker(await self._call(kind.remote, *arguments), self._connection, self._alive)

    async def _share(self, target: Any) -> list[Any]:
        chain, folder = await self._prepare(target), self._options.folder
        code = await asyncio.to_thread(lambda: UserCode.of(folder, *needed_modules(modules_in(chain), folder)))
        return [await self._call(ray.put, each) for each in (code, chain)]

    async def _lookout_on(self, node: str) -> Lookout:
        """Its file lies among Ray's logs, and goes when they do."""
        asked_at = time.monotonic()
        while node not in (census := self._connection.census).nodes:
            if census.asked_at > asked_at:
                raise WorkerLostError("the worker's node was lost")
            await asyncio.sleep(CENSUS_SECONDS / 10)
        if node not in self._lookouts:
            logs = Path(census.nodes[node]["RayletSocketName"]).parent.with_name("logs")
            file = str(logs / f"batchinfer-{secrets.token_hex(8)}.txt")
            show = self._show if self._has_users_code else lambda text: None
            self._lookouts[node] = Lookout(file, partial(self._look_on, node), show)
            self._relays += [asyncio.create_task(self._relay(node))] if self._has_users_code else []
        return self._lookouts[node]

    async def _look_on(self, node: str, *arguments: Any) -> Sight:
        if self._connection.is_embedded:
            return await asyncio.to_thread(look, *arguments)
        if node not in self._posts:
            there = NodeAffinitySchedulingStrategy(node, soft=False)
            self._posts[node] = await self._create(self._lookout_actor.options(scheduling_strategy=there))
        try:
            return await asyncio.wait_for(self._posts[node].actor.look.remote(*arguments), LOOK_PATIENCE_SECONDS)
        except (TimeoutError, exceptions.RayError) as error:
            self._posts.pop(node).kill()
            raise WorkerLostError(f"the worker's node is out of reach ({type(error).__name__})") from error

    async def _relay(self, node: str) -> None:
        """Once more when the job ends."""
        while node in self._connection.census.nodes:
            is_last = self._ended.is_set()
            with suppress(WorkerLostError):
                await self._lookouts[node].look()
            if is_last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), RELAY_SECONDS)

    def _capacity(self) -> int:
        return int(sum(node["Resources"].get(self._resource, 0) for node in self._connection.census.nodes.values()))

    def _check_versions(self, found: dict[str, str]) -> None:
        for name, version in self._versions.items():
            if found.get(name) != version:
                raise SpecError(
                    f"A node's version of {name} is {found.get(name)}, and the driver's is {version}. "
                    "Install the same versions on every node."
                )
