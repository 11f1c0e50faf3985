"""The keys of `run`, and of a Python step."""

from typing import Any

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from .base import Options, Percentage


class PythonOptions(Options):
    """A function or class from Arrow batch to Arrow batch. Other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    python: Any
    """`module:name`, or the object itself."""


class RunOptions(Options):
    """How the job runs. None of this changes its results."""

    workers: PositiveInt | None = None
    """How many processes score rows. Default: one for every CPU or GPU available."""
    address: str | None = None
    """A Ray cluster to join. Default: `RAY_ADDRESS`, else a Ray of the job's own."""
    max_rejected: NonNegativeInt | Percentage = Field(default=0, union_mode="left_to_right")
    """How many rows may be rejected in a job that succeeds: a count, or a share such as `1%`."""
    hang_seconds: PositiveFloat = 60
    """How long a worker may be overdue before it is replaced."""
