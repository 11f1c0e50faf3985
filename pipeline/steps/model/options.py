"""The keys of a model. Each kind of feed brings its own."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, WrapValidator, create_model

from ...keys import FilePath, IsPath, Names, OneOrMore, Options, Unquoted
from ..feeds import feed_kinds


class TopK(Options):
    """The best classes, each with its label and score."""

    top_k: PositiveInt
    """How many to keep."""

    def __str__(self) -> str:
        return f"top_k {self.top_k}"


class Detections(Options):
    """What a detector finds, from its logits and its `pred_boxes`."""

    objects: Annotated[float, Field(ge=0, lt=1)]
    """The score that an object must pass."""

    def __str__(self) -> str:
        return f"objects over {self.objects:g}"


class Largest(Options):
    """The values that are furthest from 0, each with its label."""

    reasons: PositiveInt
    """How many to keep."""

    def __str__(self) -> str:
        return f"the {self.reasons} largest"


Operation = (
    Literal[
        "mean_pool",
        "cls_pool",
        "max_pool",
        "last_pool",
        "embed",
        "normalize",
        "softmax",
        "sigmoid",
        "argmax",
        "max",
        "entities",
    ]
    | TopK
    | Detections
    | Largest
)


class OutputColumnOptions(Options):
    """One column of results. A bare name is short for `{tensor: name}`."""

    tensor: str
    """Any tensor of the graph, intermediate ones too."""
    apply: Annotated[list[Operation], OneOrMore] = Field(default_factory=list)
    """Operations on the tensor, in order."""
    labels: Annotated[str | list[str] | None, IsPath] = None
    """The names of the classes: a list, a text file with one a line, or a Hugging Face `config.json`."""


Column = Annotated[OutputColumnOptions, BeforeValidator(lambda one: {"tensor": one} if isinstance(one, str) else one)]
Constant = Annotated[
    bool | int | float | str | list[Any],
    WrapValidator(lambda value, validate: value if isinstance(value, Unquoted) else validate(value)),
]


class _File(Options):
    path: FilePath
    """A model's file or folder; local, `s3://` or `gs://`. Or `hf://OWNER/NAME[@REVISION][/FILE]`."""


_KINDS: dict[str, Any] = {kind.key: kind.option for kind in feed_kinds()}
_Feeds: Any = create_model("_Feeds", __base__=Options, **_KINDS)


class ModelKeys(_Feeds, _File):
    constants: dict[str, Constant] = Field(default_factory=dict)
    """Model input to a value that is the same for every row. A single number fills a whole tensor."""
    outputs: Annotated[dict[str, Column], Field(min_length=1)] | None = None
    """Output column to its tensor. Default: what the model was trained to give, else every output."""
    explain: PositiveInt | Literal["all"] | None = None
    """For a model of trees, exact SHAP values: each row's so many chief `reasons`, or `all` its `contributions`."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The relative error to accept in each row, for speed. Default: none, the model's own precision."""
    plugins: Names = Field(default_factory=list)
    """Python modules that register operators or kernels, imported before the model is loaded."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the model runs. `cuda` gives each worker a GPU, and the job fails if there is none."""
