"""Showing a running job on stderr: a live bar on a terminal, else a line now and then."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from ...pipeline.output.status import Progress
from ...pipeline.wording import duration, rate
from ..terminal import describe_rows, say

LINE_SECONDS = 5


class Meter:
    """Turns a stream of progress reports into rows, rate and time left."""

    _start: tuple[float, int] | None = None
    _rows, _rows_per_second, _tokens_per_second = 0, 0.0, 0.0

    def read(self, progress: Progress, now: float) -> str:
        if progress.activity == "scoring":
            since, rows_then = self._start = self._start or (now, progress.rows_done)
            # Rows arrive a shard at a time, so a rate taken between arrivals would sag and jump.
            if progress.rows_done != self._rows and now > since:
                self._rows_per_second = (progress.rows_done - rows_then) / (now - since)
                self._tokens_per_second = progress.tokens / (now - since)
        self._rows = progress.rows_done
        parts = [describe_rows(progress)]
        if self._rows_per_second > 0:
            rows_left = max(0, progress.rows_total - progress.rows_done)
            parts += [rate(self._rows_per_second), f"{duration(rows_left / self._rows_per_second)} left"]
        if self._tokens_per_second:
            parts.insert(2, f"{self._tokens_per_second:,.0f} tokens/s")
        if progress.computing_seconds:
            parts.append(f"a slow row is still computing after {duration(progress.computing_seconds)}")
        return ", ".join(parts)


def show_progress() -> contextlib.AbstractContextManager[Callable[[Progress], None]]:
    return _live_bar() if sys.stderr.isatty() else contextlib.nullcontext(_plain_lines())


def _plain_lines() -> Callable[[Progress], None]:
    meter, state, said_at = Meter(), None, -math.inf

    def update(progress: Progress) -> None:
        nonlocal state, said_at
        now = time.monotonic()
        reading, new_state = meter.read(progress, now), (progress.activity, progress.computing_seconds > 0)
        if new_state != state or now - said_at >= LINE_SECONDS:
            state, said_at = new_state, now
            say(f"{progress.activity}: {reading}", err=True)

    return update


@contextlib.contextmanager
def _live_bar() -> Iterator[Callable[[Progress], None]]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(finished_text=" "),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TextColumn("{task.fields[reading]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=8) as bar:
        meter, task = Meter(), bar.add_task("checking", total=None, reading="")

        def update(progress: Progress) -> None:
            reading = meter.read(progress, time.monotonic())
            total = progress.rows_total if progress.rows_done else None
            bar.update(task, description=progress.activity, completed=progress.rows_done, total=total, reading=reading)

        yield update
