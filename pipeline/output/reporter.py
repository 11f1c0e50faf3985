"""Keeps a run's status, log and history on record, tells the caller its progress, and notices a request to cancel."""

import heapq
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from ..errors import JobCancelledError, JobError
from ..rows import Findings
from ..storage import Lock
from .folders import Output
from .parts import Staged
from .status import Progress, Status, was_deadly

SAVE_SECONDS = 0.5
REMOTE_SAVE_SECONDS = 2.0  # object stores limit how often one name is written
HISTORY_SECONDS = 5.0
MAX_ENTRIES = 2000
MAX_LOG_LINES = 1000  # of events, and as many again of what steps print
MAX_LINE_LENGTH = 2000


@dataclass(frozen=True)
class Entry:
    """A published shard. In a long run, several that one worker finished in a row."""

    worker: str
    """`host:pid`, and for a thread of the driver `/number`."""
    finished: float
    """Seconds after the run started."""
    rows: int
    """Of the input, the rejected ones included."""
    rejected: int
    seconds: dict[str, float]
    """By stage: read, prepare, model and write."""

    def __add__(self, later: "Entry") -> "Entry":
        seconds = {
            stage: self.seconds.get(stage, 0) + later.seconds.get(stage, 0) for stage in self.seconds | later.seconds
        }
        return replace(later, rows=self.rows + later.rows, rejected=self.rejected + later.rejected, seconds=seconds)


@dataclass
class History:
    """Who scored how much, and when: the record of a run that `batchinfer report` draws."""

    started: float = field(default_factory=time.time)
    """Seconds since 1970."""
    entries: list[Entry] = field(default_factory=list)
    """In order of finishing."""
    findings: list[str] = field(default_factory=list)
    step_seconds: Counter[str] = field(default_factory=Counter)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        if len(self.entries) > MAX_ENTRIES:
            self._coarsen()

    def _coarsen(self) -> None:
        """Leaves each worker one entry for each of some equal periods."""
        periods = MAX_ENTRIES // 2 // len({entry.worker for entry in self.entries})
        period, merged = self.entries[-1].finished / max(periods, 1) or 1, {}
        for entry in self.entries:
            key = entry.worker, min(entry.finished // period, periods - 1)
            merged[key] = merged.pop(key) + entry if key in merged else entry
        self.entries = list(merged.values())

    def save(self, output: Output) -> None:
        output.save_record("history.json", vars(self) | {"entries": list(map(vars, self.entries))})


def read_history(output: Output) -> History | None:
    """Of the latest run that scored any rows, which may be going on."""
    if not (record := output.read_record("history.json")):
        return None
    entries = [Entry(**entry) for entry in record["entries"]]
    return History(record["started"], entries, record["findings"], Counter(record.get("step_seconds")))


class Reporter:
    def __init__(self, output: Output, lock: Lock, on_progress: Callable[[Progress], None] | None) -> None:
        self._output, self._lock = output, lock
        self.tell = on_progress or (lambda progress: None)
        self._events, self._shown = (deque[tuple[float, str]](maxlen=MAX_LOG_LINES) for _ in range(2))
        self._has_new_lines = False
        self._due = self._history_due = 0.0
        self._history, self._started = History(), time.monotonic()
        self.is_deadly = was_deadly(output)
        self.findings, self.tokens = Findings(), Counter[str]()
        self.batch_error: str | None = None
        self.seconds, self.step_seconds = Counter[str](), self._history.step_seconds

    def note_published(self, staged: Staged) -> None:
        part, finished = staged.part, time.monotonic() - self._started
        self._history.add(Entry(staged.worker, finished, part.rows_read, part.rows_rejected, staged.seconds))
        self.findings += staged.findings
        self.batch_error = self.batch_error or staged.batch_error
        self.seconds.update(staged.seconds)
        self.step_seconds.update(staged.step_seconds)
        self.tokens.update(staged.tokens)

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
            status.save(self._output, is_deadly=self.is_deadly)
            if self._has_new_lines:
                self._has_new_lines = False
                lines = heapq.merge(list(self._events), list(self._shown), key=lambda line: line[0])
                log = "".join(f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ} {text}\n" for at, text in lines)
                self._output.write(self._output.job / "log", log.encode())


def _as_text(line: str) -> str:
    """With control characters written as escapes, so that none acts on a terminal."""
    line = line.expandtabs()
    return line if line.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
