"""Run a job: check it, take the lock, see what is left, score that on the workers, and report."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from functools import partial

from .errors import JobCancelledError, JobError, SpecError
from .options import JobOptions
from .output.destinations import Destination
from .output.parts import commonest_reasons
from .output.reporter import Reporter
from .output.resume import Resumption
from .output.sink import Sink
from .output.stamps import check_unchanged
from .output.status import Progress, Result, Status
from .preflight import Preflight, preflight, preflight_overwrite, survey
from .schedule import Backlog, Patience, Pool, Scheduler
from .sources import Span
from .storage import Lock, files_under
from .workers.blocking import entered_on
from .workers.draft import Assignment
from .workers.work import Work

PROGRESS_SECONDS = 0.2

OpenPool = Callable[[Work], AbstractAsyncContextManager[Pool]]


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
    started = time.monotonic()
    with ThreadPoolExecutor(1) as thread:  # keeps the writes of status in order, and before the lock's release
        try:
            await asyncio.to_thread(destination.check)
            checks = partial(preflight_overwrite, options, destination) if overwrite else partial(preflight, options)
            job = await asyncio.to_thread(checks)
            async with entered_on(thread, destination.output.holding()) as lock:
                start = await asyncio.to_thread(survey, job, destination, overwrite=overwrite)
                reporter = await asyncio.to_thread(Reporter, destination.output, lock, on_progress)
                run = _Run(job, open_pool, start, lock, reporter)
                return await run.supervise(thread, started, limit=limit)
        except OSError as error:
            raise SpecError(f"Cannot use {destination.output.folder} as the output: {error}") from error


class _Run:
    def __init__(self, job: Preflight, open_pool: OpenPool, start: Resumption, lock: Lock, reporter: Reporter) -> None:
        self._job, self._open_pool, self._start, self._reporter = job, open_pool, start, reporter
        self._stewards = job.chain.stewards(start.plan.decisions)
        self._sink = Sink(start, lock, job.options.run.max_rejected, self._stewards, reporter)
        self._rows_left = start.rows_left
        self._is_counted = all(file.rows is not None for file in start.layout.files.values())
        self._patience = Patience(job.options.run, steps_wait=job.chain.waits)
        self._scheduler: Scheduler | None = None
        self._activity, self._is_spent = "planning", False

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
                reporter.is_deadly |= bool(self._scheduler and self._scheduler.has_seen_death)
        except BaseException as error:
            stopped = isinstance(error, asyncio.CancelledError | JobCancelledError)
            code = JobCancelledError.exit_code if stopped else getattr(error, "exit_code", 1)
            reporter.log(f"Stopped: {error!r}")
            status = Status("cancelled" if stopped else "failed", self._progress(), None, str(error) or None, code)
            thread.submit(reporter.save, status)
            raise
        state = "failed" if result.exit_code else "done" if result.complete else "partial"
        reporter.is_deadly &= bool(result.rows_rejected) or not result.complete
        reporter.log(f"Ended as {state}, having scored {result.rows_scored:,} rows.")
        thread.submit(reporter.save, Status(state, self._progress(), result, None, result.exit_code))
        reporter.tell(self._progress())
        return result

    async def _work(self, started: float, limit: int | None) -> Result:
        layout, gaps = self._start.layout, self._start.gaps
        if limit is not None:
            gaps = await asyncio.to_thread(self._start.gaps_before, limit, self._job.reader)
            self._rows_left = sum(map(layout.rows, gaps))
        await self._sink.begin()
        state = self._start.destination.output.job
        await asyncio.to_thread(self._stewards.begin, state, afresh=self._start.is_overwrite)
        if gaps:
            await self._score(gaps)
            await asyncio.to_thread(check_unchanged, layout, gaps)
        await self._sink.finish(whole=(is_whole := limit is None and not self._is_spent))
        if is_whole:
            await asyncio.to_thread(self._stewards.end)
        self._activity, self._rows_left, self._is_counted = "finished", 0, True
        return await asyncio.to_thread(self._result, started)

    async def _score(self, gaps: list[Span]) -> None:
        job, start, log, show = self._job, self._start, self._reporter.log, self._reporter.show
        assignment = Assignment(start.plan.job, start.plan.digest, start.destination, job.reader, job.chain.kept)
        self._activity = "starting workers"
        sample = start.layout.files[gaps[0].start.file]
        work = Work(job.options, job.chain, assignment, self._rows_left, sample, self._reporter.is_deadly, log, show)
        async with self._open_pool(work) as pool:
            backlog = Backlog(start.layout, gaps, job.chain.least_rows)
            budget = job.options.run.token_budget
            self._scheduler = Scheduler(backlog, pool, self._sink, self._patience, log, show, self._stewards, budget)
            self._activity = "scoring"
            await self._scheduler.run()
            self._activity, self._is_spent = "finishing", bool(backlog)

    def _progress(self) -> Progress:
        sink, workers = self._sink, self._scheduler.workers if self._scheduler else 0
        activity = "waiting for workers" if self._activity == "scoring" and not workers else self._activity
        activity = (self._scheduler and self._scheduler.activity) or activity
        total = max(sink.rows_resumed + self._rows_left, sink.rows_done)
        rows = sink.rows_done, total, self._is_counted, sink.rows_rejected, sink.rows_resumed
        return Progress(activity, *rows, workers, self._patience.computing_seconds, self._reporter.tokens.total())

    def _result(self, started: float) -> Result:
        sink, reporter, output = self._sink, self._reporter, self._start.destination.output
        report = self._stewards.report()
        notes = [*self._start.notes, *report["notes"]]
        if self._is_spent:
            notes.append("Stopped at run.token_budget. Submit again to score more.")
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
            output_bytes=sum(size for _, size in files_under(output.folder)),
            workers=self._scheduler.most_workers if self._scheduler else 0,
            reasons=commonest_reasons(output) if sink.rows_rejected else {},
            notes=notes,
            findings=reporter.findings.lines(),
            precision=report["precision"],
            stage_seconds=dict(reporter.seconds),
            step_seconds=dict(reporter.step_seconds),
            tokens=dict(reporter.tokens),
        )
