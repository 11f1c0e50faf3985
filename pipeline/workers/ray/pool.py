"""The scheduler's workers and streamers, as Ray actors."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....runtime import Target
from ...errors import SpecError
from ...schedule import PASSING, SLOTS, Chunk, Patience, Pool, WorkerLostError
from ...sources import Piece
from ..work import Work
from .actors import ScoringActor, StreamingActor
from .connection import CENSUS_SECONDS, Connection
from .node import versions
from .shipping import Shipment
from .worker import Lookout, RayWorker

LOADING_PATIENCE = 9  # times run.hang_seconds, before a worker that is loading is overdue
LAST_LOOK_SECONDS = 10.0
REPORTED_SECONDS = 1.0  # after which the head knows that a worker has taken its CPU


class RayPool(Pool):
    def __init__(self, connection: Connection, work: Work, early: dict[Target, asyncio.Task]) -> None:
        """`early` holds the chain for those CPU types for which it is being prepared already."""
        chain, assignment, sample = work.chain, work.assignment, work.sample
        self._connection, self._options, self._assignment = connection, work.options, assignment
        self._chain, self._early = chain, early
        self._sample = (sample.location, sample.size, sample.mtime_ns)
        self._nonce = (assignment.destination.output.new_staging_file(), secrets.token_bytes(16))
        assignment.destination.output.write(*self._nonce)
        self._versions = {} if connection.is_embedded else versions()
        scoring = ray.remote(num_cpus=1, num_gpus=chain.gpus, scheduling_strategy="SPREAD")
        self._scoring_actor: Any = scoring(ScoringActor)
        self._streaming_actor: Any = ray.remote(num_cpus=0)(StreamingActor)
        self._shared: dict[Target, asyncio.Task] = {}
        self._alive: set[RayWorker] = set()
        self._lanes: dict[int, RayWorker] = {}
        self._lookouts: dict[str, Lookout] = {}
        self._show, self._has_said_full = work.show, False
        self._relays: list[asyncio.Task] = []
        if chain.gpus and not self._capacity():
            raise SpecError(
                f"Each worker needs {chain.gpus:g} GPU{'s' * (chain.gpus > 1)}, for device: cuda or run.gpus, "
                "and Ray sees no machine that has so many. Use one that has, or do without that key."
            )

    def size(self) -> int:
        """An actor with no room stays pending, which makes an autoscaler add a node. So that takes `run.workers`."""
        self._connection.check()
        wanted, census = self._options.run.workers, self._connection.census
        if self._connection.is_embedded:
            return min(self._capacity(), wanted or self._capacity())
        if wanted:
            return wanted
        placed = sum(worker.placed_at + REPORTED_SECONDS < census.asked_at for worker in self._alive)
        room = min(placed + self._fitting(census.free), self._capacity())
        if not (room or self._alive or self._lookouts or self._has_said_full):
            self._has_said_full = True
            self._show(
                f"Waiting for a free {'GPU' if self._chain.gpus else 'CPU'} on the cluster. "
                "Set run.workers to ask an autoscaler for more."
            )
        return room

    async def start_worker(self) -> RayWorker:
        worker = await self._create(self._scoring_actor.options(max_concurrency=SLOTS + 1))  # one for `waits_for_io`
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
        try:
            last_looks = [asyncio.create_task(each.show_prints()) for each in self._lookouts.values()]
            self._relays += last_looks
            if last_looks and (self._connection.is_alive or self._connection.is_embedded):
                await asyncio.wait(last_looks, timeout=LAST_LOOK_SECONDS)
        finally:
            for task in [*self._shared.values(), *self._relays]:
                task.cancel()
            for each in [*self._alive, *self._lookouts.values()]:
                each.kill()
        killed = self._connection.ask(lambda: None)
        while self._connection.is_alive and not killed.done():
            await asyncio.wait([killed], timeout=CENSUS_SECONDS)
        killed.cancel()

    async def _create(self, kind: Any, *arguments: Any) -> RayWorker:
        return RayWorker(await self._connection.ask(kind.remote, *arguments), self._connection, self._alive)

    async def _share(self, target: Target) -> list[Any]:
        """Once for each CPU type. The object store's copy of the weights is to be the only one."""
        chain = await (self._early.pop(target, None) or asyncio.to_thread(self._chain.prepare, target))
        code = await asyncio.to_thread(Shipment.of, chain, self._options.folder)
        return [await self._connection.ask(ray.put, each) for each in (code, chain)]

    async def _lookout_on(self, node: str) -> Lookout:
        if node not in self._connection.census.nodes and node not in await self._connection.nodes_now():
            raise WorkerLostError("the worker's node was lost")
        if node not in self._lookouts:
            self._lookouts[node] = Lookout(self._connection, node, self._show if self._chain.runs_users_code else None)
            self._relays.append(asyncio.create_task(self._lookouts[node].relay()))
        return self._lookouts[node]

    def _capacity(self) -> int:
        return sum(self._fitting(node["Resources"]) for node in self._connection.census.nodes.values())

    def _fitting(self, resources: Mapping[str, float]) -> int:
        """How many workers. One that takes a share of a GPU cannot span two."""
        gpus, cpus = self._chain.gpus, int(resources.get("CPU", 0))
        if not gpus:
            return cpus
        whole, rest = divmod(resources.get("GPU", 0), max(gpus, 1))
        return min(cpus, int(whole) * max(int(1 / gpus), 1) + int(rest / gpus + 1e-9))

    def _check_versions(self, found: dict[str, str]) -> None:
        for name, version in self._versions.items():
            if found.get(name) != version:
                raise SpecError(
                    f"A node's version of {name} is {found.get(name)}, and the driver's is {version}. "
                    "Install the same versions on every node."
                )
