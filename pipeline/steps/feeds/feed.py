"""What a feed is. A new kind is a module or a folder in this one, with a subclass of FeedSetup.

FeedSetup(options, model) -> claim(inputs) -> Feed -> bind(schema) -> Feed -> load(batch) -> Loaded
(on the driver)                               (sent to the workers)
"""

import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from ....runtime import Graph, Value
from ..step import Types
from .calls import Loaded, Tensors
from .notes import Notes
from .pooling import Pooler
from .sketch import Sketch

Keys = TypeVar("Keys")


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

    def trial(self) -> list[Tensors]:
        """A made-up row without and with padding, if calls may be padded."""
        return []


@dataclass
class Model:
    path: str
    graph: Graph
    folder: str
    """The job's."""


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
    named: Sequence[str] = ()
    """The inputs that the job gives it by name."""
    pooler: Pooler | None = None
    """For outputs that pool over what it pads."""

    def __init__(self, options: Keys, model: Model) -> None:
        self.options, self.model = options, model
        self.corrections: dict[str, str] = {}
        """Why this job's results differ from those that version 0.1 gave, by a short name."""

    def default_outputs(self) -> dict[str, Any]:
        """As under `model.outputs`, for a job that names none."""
        return {}

    def claim(self, free: Sequence[Value], batch_size: int | None) -> list[Feed]:
        """Feeds for those of the inputs that are its own. It may put nodes and new inputs in front of them."""
        raise NotImplementedError

    def begin_output(self, output: Output) -> None:
        """May add to the graph before `apply` does."""

    def fingerprint(self, feeds: Sequence[Feed]) -> dict[str, str]:
        """Everything that changes results, given its own feeds, bound if they can be."""
        raise NotImplementedError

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
    for module in pkgutil.iter_modules(sys.modules[str(__package__)].__path__):
        import_module(f"..{module.name}", __name__)
    return sorted(FeedSetup.__subclasses__(), key=lambda kind: (kind.rank, kind.key))
