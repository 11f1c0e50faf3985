"""Who scored how much, and when: the record of a run that `batchinfer report` draws."""

import time
from dataclasses import dataclass, field, replace

from .folders import Output

MAX_ENTRIES = 2000


@dataclass(frozen=True)
class Entry:
    """A published shard. In a long run, several that one worker finished in a row."""

    worker: str
    """`host:pid`."""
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
    started: float = field(default_factory=time.time)
    """Seconds since 1970."""
    entries: list[Entry] = field(default_factory=list)
    """In order of finishing."""
    findings: list[str] = field(default_factory=list)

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
    return History(record["started"], [Entry(**entry) for entry in record["entries"]], record["findings"])
