"""The driver's handle on an actor. It turns Ray's errors into the scheduler's."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions

from ...errors import JobError, SpecError
from ...output.parts import Staged
from ...schedule import Chunk, Task, WorkerDiedError, WorkerLostError
from ...sources import Piece
from ...steps import Questions
from .connection import Connection
from .lookout import Lookout

ANSWER_SECONDS = 3.0
LOW_ON_MEMORY = "Ray killed a worker, as its node was low on memory"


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
            if isinstance(error.cause, JobError | OSError | MemoryError):
                raise error.cause from None
            if isinstance(error.cause, exceptions.RayError):  # a chunk has gone with its node
                raise OSError(type(error.cause).__name__) from error
            raise JobError(f"A worker failed. {type(error.cause).__name__}: {error.cause}") from error
        except exceptions.OutOfMemoryError as error:
            raise MemoryError(LOW_ON_MEMORY) from error
        except exceptions.ActorDiedError as error:
            if error.actor_init_failed:
                cause = str(error).strip().splitlines()[-1]
                raise SpecError(f"A node could not start a worker. Is batchinfer installed on it? {cause}") from error
            raise await self._cause_of_death(error) from error
        except exceptions.RayError as error:
            raise WorkerLostError(f"the worker is out of reach ({type(error).__name__})") from error

    async def _cause_of_death(self, error: exceptions.ActorDiedError) -> Exception:
        if "running low on memory" in str(error):
            return MemoryError(LOW_ON_MEMORY)
        if self.node not in await self.connection.nodes_now() or error.preempted:
            return WorkerLostError("the worker's node was lost")
        if self.lookout and (await self.lookout.look()).memory_kills + self.lookout.last_words > self.memory_deaths:
            return MemoryError("a worker's process ended for want of memory")
        return WorkerDiedError("the worker's process died")
