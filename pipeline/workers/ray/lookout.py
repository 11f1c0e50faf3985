"""Watches a node's workers from outside them, as they may be stuck or dead."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...schedule import WorkerLostError
from ...shortage import LAST_WORDS
from .actors import LookoutActor
from .connection import Connection
from .node import Sight, look

RELAY_SECONDS = 0.5
PATIENCE_SECONDS = 30.0  # the first look on a node starts a process there


class Lookout:
    """A node's workers all print to one file there, which outlives them and goes when Ray's logs do."""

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

    async def relay(self, ended: asyncio.Event) -> None:
        """Keeps looking, and does so once more after the end."""
        while self._show and self._node in self._connection.census.nodes:
            is_last = ended.is_set()
            with suppress(WorkerLostError):
                await self.look()
            if is_last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), RELAY_SECONDS)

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
            return await asyncio.wait_for(self._actor.look.remote(*arguments), PATIENCE_SECONDS)
        except (TimeoutError, RayError) as error:
            self.kill()
            raise WorkerLostError(f"the worker's node is out of reach ({type(error).__name__})") from error
