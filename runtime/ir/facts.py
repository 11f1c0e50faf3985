"""What a model's files state beside its graph: what it reads, what it is for, and who else can run it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

FOLDERS = ("config.json", "MLmodel")
"""The files that stand for a whole folder."""


@dataclass
class Feature:
    missing: Any = None
    """What the graph takes for a missing value, if anything."""
    categories: list[Any] = field(default_factory=list)
    """The values that its encoders know."""
    strict: bool = False
    """Whether any other value makes the model fail."""


@dataclass
class Field(Feature):
    """A column that a model of tables was trained on."""

    name: str | None = None
    kind: Literal["number", "text"] | None = None
    """None if only the model's own code can tell."""
    may_be_empty: bool = False
    """Whether an empty text is a value to it. If not, an empty cell of a CSV file is a missing one."""
    dtype: str | None = None
    """If the model insists on one type of number."""
    input: str = ""
    """The one of the graph's that holds it, in the order of the fields. Empty if the model ignores it."""
    needs_float64: bool = False
    """Whether the library would scale float32 in float32, which moves values across the thresholds of trees."""


class Program(Protocol):
    """A model that its own library runs. It pickles."""

    def open(self, threads: int) -> Callable[..., Sequence[Any]]: ...


@dataclass(frozen=True)
class Original:
    """The model as its library runs it, where the graph is only a translation."""

    library: str
    program: Program
    inputs: list[str]
    outputs: list[str]
    """Tensors of the graph, as the program takes and gives them."""
    rounding: float | None = None
    """How far apart the two may be, relative to their size, if that is not as usual."""
    optional: dict[str, Program] = field(default_factory=dict)
    """Tensors that are slow to make, each with a program of its own."""


Task = Literal["embedding", "classes", "score", "pairs", "entities", "objects", "table"]
"""`pairs` is a score for two texts."""


@dataclass
class Facts:
    """A plain graph states none."""

    task: Task | None = None
    medium: Literal["text", "image"] | None = None
    squash: Literal["softmax", "sigmoid"] | None = None
    """What makes scores of the logits."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """By tensor, the names along its last axis."""
    fields: list[Field] = field(default_factory=list)
    original: Original | None = None
    for_float32: Callable[[], Any] | None = None
    """Gives the graph to use if a field that needs float64 is float32."""
    modules: list[str] | None = None
    """If the model's own code runs in place of our kernels: the modules that it comes from."""
    unexplained: str = "only a model of trees has exact SHAP values"
    """Why there is no tensor `contributions`, if there is none."""
    notes: list[str] = field(default_factory=list)
