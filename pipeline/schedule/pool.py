"""All that the scheduler knows of where rows are scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from ..output.parts import Staged
from ..sources import Piece, Span
from ..steps import Briefs, Questions

SLOTS = 2  # shards that a worker holds: it reads or writes one while it scores the other


class WorkerLostError(Exception):
    """The worker is gone with its node, or out of reach, or waits in vain for a disk or a store."""


class WorkerDiedError(WorkerLostError):
    """The worker's process died or hung while its node lived, so a row may be to blame."""


PASSING = (WorkerLostError, OSError, MemoryError)  # TimeoutError is an OSError


@dataclass(frozen=True)
class Task:
    span: Span
    pieces: list[Piece]
    seconds: float
    """After this much work, stop at the next row."""
    schema: pa.Schema | None
    """Of the output, once it is fixed."""
    verdict: str | None = None
    """Reject the rows for this reason, unscored."""
    briefs: Briefs = field(default_factory=dict)
    most_rows: float = math.inf
    """In one call to the steps, once memory has run short."""
    allowed_rows: float = math.inf
    """Stop after so many, for the sake of a budget."""


@dataclass(frozen=True)
class Chunk:
    """Rows of one file that a streamer has read. `batches` is the pool's handle on them."""

    span: Span
    rows: int
    batches: Any


class Worker(Protocol):
    async def run(self, task: Task, chunk: Chunk | None) -> Staged: ...

    async def answer(self, questions: Questions, pieces: list[Piece]) -> dict[tuple[int, str], Any]: ...

    async def cpu_seconds(self) -> float:
        """Of its process and that one's children, as seen from outside: a call that holds the GIL answers nothing."""
        ...

    async def waits_for_io(self) -> bool:
        """False if it does not answer."""
        ...

    def kill(self) -> None: ...


class Pool(Protocol):
    """Its calls and its workers' raise one of PASSING for what is worth another try, else JobError."""

    def size(self) -> int:
        """The most workers to ask for just now."""
        ...

    def recalled(self) -> Sequence[Worker]:
        """Those that are to get no more shards. They finish the ones that they hold, and others are started."""
        return ()

    async def start_worker(self) -> Worker:
        """Waits for as long as there is no room for one."""
        ...

    async def stream(self, lane: int, piece: Piece, timeout: float) -> Chunk:
        """The first rows of `piece`. A lane keeps its place in the file between calls."""
        ...
