"""The driver's handles on its actors. They turn Ray's errors into the scheduler's."""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...errors import SpecError
from ...output.parts import Staged
from ...schedule import PASSING, Chunk, Task, WorkerDiedError, WorkerLostError
from ...shortage import LAST_WORDS
from ...sources import Piece
from ...steps import Questions
from ..loop import as_passed_on
from .actors import LookoutActor
from .connection import Connection
from .node import Sight, look

ANSWER_SECONDS = 3.0
RELAY_SECONDS = 0.5
PATIENCE_SECONDS = 30.0  # the first look on a node starts a process there


class Lookout:
    """Watches a node's workers from outside. They all print to one file, which outlives them, among Ray's logs."""

    def __init__(self, connection: Connection, node: str, show: Callable[[str], None] | None) -> None:
        self._connection, self._node, self._show = connection, node, show
        logs = Path(connection.census.nodes[node]["RayletSocketName"]).parent.with_name("logs")
        self.file = str(logs / f"batchinfer-{secrets.token_hex(8)}.txt")
        self._offset, self._turn = 0, asyncio.Lock()
        self._actor: Any = None
        self.last_words = 0
        """How many processes have said that they end for want of memory."""

    async def look(self, pid: int | None = None) -> Sight:
        """Whatever the purpose, it shows what has been printed since the last look."""
        async with self._turn:
            sight = await self._look_on_node(self.file, self._offset, pid)
            self._offset = sight.offset
            self.last_words += len(LAST_WORDS.findall(sight.printed))
            if sight.printed and self._show:
                self._show(sight.printed)
            return sight

    async def show_prints(self) -> None:
        if self._show and self._node in self._connection.census.nodes:
            with suppress(WorkerLostError):
                await self.look()

    async def relay(self) -> None:
        while self._show:
            await self.show_prints()
            await asyncio.sleep(RELAY_SECONDS)

    def kill(self) -> None:
        if self._actor:
            self._connection.call(ray.kill, self._actor)
            self._actor = None

    async def _look_on_node(self, *arguments: Any) -> Sight:
        if self._connection.is_embedded:
            return await asyncio.to_thread(look, *arguments)
        if not self._actor:
            there: Any = NodeAffinitySchedulingStrategy(self._node, soft=False)
            kind: Any = ray.remote(num_cpus=0, scheduling_strategy=there)(LookoutActor)
            self._actor = await self._connection.ask(kind.remote)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):  # Python 3.11's wait_for can swallow a cancellation
                return await self._actor.look.remote(*arguments)
        except (TimeoutError, exceptions.RayError) as error:
            self.kill()
            raise WorkerLostError(f"the worker's node is out of reach ({type(error).__name__})") from error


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
        try:
            return await reference
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, exceptions.RayError) and not isinstance(error.cause, PASSING):
                raise OSError(type(error.cause).__name__) from error  # a chunk has gone with its node
            raise as_passed_on(error.cause) from None
        except exceptions.RayError as error:
            raise await self._cause_of(error) from error

    async def _cause_of(self, error: exceptions.RayError) -> Exception:
        if isinstance(error, exceptions.OutOfMemoryError) or "running low on memory" in str(error):
            return MemoryError("Ray killed a worker, as its node was low on memory")
        if not isinstance(error, exceptions.ActorDiedError):
            return WorkerLostError(f"the worker is out of reach ({type(error).__name__})")
        if error.actor_init_failed:
            cause = str(error).strip().splitlines()[-1]
            return SpecError(f"A node could not start a worker. Is batchinfer installed on it? {cause}")
        if self.node not in await self.connection.nodes_now() or error.preempted:
            return WorkerLostError("the worker's node was lost")
        if self.lookout and (await self.lookout.look()).memory_kills + self.lookout.last_words > self.memory_deaths:
            return MemoryError("a worker's process ended for want of memory")
        return WorkerDiedError("the worker's process died")
