"""Parts: what is committed of one shard, how it is named, what a worker says of it, and its rejected rows."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from ..rows import Findings
from ..sources import Position, Span
from ..steps import Briefs
from ..storage import Location, list_folder
from .folders import FORMAT_VERSION, READABLE_VERSIONS, Output

PART_NAME = re.compile(r"part-\d{9}-\d{13}(-[0-9a-f]{8}|)\.parquet")
SHOWN_REASONS = 5
COUNTED_REASONS = 1000  # reasons may quote their rows, so there can be as many as there are rows


@dataclass(frozen=True, slots=True)
class Part:
    """A part's footer: which job scored which rows."""

    job: str
    fingerprint: str
    span: Span
    rows_read: int
    """Of the input, the rejected ones included."""
    rows_written: int
    rows_rejected: int
    version: int = FORMAT_VERSION
    edition: str = ""
    """Ends its name, where that must differ from the names of all deleted parts. It is not in the footer."""

    @property
    def name(self) -> str:
        """Named for its first row, so name order is input order however the input was cut, and whenever."""
        return f"part-{self.span.start.file:09}-{self.span.start.row:013}{self.edition}.parquet"

    @property
    def footer(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self.__slots__ if name != "edition"})

    @classmethod
    def from_footer(cls, footer: bytes | str, name: str) -> Self:
        record = json.loads(footer)
        if record["version"] not in READABLE_VERSIONS:
            return cls("", "", Span(Position(0), Position(0)), 0, 0, 0, record["version"])
        span, match = Span(*(Position(*place) for place in record["span"])), PART_NAME.fullmatch(name)
        record.setdefault("rows_read", record["rows_written"] + record["rows_rejected"])  # format 1 had no explode
        return cls(**record | {"span": span}, edition=match[1] if match else "")


@dataclass(frozen=True)
class Staged:
    """A worker's answer to a task. Its part may cover only the start of the task's span."""

    part: Part
    file: Any = None
    """What its writer gave. None if no row was written: only the driver is sure to know the schema of an empty part."""
    schema: pa.Schema | None = None
    rejected_file: Location | None = None
    first_error: str | None = None
    batch_error: str | None = None
    """Why a batch failed, though all its rows were then scored in smaller ones."""
    killed_worker: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    """By stage: read, prepare, model and write."""
    step_seconds: dict[str, float] = field(default_factory=dict)
    tokens: dict[str, int] = field(default_factory=dict)
    least_seconds: float = 0.0
    """A shard with less work than this would be mostly the fixed cost of calling the steps."""
    findings: Findings = field(default_factory=Findings)
    worker: str = ""
    briefs: Briefs = field(default_factory=dict)
    """Its task's, with what the steps wrote in them."""
    tracebacks: dict[str, str] = field(default_factory=dict)
    """What to show of the errors that users' code raised, by their type and place."""


def rejected_names(output: Output) -> set[str]:
    """Those of the parts that they belong to."""
    names = (info.base_name.replace(".pq", ".parquet") for info in list_folder(output.rejected))
    return set(filter(PART_NAME.fullmatch, names))


def commonest_reasons(output: Output) -> dict[str, int]:
    counts = Counter[str]()
    for name in sorted(rejected_names(output)):
        for batch in batches_of(output.rejected_file(name), ["_error"]):
            counts.update(batch.column(0).to_pylist())
            counts = Counter(dict(counts.most_common(COUNTED_REASONS)))
    return dict(counts.most_common(SHOWN_REASONS))


def batches_of(file: Location, columns: list[str], rows: int = 1 << 16) -> Iterator[pa.RecordBatch]:
    with file.fs.open_input_file(file.path) as source:
        yield from pq.ParquetFile(source).iter_batches(rows, columns=columns)
