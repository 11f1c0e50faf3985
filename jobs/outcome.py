"""How the end of a run reaches a Python caller."""

from ..pipeline.errors import JobError
from ..pipeline.output.status import Result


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
