"""The driver's side of the commit protocol. Only this module changes the output and the rejected rows.

Whatever step a crash follows, the parts that are not on record as discarded belong to the recorded plan, cover
disjoint rows, and have their rejected rows beside them; and `_SUCCESS` exists only over the whole output of one job.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import pyarrow as pa

from ..errors import JobError
from ..sources import Position
from ..steps import Stewards
from ..storage import Lock, delete, make_folder, sync
from .parts import Part, Staged
from .plan import Plan
from .reporter import Reporter
from .resume import Resumption
from .scope import Pending

PUBLISHING_THREADS = 32
# A job that has written nothing stops after this many rejections. Those that kill a worker are far slower to find.
HOPELESS_ROWS = 100
HOPELESS_DEATHS = 4


class Sink:
    def __init__(
        self, start: Resumption, lock: Lock, max_rejected: int | str, stewards: Stewards, reporter: Reporter
    ) -> None:
        self._start, self._destination, self._output = start, start.destination, start.destination.output
        self._lock, self._max_rejected = lock, max_rejected
        self._stewards, self._reporter = stewards, reporter
        self._plan, self._stale = start.plan, start.stale
        self._changes_parts = bool(start.gaps or start.stale)
        self._recorded = start.plan if start.is_recorded and not self._changes_parts else None
        self._recording = asyncio.Lock()
        self._threads = ThreadPoolExecutor(PUBLISHING_THREADS)
        self._held: list[Staged] = []
        # Empty parts that came before the schema was known. They are published again before it goes on record.
        self._stand_ins = list(start.done) if start.plan.schema is None else []
        # Each part toggles its two ends here, so the set is empty just when the parts fill the gaps exactly.
        self._loose_ends: set[Position] = set()
        for gap in start.gaps:
            self._loose_ends ^= set(gap)
        self._first_row = min(self._loose_ends, default=None)
        self.parts = self.rows_done = self.rows_written = self.rows_rejected = 0
        for part in start.done:
            self._count(part)
        self._has_rows = self.rows_done > self.rows_rejected
        self.rows_resumed = self.rows_done
        self._expected_rows = self.rows_done + start.rows_left

    @property
    def schema(self) -> pa.Schema | None:
        return self._plan.schema

    @property
    def rejects_too_many(self) -> bool:
        """Rows outside `input.where` do not count."""
        others = list(filter(self._start.is_outside, self._start.done)) if self.rows_rejected else []
        rejected = self.rows_rejected - sum(part.rows_rejected for part in others)
        return rejected > self._allowance(self.rows_done - sum(part.rows_read for part in others))

    async def begin(self) -> None:
        """An overwrite only goes on record: the old scores stay until there is a new one to put in their place."""
        if self._start.is_overwrite:
            await self._in_thread(self._output.save_discarded, self._lock, self._stale)
        if self._start.pending and self._changes_parts:
            await self._in_thread(self._start.pending.save, self._output, self._lock)
        if not self._start.is_overwrite:
            await self._record_plan()

    async def _record_plan(self) -> None:
        """Delete what is stale and save the plan, unless that is done."""
        async with self._recording:
            if (decisions := self._stewards.decisions) != self._plan.decisions:
                self._plan = replace(self._plan, decisions=decisions)
            if (plan := self._plan) is not self._recorded:
                await self._in_thread(self._record, plan)
                self._stale, self._recorded = [], plan

    async def publish(self, staged: Staged) -> bool:
        """False if it was staged before the schema was fixed, and with another."""
        if staged.file and self.schema is None:
            self._plan = replace(self._plan, schema=staged.schema)
        if staged.file and staged.schema != self.schema:
            return False
        self._held.append(staged)
        self._has_rows |= staged.part.rows_read > staged.part.rows_rejected
        # Until a row has been scored the job may be broken, so parts wait. `run.max_rejected` bounds how many.
        if self._has_rows:
            await self._publish_held()
        else:
            self._stop_if_hopeless()
        return True

    async def finish(self, *, whole: bool) -> None:
        """`whole` says that every gap was scored, not only those before a limit."""
        await self._publish_held()
        await self._in_thread(self._destination.flush, self._lock)
        if self.rejects_too_many:
            await self._in_thread(self._remove_success)
        elif whole:
            await self._in_thread(self._write_success)
        if whole and self._start.pending:
            await self._in_thread(Pending().save, self._output, self._lock)

    def close(self) -> None:
        """Waits for what is being published, which must not outlive the lock."""
        self._threads.shutdown(cancel_futures=True)

    async def _in_thread(self, change: Callable[..., None], *arguments: Any) -> None:
        await asyncio.get_running_loop().run_in_executor(self._threads, change, *arguments)

    async def _publish_held(self) -> None:
        held, self._held = self._held, []
        await self._record_plan()
        for staged in held:
            part, is_stand_in = replace(staged.part, edition=self._start.edition), self.schema is None
            async with self._recording if is_stand_in else nullcontext():
                await self._in_thread(self._commit, part, staged)
                if is_stand_in:
                    self._stand_ins.append(part)
            self._count(part)
            self._loose_ends ^= set(part.span)
            self._reporter.note_published(staged)
            self._stewards.count(staged.briefs)

    def _allowance(self, rows: int) -> Fraction:
        """How many of so many rows may be rejected."""
        limit = self._max_rejected
        return Fraction(limit.rstrip("% ")) * rows / 100 if isinstance(limit, str) else Fraction(limit)

    def _count(self, part: Part) -> None:
        self.parts += 1
        self.rows_done += part.rows_read
        self.rows_written += part.rows_written
        self.rows_rejected += part.rows_rejected

    def _stop_if_hopeless(self) -> None:
        failed = [staged for staged in self._held if staged.first_error]
        rows = sum(staged.part.rows_rejected for staged in failed)
        many = rows >= HOPELESS_ROWS or sum(staged.killed_worker for staged in failed) >= HOPELESS_DEATHS
        has_first_row = any(staged.part.span.start == self._first_row for staged in self._held)
        if many and has_first_row and rows > self._allowance(self._expected_rows):
            first = min(failed, key=lambda staged: staged.part.span)
            raise JobError(
                f"Stopped early: all of the first {rows:,} rows failed. The first did so with: {first.first_error}\n"
                "If later rows are sound, raise run.max_rejected to get past these."
            )

    def _remove_success(self) -> None:
        if self._output.success.info().is_file:
            self._lock.check()
            delete(self._output.success)
            sync(self._output.folder)

    def _record(self, plan: Plan) -> None:
        """A deletion cannot be taken back by a takeover, so it is on record first, and binds whoever comes next."""
        output, lock = self._output, self._lock
        make_folder(output.folder)
        if self._stale:
            output.save_discarded(lock, self._stale)
        if self._changes_parts:
            self._remove_success()
        if self._stale:  # under the new plan, an old part would pass for a current one
            self._destination.discard(lock, self._stale)
        for name in self._stale:
            delete(output.rejected_file(name))
        if plan.schema is not None and self._stand_ins:
            with ThreadPoolExecutor(PUBLISHING_THREADS) as threads:
                list(threads.map(partial(self._publish_empty, again=True), self._stand_ins))
            self._destination.flush(lock)
            self._stand_ins = []
        plan.save(output, lock)
        if self._stale:
            output.save_discarded(lock, [])

    def _commit(self, part: Part, staged: Staged) -> None:
        if staged.rejected_file:
            make_folder(self._output.rejected)
            self._lock.place(staged.rejected_file, self._output.rejected_file(part.name), is_new=True)
            sync(self._output.rejected)
        if staged.file:
            self._destination.publish(self._lock, part, staged.file, again=False)
        else:
            self._publish_empty(part, again=False)

    def _publish_empty(self, part: Part, *, again: bool) -> None:
        stand_in = self._plan.kept if len(self._plan.kept) else pa.schema([("_row", pa.int64())])
        writer = self._destination.writer(None)
        writer.write((stand_in if self.schema is None else self.schema).empty_table())
        self._destination.publish(self._lock, part, writer.close(part), again=again)

    def _write_success(self) -> None:
        output = self._output
        self._lock.check()
        assert not self._loose_ends, "the published parts must cover every row once"
        if (found := len(self._destination.names())) != self.parts:
            raise JobError(
                f"{output.folder} has {found:,} parts, not the {self.parts:,} written. Submit again to mend it."
            )
        if not output.success.info().is_file:
            self._lock.write(output.success, b"")
