"""Watching and stopping a job that runs in another process, and how a run's end reaches a Python caller."""

import math
import os
import time
from collections.abc import Callable

from ..pipeline.errors import JobCancelledError, JobError
from ..pipeline.output.status import Progress, Result, Status, read_status, request_cancel

POLL_SECONDS = 0.2
OnProgress = Callable[[Progress], None] | None


class TooManyRejectedError(JobError):
    """More rows were rejected than `run.max_rejected` allows. The others are written, as `result` tells."""

    exit_code = 3

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        reasons = "".join(f"\n  {rows:,} x {reason}" for reason, rows in result.reasons.items())
        return (
            f"{result.rows_rejected:,} of {result.rows_rejected + result.rows_written:,} rows were rejected, which is "
            f"more than run.max_rejected allows, so {result.output} has no _SUCCESS. "
            f"They are in {result.rejected_path}:{reasons}"
        )


def unless_rejected(result: Result) -> Result:
    if result.exit_code:
        raise TooManyRejectedError(result)
    return result


class JobHandle:
    """The job that writes to `output`. Its state is kept beside the output, so any process can make a handle."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        self.output = os.fspath(output)

    def __repr__(self) -> str:
        return f"JobHandle({self.output!r})"

    def status(self) -> Status:
        return read_status(self.output)

    def wait(self, timeout: float | None = None, on_progress: OnProgress = None) -> Result:
        """Return or raise what `Job.run` would. After `timeout` seconds, raise TimeoutError and leave the job be."""
        status = self._wait_for_end(timeout, on_progress)
        if status.result:
            return unless_rejected(status.result)
        error = JobCancelledError if status.state == "cancelled" else JobError
        raise error(status.error or f"The job for {self.output} has no result. Its state is: {status.state}.")

    def cancel(self, timeout: float | None = None) -> bool:
        """Stop the job, and wait until it has stopped. False if it was not running."""
        if was_running := request_cancel(self.output):
            self._wait_for_end(timeout)
        return was_running

    def _wait_for_end(self, timeout: float | None, on_progress: OnProgress = None) -> Status:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (status := self.status()).state == "running":
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The job for {self.output} is still running after {timeout:g} s.")
            if on_progress and status.progress:
                on_progress(status.progress)
            time.sleep(POLL_SECONDS)
        return status
