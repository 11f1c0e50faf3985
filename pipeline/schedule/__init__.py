"""Cuts the rows that are left into shards, and keeps a pool's workers busy with them whatever fails."""

from .backlog import Backlog
from .patience import Patience
from .pool import PASSING, SLOTS, Chunk, Pool, Task, Worker, WorkerDiedError, WorkerLostError
from .scheduler import Scheduler
