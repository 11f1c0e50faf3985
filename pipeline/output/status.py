"""What a job tells its caller and other processes: progress, the result, and its state."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from ..errors import SpecError
from .folders import Output

State = Literal["not started", "running", "done", "partial", "failed", "cancelled", "died"]
"""`partial` is a run that stopped at its `--limit`. Too many rejected rows count as `failed`."""


@dataclass(frozen=True)
class Progress:
    activity: str
    """What the job is doing now, such as `planning` or `scoring`."""
    rows_done: int
    """The input rows that any run has scored or rejected."""
    rows_total: int
    total_is_exact: bool = True
    rows_rejected: int = 0
    rows_resumed: int = 0
    """How many of `rows_done` earlier runs did."""
    workers: int = 0
    computing_seconds: float = 0.0
    """How long a worker that is overdue, and busy, has been at its rows."""
    tokens: int = 0
    """That language models have read and written in this run."""


@dataclass(frozen=True)
class Result:
    output: str
    rejected_path: str
    exit_code: int
    """0, or 3 if more rows were rejected than `run.max_rejected` allows."""
    complete: bool
    """Whether the output has its `_SUCCESS`."""
    rows_read: int
    """Of the input, the rejected ones included."""
    rows_written: int
    rows_rejected: int
    rows_scored: int
    """The input rows that this run did. The counts above are of the whole output."""
    seconds: float
    parts: int = 0
    output_bytes: int = 0
    workers: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    """The commonest reasons for rejection, with their counts."""
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """Lines about the rows that this run scored: nulls, unseen categories and the like."""
    stage_seconds: dict[str, float] = field(default_factory=dict)
    """Time in read, prepare, model and write, summed over the workers."""
    step_seconds: dict[str, float] = field(default_factory=dict)
    """Time in each step, by its number and name, summed likewise."""
    tokens: dict[str, int] = field(default_factory=dict)
    """Of language models, in this run: `prompt` and `generated`."""
    precision: list[str] = field(default_factory=list)
    """With a tolerance, lines about the precisions that this run used and the worst error that it saw."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Status:
    state: State
    progress: Progress | None = None
    result: Result | None = None
    error: str | None = None
    exit_code: int | None = None
    """None until the run has ended, and if it died."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def save(self, output: Output, *, is_deadly: bool = False) -> None:
        output.save_record("status.json", self.to_json() | {"deadly": is_deadly})

    @classmethod
    def load(cls, output: Output) -> Self:
        """As it was last saved, whether or not its driver still lives."""
        if not (record := output.read_record("status.json")):
            return cls("not started")
        progress, result = record.pop("progress"), record.pop("result")
        record.pop("deadly", None)
        if result:
            result.setdefault("rows_read", result["rows_written"] + result["rows_rejected"])  # format 1 had no explode
        return cls(progress=progress and Progress(**progress), result=result and Result(**result), **record)


def was_deadly(output: Output) -> bool:
    """For the lock's new holder: whether a run has died or lost a worker, since one last scored every row."""
    record = output.read_record("status.json") or {}
    return record.get("state") == "running" or record.get("deadly", False)


def read_status(output_path: str) -> Status:
    output = Output.at(output_path)
    lock = output.lock()
    try:
        # The lock is tried on both sides of the read, so that a run that starts or ends meanwhile is not called dead.
        was_held, status = lock.is_held(), Status.load(output)
        if was_held or lock.is_held():
            return status if status.state == "running" else Status("running")
        if status.state == "done" and (output.read_discarded() or not output.success.info().is_file):
            return Status("partial" if output.folder.info().type else "not started")
    except OSError as error:
        raise SpecError(f"Cannot read {output.job}: {error}") from error
    return replace(status, state="died") if status.state == "running" else status


def request_cancel(output_path: str) -> bool:
    """Ask the running job to stop, without waiting for it. False if none is running."""
    if running := read_status(output_path).state == "running":
        output = Output.at(output_path)
        output.write(output.cancel_request, b"")
    return running
