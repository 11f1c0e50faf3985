"""The keys of a model."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WrapValidator

from ...keys import Names, OneOrMore, Options
from ..feeds.image.options import ImageOptions
from ..feeds.text.options import Operation, TextOptions


class OutputColumnOptions(Options):
    """One column of results. A bare name is short for `{tensor: name}`."""

    tensor: str
    """Any tensor of the graph, intermediate ones too."""
    apply: Annotated[list[Operation], OneOrMore] = Field(default_factory=list)
    """Operations on the tensor, in order."""
    labels: str | list[str] | None = None
    """The names of the classes: a list, a text file with one a line, or a Hugging Face `config.json`."""


OutputColumn = Annotated[
    OutputColumnOptions, BeforeValidator(lambda value: {"tensor": value} if isinstance(value, str) else value)
]


class Unquoted(str):
    """A constant as a job file spells it. Only the model's input tells whether `007` is a number or a name."""


Constant = Annotated[
    bool | int | float | str | list[Any],
    WrapValidator(lambda value, validate: value if isinstance(value, Unquoted) else validate(value)),
]


class ModelOptions(Options):
    """A model, what it reads and what it writes."""

    path: str
    """An ONNX or TFLite file; local, `s3://`, `gs://` or `hf://OWNER/REPOSITORY/FILE`."""
    inputs: dict[str, Names] = Field(default_factory=dict)
    """Model input to its column, or its columns in order; `f*` is a pattern. Default: the column of the same name."""
    constants: dict[str, Constant] = Field(default_factory=dict)
    """Model input to a value that is the same for every row. A single number fills a whole tensor."""
    text: TextOptions | None = None
    """Feed the model tokenized text."""
    image: ImageOptions | None = None
    """Feed the model decoded images."""
    outputs: Annotated[dict[str, OutputColumn], Field(min_length=1)] | None = None
    """Output column to its tensor. Default: a sentence-transformers model's `embedding`, else every output."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The relative error to accept in each row, for speed. Default: none, the model's own precision."""
    plugins: Names = Field(default_factory=list)
    """Python modules that register operators or kernels, imported before the model is loaded."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the model runs. `cuda` gives each worker a GPU, and never falls back to the CPU."""
