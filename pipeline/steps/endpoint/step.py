"""The step, and the keys of an endpoint."""

import re
from collections.abc import Mapping
from copy import copy
from typing import Annotated, Any, Self

import pyarrow as pa
from pydantic import Field, PositiveFloat, PositiveInt

from ...errors import SpecError
from ...keys import Options
from ..generation.options import GenerateOptions
from ..generation.request import Request
from ..step import BoundStep, PreparedStep, Runner, StepOptions, Types
from ..steward import Steward
from .dialogues import Chatting, Dialogue, Embedding
from .receipts import Receipts

URL = re.compile(r"https?://[^/@?#\s]+(/[^?#\s]*)?")


class EmbeddedText(Options):
    """The text that an endpoint embeds."""

    column: str | None = None
    """Default: `text`, or else the only column of strings."""
    prefix: str = ""
    """What each text starts with."""


class EndpointOptions(StepOptions):
    """A model that an OpenAI-compatible server runs."""

    key = "endpoint"

    endpoint: str
    """The base of its URLs, such as `http://localhost:8000/v1`."""
    name: str
    """What the server calls the model."""
    api_key_env: str | None = None
    """The environment variable that holds the key."""
    generate: GenerateOptions | None = None
    """What it is asked about each row."""
    text: EmbeddedText | None = None
    """The text to embed, in place of `generate`."""
    outputs: Annotated[dict[str, str], Field(min_length=1)] | None = None
    """Output column to one of the usual ones, such as `response`. Default: all of those."""
    concurrency: PositiveInt = 64
    """The most requests that the whole job has going at once. It sends fewer if the server is overloaded."""
    timeout_seconds: PositiveFloat = 600
    """How long one request may take before it is sent again."""
    retry_seconds: PositiveFloat = 600
    """How long a request is retried before the job stops."""

    def load(self, folder: str) -> "Endpoint":
        from .client import read_key

        if not URL.fullmatch(self.endpoint):
            raise SpecError("model.endpoint must be a URL such as http://localhost:8000/v1, with no password or query.")
        read_key(self.api_key_env)
        if self.generate and not self.text:
            return Endpoint(self, Chatting(Request(self.generate, self.outputs)))
        if self.text and not self.generate:
            return Endpoint(self, Embedding(self.text.column, self.text.prefix, self.outputs))
        raise SpecError("An endpoint needs either `generate: {prompt: ...}`, or `text: {}` for embeddings.")


class Endpoint(BoundStep, PreparedStep):
    waits = True

    def __init__(self, options: EndpointOptions, dialogue: Dialogue) -> None:
        self.options, self.dialogue, self.name = options, dialogue, options.name
        self.wanted, self.writes = dialogue.wanted, dialogue.writes
        self.least_rows = max(options.concurrency * dialogue.at_once, 2)

    def bind(self, schema: pa.Schema | None) -> "Endpoint":
        return self if schema is None else Endpoint(self.options, self.dialogue.bind(schema))

    def reads(self, schema: pa.Schema) -> Types:
        return self.dialogue.reads(schema)

    def stewards(self, decided: Mapping[str, Any], *, thorough: bool) -> Mapping[str, Steward]:
        return {"receipts": Receipts(self.options.concurrency)}

    def fingerprint(self) -> dict[str, str]:
        """The same model may move to another server."""
        return {"model": f"{self.name} at an endpoint"} | self.dialogue.fingerprint()

    def explain(self) -> list[str]:
        first = f"{self.name} at {self.options.endpoint}, with up to {self.options.concurrency} requests at once"
        return [first, *self.dialogue.explain()]

    def prepare(self, target: Any, *, thorough: bool) -> Self:
        return copy(self)

    def open(self, threads: int) -> Runner:
        from .asking import Asker

        options = self.options
        reach = options.endpoint, options.api_key_env, options.timeout_seconds, options.retry_seconds
        return Asker(self, options.name, self.dialogue, reach)
