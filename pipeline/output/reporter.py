"""Keeps a run's status, log and history on record, tells the caller its progress, and notices a request to cancel."""

import heapq
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from ..errors import JobCancelledError, JobError
from ..rows.findings import Findings
from ..storage.lock import Lock
from .folders import Output
from .history import Entry, History
from .parts import Staged
from .status import Progress, Status

SAVE_SECONDS = 0.5
REMOTE_SAVE_SECONDS = 2.0  # object stores limit how often one name is written
HISTORY_SECONDS = 5.0
MAX_LOG_LINES = 1000  # of events, and as many again of what steps print
MAX_LINE_LENGTH = 2000


class Reporter:
    def __init__(self, output: Output, lock: Lock, on_progress: Callable[[Progress], None] | None) -> None:
        self._output, self._lock = output, lock
        self.tell = on_progress or (lambda progress: None)
        self._events, self._shown = (deque[tuple[float, str]](maxlen=MAX_LOG_LINES) for _ in range(2))
        self._has_new_lines = False
        self._due = self._history_due = 0.0
        self._history, self._started = History(), time.monotonic()
        self.findings = Findings()
        self.batch_error: str | None = None
        self.seconds = Counter[str]()

    def note_published(self, staged: Staged) -> None:
        part, finished = staged.part, time.monotonic() - self._started
        self._history.add(Entry(staged.worker, finished, part.rows_read, part.rows_rejected, staged.seconds))
        self.findings += staged.findings
        self.batch_error = self.batch_error or staged.batch_error
        self.seconds.update(staged.seconds)

    def log(self, message: str) -> None:
        self._events.append((time.time(), _as_text(message.replace("\n", " "))))
        self._has_new_lines = True

    def show(self, text: str) -> None:
        """On stderr as well as in the log."""
        lines = [_as_text(line.removesuffix("\r")) for line in text.removesuffix("\n").split("\n")]
        self._shown.extend((time.time(), line[:MAX_LINE_LENGTH]) for line in lines[-MAX_LOG_LINES:])
        self._has_new_lines = True
        with suppress(OSError, ValueError):  # nobody is listening
            print("\n".join(lines), file=sys.stderr, flush=True)

    def check_in(self, progress: Progress) -> None:
        """Raises if the run must stop."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (SAVE_SECONDS if self._output.folder.is_local else REMOTE_SAVE_SECONDS)
        self.save(Status("running", progress))
        with suppress(OSError):
            if self._output.cancel_request.info().is_file:
                raise JobCancelledError("Cancelled. What is written is kept: submit again to resume.")

    def save(self, status: Status) -> None:
        """A full disk must not hide the error that ends the run, and the output does not depend on these files."""
        with suppress(OSError, JobError):
            self._lock.check()
            if self._history.entries and (status.state != "running" or time.monotonic() > self._history_due):
                self._history_due, self._history.findings = time.monotonic() + HISTORY_SECONDS, self.findings.lines()
                self._history.save(self._output)
            status.save(self._output)
            if self._has_new_lines:
                self._has_new_lines = False
                lines = heapq.merge(list(self._events), list(self._shown), key=lambda line: line[0])
                log = "".join(f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ} {text}\n" for at, text in lines)
                self._output.write(self._output.job / "log", log.encode())


def _as_text(line: str) -> str:
    """With control characters written as escapes, so that none acts on a terminal."""
    line = line.expandtabs()
    return line if line.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
