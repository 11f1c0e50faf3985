"""What a pool is opened for."""

from collections.abc import Callable
from dataclasses import dataclass

from ..options import JobOptions
from ..sources import InputFile
from ..steps import BoundChain
from .draft import Assignment


@dataclass(frozen=True)
class Work:
    options: JobOptions
    chain: BoundChain
    assignment: Assignment
    rows: int
    """That are left to score, or an estimate."""
    sample: InputFile
    """One that the workers must be able to see."""
    is_deadly: bool
    """Whether an earlier run lost a process, perhaps to one of these rows."""
    log: Callable[[str], None]
    show: Callable[[str], None]
    """For what the user should see at once, such as what workers print."""
