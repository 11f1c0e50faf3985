"""The keys of a model."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WrapValidator

from ...keys import OneOrMore, Options
from ..feeds.text.options import Operation


class OutputColumnOptions(Options):
    """One column of results. A bare name is short for `{tensor: name}`."""

    tensor: str
    """Any tensor of the graph, intermediate ones too."""
    apply: Annotated[list[Operation], OneOrMore] = Field(default_factory=list)
    """Operations on the tensor, in order."""
    labels: str | list[str] | None = None
    """The names of the classes: a list, a text file with one a line, or a Hugging Face `config.json`."""


class Unquoted(str):
    """A constant as a job file spells it. Only the model's input tells whether `007` is a number or a name."""


Constant = Annotated[
    bool | int | float | str | list[Any],
    WrapValidator(lambda value, validate: value if isinstance(value, Unquoted) else validate(value)),
]


ColumnOptions = Annotated[
    OutputColumnOptions, BeforeValidator(lambda value: {"tensor": value} if isinstance(value, str) else value)
]
