"""Keeps a run's status and log on record, tells the caller its progress, and notices a request to cancel."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from .errors import JobCancelledError, JobError
from .lock import Lock
from .output import Output
from .status import Progress, Status

SAVE_SECONDS = 0.5
REMOTE_SAVE_SECONDS = 2.0  # object stores limit how often one name is written
MAX_LOG_LINES = 1000


class Reporter:
    def __init__(self, output: Output, lock: Lock, on_progress: Callable[[Progress], None] | None) -> None:
        self._output, self._lock = output, lock
        self.tell = on_progress or (lambda progress: None)
        self._lines = deque[str](maxlen=MAX_LOG_LINES)
        self._has_new_lines = False
        self._due = 0.0

    def log(self, message: str) -> None:
        printable = "".join(character if character.isprintable() else " " for character in message)
        self._lines.append(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {printable}\n")
        self._has_new_lines = True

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
            status.save(self._output)
            if self._has_new_lines:
                self._has_new_lines = False
                self._output.write(self._output.job / "log", "".join(list(self._lines)).encode(), durable=False)
