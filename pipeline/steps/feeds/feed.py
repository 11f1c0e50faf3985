"""What a feed is. A new kind is a module or a folder in this one, with a subclass of FeedSetup.

FeedSetup(options, graph) -> claim(inputs) -> Feed -> bind(schema) -> Feed -> load(batch) -> Loaded
(on the driver)                               (sent to the workers)
"""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from ....runtime import Graph, Value
from ...rows import Rows
from ...rows.findings import Findings, Kind
from ..step import Types
from .pooling import Pooler
from .sketch import Sketch

Keys = TypeVar("Keys")
Selection = slice | np.ndarray
Tensors = dict[str, np.ndarray | pa.Array]

# Enough to hide the cost of a call, few enough to stay in cache. Not a power of two, which would put
# all of a row's stacked features in the same cache set.
MAX_CALL_ROWS = 4112


@dataclass
class Loaded:
    """A batch's values for some of the model's inputs."""

    take: Callable[[Selection], Tensors]
    capacity: float | np.ndarray = MAX_CALL_ROWS
    """How many rows fit in a call; or for each row, how many of its size do."""
    shapes: np.ndarray | None = None
    """Where shapes differ, each row's. Only equal ones can share a call."""
    lengths: np.ndarray | None = None
    """Likewise, unless the call is padded."""
    context: Callable[[int], Any] | None = None
    """What places a row's results in the row itself: the words of a text, or the frame of an image."""


@dataclass
class Notes:
    """Rejections and findings for some rows."""

    copies: np.ndarray | None = None
    """How many input rows each row stands for, if repeats have been merged."""
    decimal: Any = None
    """As in Rows. Numbers are still text in a list, and in a column that is taken as two types."""
    errors: dict[int, str] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)

    def reject(self, rows: np.ndarray, reason: str) -> None:
        for row in rows.tolist():
            self.errors.setdefault(row, reason)

    def count(self, column: str, kind: Kind, rows: np.ndarray | list[int]) -> None:
        if len(rows):
            self.findings.rows[column, kind] += len(rows) if self.copies is None else int(self.copies[rows].sum())

    def reject_nulls(self, column: str, rows: np.ndarray) -> None:
        self.count(column, "nulls", rows)
        self.reject(rows, f"{column!r} is null, and the model has no way to take a missing value there")

    def good_rows(self, count: int) -> np.ndarray:
        return np.delete(np.arange(count), list(self.errors))


@dataclass(kw_only=True)
class Feed:
    """Fills some of a graph's inputs from some columns. It pickles."""

    inputs: list[str]
    columns: list[str]
    """Until it is bound, these may be patterns."""
    description: list[str]
    wanted: pa.DataType | None = None
    """The type of its columns, for a source that has none."""
    varies: bool = False
    """Whether the shapes of its tensors differ from row to row."""
    is_batched: bool = True
    """False if one row is a whole tensor."""
    writes: Types = field(default_factory=dict)
    """If it cuts rows into pieces, the columns that say which is which."""
    at_once: ClassVar[int | None] = None
    """The most rows to load together, where that is costly. Such rows are also searched for repeats."""

    def bind(self, schema: pa.Schema) -> "Feed":
        """Finds and checks its columns. After a Python step a worker does this, as only the first batch tells."""
        return self

    def reads(self, schema: pa.Schema) -> Types:
        """Its columns, each with the type that text is best parsed to, if any."""
        return dict.fromkeys(self.columns)

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        """Rows that this rejects are never taken."""
        raise NotImplementedError

    def cut(self, batch: pa.RecordBatch) -> Rows:
        """For a feed that `writes`: the pieces of each row. Their last column is what it then loads."""
        raise NotImplementedError

    def trial(self) -> list[Tensors]:
        """A made-up row without and with padding, if calls may be padded."""
        return []


@dataclass
class Output:
    """A tensor on its way to a column."""

    tensor: str
    apply: Sequence[Any]
    value: Value
    has_rows: bool
    done: list[str] = field(default_factory=list)
    """What has been made of the first operations of `apply`."""
    mask: str = ""
    """If the padding has been cut from it, the input that says which tokens are whose."""


class FeedSetup(Generic[Keys]):
    """A kind of feed, as one model has it. It is made before the graph is cut down to the job's outputs."""

    key: ClassVar[str]
    """Under `model:`. A job that leaves it at None does not use the kind."""
    option: ClassVar[tuple[Any, Any]]
    """That key's type and pydantic Field."""
    rank: ClassVar[int] = 2
    """Higher ranks claim their inputs first, so a kind that takes what is left has a low one."""
    pooler: Pooler | None = None
    """For outputs that pool over what it pads."""

    def __init__(self, options: Keys, graph: Graph, path: str, folder: str) -> None:
        """The path is the model's, and the folder the job's."""
        self.options, self.graph, self.path, self.folder = options, graph, path, folder
        self.facts: dict[str, str] = {}
        """All that changes results. A key that starts with `corrected: ` says why version 0.1 gave others."""

    def named(self) -> Sequence[str]:
        """The inputs that the job gives it by name."""
        return ()

    def default_outputs(self) -> dict[str, Any]:
        """As under `model.outputs`, for a job that names none."""
        return {}

    def claim(self, free: Sequence[Value], batch_size: int | None) -> list[Feed]:
        """Feeds for those of the inputs that are its own. It may put nodes and new inputs in front of them."""
        raise NotImplementedError

    def begin_output(self, output: Output) -> None:
        """May add to the graph before `apply` does."""

    def fingerprint(self, feeds: Sequence[Feed]) -> dict[str, str]:
        """It is given all the model's feeds, bound if they can be."""
        return self.facts

    def fits(self, schema: pa.Schema) -> bool:
        """If not, the graph that the model has for columns of float32 is used."""
        return True

    def labels(self, schema: pa.Schema | None) -> dict[str, list[str]]:
        """By tensor, any names along its last axis that only the columns tell."""
        return {}

    def explain(self) -> list[str]:
        """Beyond what its feeds say."""
        return []

    @classmethod
    def advice(cls, name: str, row_shape: Sequence[int | None]) -> str | None:
        """For an input that nothing feeds, if it looks like one of this kind's."""
        return None

    @classmethod
    def draft(cls, sketch: Sketch) -> None:
        """Adds its lines to the job file of `batchinfer init`, if it suits the model and the data."""


@cache
def feed_kinds() -> list[type[FeedSetup]]:
    """By rank, lowest first."""
    for module in pkgutil.iter_modules(import_module(str(__package__)).__path__):
        import_module(f"..{module.name}", __name__)
    return sorted(FeedSetup.__subclasses__(), key=lambda kind: (kind.rank, kind.key))
