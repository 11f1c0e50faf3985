"""Run a job: check it, take the lock, see what is left, score that on the workers, and report."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from functools import partial

from .errors import JobCancelledError, JobError, SpecError
from .options import JobOptions
from .output.destination import Destination
from .output.parts import Staged
from .output.rejected import commonest_reasons
from .output.reporter import Reporter
from .output.resume import Resumption, gaps_before
from .output.sink import Sink
from .output.stamps import check_unchanged
from .output.status import Progress, Result, Status
from .preflight import Preflight, preflight, preflight_overwrite, survey
from .schedule import Backlog, Patience, Pool, Scheduler
from .sources import InputFile
from .steps import BoundChain
from .storage.files import list_folder
from .storage.lock import Lock
from .workers.blocking import entered_on
from .workers.draft import Assignment

PROGRESS_SECONDS = 0.2

OpenPool = Callable[
    [JobOptions, BoundChain, Assignment, InputFile, Callable[[str], None]], AbstractAsyncContextManager[Pool]
]
"""Is also given an input file that the workers must be able to see, and where to show what they print."""


async def run_job(
    options: JobOptions,
    open_pool: OpenPool,
    destination: Destination,
    *,
    overwrite: bool = False,
    limit: int | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Cancelling the task stops the job cleanly. `on_progress` is first called once the job has been accepted."""
    started, output = time.monotonic(), destination.output
    with ThreadPoolExecutor(1) as thread:  # keeps the writes of status in order, and before the lock's release
        try:
            await asyncio.to_thread(destination.check)
            checks = partial(preflight_overwrite, options, destination) if overwrite else partial(preflight, options)
            job = await asyncio.to_thread(checks)
            async with entered_on(thread, output.holding()) as lock:
                start = await asyncio.to_thread(survey, options, job, destination, overwrite=overwrite)
                run = _Run(options, job, open_pool, destination, lock, start, Reporter(output, lock, on_progress))
                return await run.supervise(thread, started, limit=limit)
        except OSError as error:
            raise SpecError(f"Cannot use {output.folder} as the output: {error}") from error


