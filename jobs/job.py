"""The Python API."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ..pipeline.errors import SpecError
from ..pipeline.options import JobOptions
from ..pipeline.output.status import Result
from ..pipeline.workers.ray.forks import refuse_after_fork
from .driver import run_blocking, start_detached
from .handle import JobHandle, OnProgress, unless_rejected
from .spec.parsing import parse_job
from .table_scorer import TableScorer

PathLike = str | os.PathLike[str]


class Job:
    """Rows, a model and a place for the scores. The fields are those of job.yaml.

    Relative paths start at the current folder. A job that is only used for `score` needs no input or output.
    """

    _unset: Sequence[str] = ()

    def __init__(
        self,
        *,
        input: PathLike | Sequence[PathLike] | Mapping[str, Any] | None = None,
        model: PathLike | Mapping[str, Any] | None = None,
        steps: Sequence[Any] | None = None,
        output: PathLike | Mapping[str, Any] | None = None,
        run: Mapping[str, Any] | None = None,
    ) -> None:
        fields = {"input": input, "model": model, "steps": steps, "output": output, "run": run}
        self._unset = [name for name in ("input", "output") if fields[name] is None]
        self._options = parse_job(fields | dict.fromkeys(self._unset, os.devnull), Path.cwd())

    @classmethod
    def from_yaml(cls, path: PathLike, overrides: Iterable[str] = ()) -> Self:
        """Each override is what `--set` takes, such as `run.workers=4`."""
        from .spec.job_file import load_job

        job = cls.__new__(cls)
        job._options = load_job(Path(path), overrides)
        return job

    @property
    def options(self) -> JobOptions:
        """The whole job, validated, with absolute paths."""
        if self._unset:
            raise SpecError(f"This job has no {' and no '.join(self._unset)}, so it can only score tables in memory.")
        return self._options

    def run(self, *, overwrite: bool = False, limit: int | None = None, on_progress: OnProgress = None) -> Result:
        """Run or resume the job. Whatever the command line would not exit 0 for raises a JobError."""
        return run_blocking(self.run_async(overwrite=overwrite, limit=limit, on_progress=on_progress))

    async def run_async(
        self, *, overwrite: bool = False, limit: int | None = None, on_progress: OnProgress = None
    ) -> Result:
        """As `run`. Cancelling the task stops the job cleanly."""
        from ..pipeline.run import run_job
        from ..pipeline.workers.handover import open_pool

        refuse_after_fork()
        if limit is not None and limit < 1:
            raise SpecError(f"The limit must be 1 row or more, not {limit}.")
        flags = {"overwrite": overwrite, "limit": limit, "on_progress": on_progress}
        return unless_rejected(await run_job(self.options, open_pool, self.options.output.destination(), **flags))

    def submit(self, *, overwrite: bool = False, limit: int | None = None) -> JobHandle:
        """Start the job in a process that outlives this one. A job that is refused raises here."""
        handle = JobHandle(self.options.output.path)
        start_detached(self, overwrite=overwrite, limit=limit)
        return handle

    def score(self, table: Any) -> pa.Table:
        """Score an Arrow, pandas or Polars table in this process. The rows keep their order."""
        return self._table_scorer.score(table)

    @cached_property
    def _table_scorer(self) -> TableScorer:
        return TableScorer(self._options)

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options, "_unset": self._unset}
