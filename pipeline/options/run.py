"""The keys of `run`, and of a Python step."""

from typing import Any

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from .base import Names, Options, Percentage


class StepRunOptions(Options):
    """How a Python step runs."""

    ignore_files: Names = Field(default_factory=list)
    """Files, folders or patterns that its arguments name and that may change between submits, such as a log."""


class PythonOptions(Options):
    """A function or class from Arrow batch to Arrow batch. Other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    python: Any
    """`module:name`, or the object itself."""
    run: StepRunOptions = Field(default_factory=StepRunOptions)
    """How it runs. This key is not passed to the step."""


class RunOptions(Options):
    """How the job runs. None of this changes its results."""

    workers: PositiveInt | None = None
    """How many processes score rows. Default: one for every CPU or GPU available."""
    address: str | None = None
    """A Ray cluster to join. Default: `RAY_ADDRESS`, else a Ray of the job's own."""
    max_rejected: NonNegativeInt | Percentage = Field(default=0, union_mode="left_to_right")
    """How many rows may be rejected in a job that succeeds: a count, or a share such as `1%`."""
    hang_seconds: PositiveFloat = 60
    """How long an overdue worker may use no CPU before it is replaced."""
    compute_seconds: PositiveFloat = 3600
    """How long an overdue worker may go on computing before it is replaced."""