class _Run:
    def __init__(
        self,
        options: JobOptions,
        job: Preflight,
        open_pool: OpenPool,
        destination: Destination,
        lock: Lock,
        start: Resumption,
        reporter: Reporter,
    ) -> None:
        self._options, self._job, self._reporter = options, job, reporter
        self._open_pool, self._destination = open_pool, destination
        self._plan, self._layout, self._gaps, self._notes = start.plan, start.layout, start.gaps, start.notes
        self._stewards = stewards = job.chain.stewards(start.plan.decisions)
        self._sink = Sink(
            destination, lock, start, options.run.max_rejected, self._note_published, lambda: stewards.decisions
        )
        self._rows_left = start.rows_left
        self._is_counted = all(file.rows is not None for file in self._layout.files.values())
        self._patience = Patience(options.run)
        self._scheduler: Scheduler | None = None
        self._activity = "planning"

    async def supervise(self, thread: Executor, started: float, *, limit: int | None) -> Result:
        """Report while the work goes on, and record how it ends."""
        reporter, loop = self._reporter, asyncio.get_running_loop()
        await loop.run_in_executor(thread, reporter.check_in, self._progress())
        reporter.tell(self._progress())
        work = asyncio.create_task(self._work(started, limit))
        try:
            try:
                while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                    reporter.tell(self._progress())
                    await loop.run_in_executor(thread, reporter.check_in, self._progress())
                result = work.result()
            except SpecError as error:
                if self._sink.rows_done == self._sink.rows_resumed:
                    raise
                raise JobError(str(error)) from error  # it is too late to call it a refusal
            except OSError as error:
                raise JobError(f"{error}\nWhat is written is kept: submit again to resume.") from error
            finally:
                work.cancel()
                thread.submit(self._sink.close)
                await asyncio.wait([work])
        except BaseException as error:
            stopped = isinstance(error, asyncio.CancelledError | JobCancelledError)
            code = JobCancelledError.exit_code if stopped else getattr(error, "exit_code", 1)
            reporter.log(f"Stopped: {error!r}")
            status = Status("cancelled" if stopped else "failed", self._progress(), None, str(error) or None, code)
            thread.submit(reporter.save, status)
            raise
        state = "failed" if result.exit_code else "done" if result.complete else "partial"
        reporter.log(f"Ended as {state}, having scored {result.rows_scored:,} rows.")
        thread.submit(reporter.save, Status(state, self._progress(), result, None, result.exit_code))
        reporter.tell(self._progress())
        return result

    async def _work(self, started: float, limit: int | None) -> Result:
        if limit is not None:
            self._gaps = await asyncio.to_thread(gaps_before, limit, self._gaps, self._layout, self._job.reader)
            self._rows_left = sum(map(self._layout.rows, self._gaps))
        await self._sink.begin()
        if self._gaps:
            await self._score()
            await asyncio.to_thread(check_unchanged, self._layout, self._gaps)
        await self._sink.finish(whole=limit is None)
        self._activity, self._rows_left, self._is_counted = "finished", 0, True
        return await asyncio.to_thread(self._result, started)

    async def _score(self) -> None:
        options, job, log, show = self._options, self._job, self._reporter.log, self._reporter.show
        assignment = Assignment(self._plan.job, self._plan.digest, self._destination, job.reader, job.chain.kept)
        self._activity = "starting Ray"
        sample = self._layout.files[self._gaps[0].start.file]
        async with self._open_pool(options, job.chain, assignment, sample, show) as pool:
            backlog = Backlog(self._layout, self._gaps)
            self._scheduler = Scheduler(backlog, pool, self._sink, self._patience, log, show, self._stewards)
            self._activity = "scoring"
            await self._scheduler.run()
            self._activity = "finishing"

    def _note_published(self, staged: Staged) -> None:
        self._reporter.note_published(staged)
        self._stewards.count(staged.briefs)

    def _progress(self) -> Progress:
        sink, workers = self._sink, self._scheduler.workers if self._scheduler else 0
        activity = "waiting for workers" if self._activity == "scoring" and not workers else self._activity
        activity = (self._scheduler and self._scheduler.activity) or activity
        total = max(sink.rows_resumed + self._rows_left, sink.rows_done)
        rows = sink.rows_done, total, self._is_counted, sink.rows_rejected, sink.rows_resumed
        return Progress(activity, *rows, workers, self._patience.computing_seconds)

    def _result(self, started: float) -> Result:
        sink, reporter, output = self._sink, self._reporter, self._destination.output
        report = self._stewards.report()
        notes = [*self._notes, *report["notes"]]
        if skipped := self._job.dataset.skipped:
            notes.append(f"Files skipped in the input, as they are of another kind: {skipped:,}")
        if reporter.batch_error and not sink.rows_rejected:
            notes.append(f"Some batches failed, and were scored in smaller ones, which is slow: {reporter.batch_error}")
        return Result(
            output=str(output.folder),
            rejected_path=str(output.rejected),
            exit_code=3 if sink.rejects_too_many else 0,
            complete=output.success.info().is_file,
            rows_read=sink.rows_done,
            rows_written=sink.rows_written,
            rows_rejected=sink.rows_rejected,
            rows_scored=sink.rows_done - sink.rows_resumed,
            seconds=time.monotonic() - started,
            parts=sink.parts,
            output_bytes=sum(info.size or 0 for info in list_folder(output.folder, recursive=True)),
            workers=self._scheduler.most_workers if self._scheduler else 0,
            reasons=commonest_reasons(output) if sink.rows_rejected else {},
            notes=notes,
            findings=reporter.findings.lines(),
            precision=report["precision"],
            stage_seconds=dict(reporter.seconds),
        )
