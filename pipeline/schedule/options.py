"""The keys of `run`."""

import os

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ..keys import Options, Percentage


class RunOptions(Options):
    """How the job runs. None of this changes its results."""

    workers: PositiveInt | None = None
    """How many threads or processes score rows. Default: one for every CPU or GPU available."""
    address: str | None = None
    """A Ray cluster to join, or `local` to start a Ray at once. Default: `RAY_ADDRESS`, else Ray if the job is long."""
    max_rejected: NonNegativeInt | Percentage = Field(default=0, union_mode="left_to_right")
    """How many rows may be rejected in a job that succeeds: a count, or a share such as `1%`."""
    token_budget: PositiveInt | None = None
    """Stop cleanly at about so many tokens of prompts and responses. A later submit goes on."""
    hang_seconds: PositiveFloat = 60
    """How long an overdue worker may use no CPU before it is replaced."""
    compute_seconds: PositiveFloat = 3600
    """How long an overdue worker may go on computing before it is replaced."""

    @property
    def ray_address(self) -> str | None:
        return self.address or os.environ.get("RAY_ADDRESS")
