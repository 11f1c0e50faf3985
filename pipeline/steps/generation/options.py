"""The keys of `generate`."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from ...keys import FilePath, Names, Options


class GenerateOptions(Options):
    """What a language model is asked about each row."""

    prompt: Annotated[str, Field(min_length=1)]
    """The user's message, with `{column}` for a row's value. `{{` and `}}` are braces."""
    system: str | None = None
    """The system's message, likewise."""
    max_tokens: PositiveInt = 256
    """The most tokens to generate for a row."""
    stop: Names = Field(default_factory=list)
    """Texts that end the response, and are left out of it."""
    temperature: Annotated[float, Field(ge=0)] = 0
    """0 always takes the likeliest token."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1
    """Sample only from the likeliest tokens that together have this probability."""
    seed: Annotated[int, Field(ge=0)] = 0
    """A sampled row depends only on this and on the row."""
    choices: Annotated[Names, Field(min_length=2)] | None = None
    """The answers that it may give. It then writes `label` and `probabilities`."""
    schema_: dict[str, Any] | FilePath | None = Field(None, alias="schema")
    """A JSON Schema of an object, or its file. `response` is then a struct."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.choices and (self.schema_ or self.stop or self.temperature):
            raise ValueError("With choices there can be no schema, stop or temperature")
        if self.schema_ and self.stop:
            raise ValueError("With a schema there can be no stop")
        if "" in (*(self.choices or ()), *self.stop) or len(set(self.choices or ())) < len(self.choices or ()):
            raise ValueError("No choice or stop may be empty, and no choice given twice")
        return self
