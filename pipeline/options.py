"""The keys of a whole job."""

from .keys import Options
from .output.destinations import OutputOptions
from .schedule.options import RunOptions
from .sources import InputOptions
from .steps.step import StepOptions


class JobOptions(Options):
    """A whole job. Local paths are absolute, and `model:` has become a list of one step."""

    input: InputOptions
    """The rows to score."""
    steps: list[StepOptions]
    """Models and Python steps, in order. Each sees the columns of the steps before it."""
    output: OutputOptions
    """Where the results go."""
    run: RunOptions = RunOptions()
    """How the job runs."""
    folder: str
    """Where relative paths started, and where the modules of Python steps are looked for first."""
