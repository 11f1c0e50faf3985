"""The keys of a whole job."""

from pydantic import Field

from .keys import FilePath, Names, Options
from .schedule.options import RunOptions
from .sources import InputOptions
from .steps.step import StepOptions


class OutputOptions(Options):
    """Where the results go."""

    path: FilePath
    """A folder for the Parquet files; local, `s3://` or `gs://`."""
    keep: Names | None = None
    """Input columns to carry over; also `_file` and `_row`. Default: all but images and tensors that feed a model."""
    drop: Names = Field(default_factory=list)
    """Columns to leave out, such as those that steps make only for later steps. `f*` is a pattern."""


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
