"""The keys of `model.text`."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveInt

from ....keys import IsPath, Options


class ChunkOptions(Options):
    """A row for each piece of a text. A piece fits the model, and ends with a sentence if it can."""

    overlap: NonNegativeInt = 0
    """The most tokens that a piece repeats of the one before it."""


class TextOptions(Options):
    """How a column of text becomes tokens."""

    column: str | None = None
    """The column that holds the text. Default: `text`, or else the only one of strings."""
    pair: str | None = None
    """A second column, for models that read two texts at once."""
    tokenizer: Annotated[str | None, IsPath] = None
    """A Hugging Face `tokenizer.json`. Default: the one beside the model."""
    max_length: PositiveInt | None = None
    """The most tokens that a row keeps. Default: what the model's config files or its graph give."""
    prefix: str | None = None
    """What each text starts with, such as `"query: "`. Default: the model's default prompt; `""` is none."""
    chunk: ChunkOptions | None = None
    """Score a long text in pieces. Default: it is cut at `max_length`."""
    truncation_side: Literal["left", "right"] | None = None
    """Where a long text loses tokens. Default: what the tokenizer's files say, else `right`."""
    padding_side: Literal["left", "right"] | None = None
    """Where a text is filled up, for a model that needs a fixed length. Default: as for `truncation_side`."""
    modules: bool = True
    """Whether to obey the pooling, layers and `truncate_dim` that a sentence-transformers model's files state."""
    truncate_dim: PositiveInt | None = None
    """How many of an embedding's first values to keep. Default: what the model's files say, else all."""
