"""The keys of a Python step."""

from typing import Any

from pydantic import ConfigDict, Field

from ...keys import Names, Options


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
