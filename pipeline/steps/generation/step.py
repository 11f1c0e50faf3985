"""Generation on our own engine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from .... import runtime
from ....runtime import PreparedModel, Target
from ....runtime.execute.decoding import Batcher, Decoder
from ...rows import Rows
from ..step import PreparedStep, StepOptions, Types
from ..tolerance import Precisions
from .chat import MARK, Chat
from .checkpoint import CheckpointKeys, CheckpointStep
from .options import GenerateOptions
from .request import Request
from .runner import DecodingRunner, Inputs, logits_after
from .writing import Writer

MOST_AT_ONCE, USUAL_PROMPT = 96, 256


class GenerationOptions(CheckpointKeys, StepOptions):
    """A language model of Llama's kind, on our own engine."""

    key = "generate"

    generate: GenerateOptions
    """What it is asked about each row."""

    def load(self, folder: str) -> "Generation":
        return Generation(self)


class Generation(CheckpointStep):
    def __init__(self, given: GenerationOptions) -> None:
        from ....runtime.importers.checkpoints.decoder import check_decoder

        super().__init__(given, check_decoder)
        generate = self.options.generate
        self._request, self._chat = Request(generate, given.outputs), Chat(self.path, self.config)
        self.wanted, self.writes = dict.fromkeys(self._request.prompt.columns), self._request.writes
        self.least_rows = self.rows_at_once(
            USUAL_PROMPT + (0 if generate.choices else generate.max_tokens), MOST_AT_ONCE
        )

    def bind(self, schema: pa.Schema | None) -> Self:
        if schema is not None:
            self._request.prompt.check(schema)
        return self

    def reads(self, schema: pa.Schema) -> Types:
        return self._request.reads(schema)

    def fingerprint(self) -> dict[str, str]:
        return super().fingerprint() | {"tokenizer": self._chat.digest} | self._request.fingerprint()

    def explain(self) -> list[str]:
        wrapping = "in its chat template" if self._chat.has_template else "as it is, since it has no chat template"
        first = f"a decoder of {self.config['model_type']}, on our own engine; it gets the prompt {wrapping}"
        return [first, *super().explain(), *self._request.explain()]

    def prepare(self, target: Target, *, thorough: bool) -> "PreparedGeneration":
        def make(tensors: Any, precisions: list[str]) -> tuple[PreparedModel, Decoder]:
            from ....runtime.importers.checkpoints.decoder import import_decoder

            graph, decoder = import_decoder(self.config, tensors)
            return runtime.prepare(graph, target, delegate=False, precisions=precisions), decoder

        return PreparedGeneration(self._request, self._chat, *self.compiled(make, target, thorough=thorough))


@dataclass
class PreparedGeneration(PreparedStep):
    request: Request
    chat: Chat
    model: PreparedModel
    decoder: Decoder

    def reads(self, schema: pa.Schema) -> Types:
        return self.request.reads(schema)

    def open(self, threads: int) -> "Generator":
        return Generator(self, threads)


class Generator(DecodingRunner):
    def __init__(self, step: PreparedGeneration, threads: int) -> None:
        super().__init__(step.model, threads)
        self._step, self._batchers = step, dict[bool, Batcher]()
        self._writer = Writer(step.request, step.chat, len(step.decoder.words), step.decoder.context)

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        """Rows with one prompt are answered once."""
        request, prompts = self._step.request, list(self._prompts(rows))
        distinct = Inputs(dict.fromkeys(each for each in prompts if isinstance(each, tuple)))
        batcher = self._batcher(self.precisions_for(distinct, briefs))
        with self.timed():
            answers = batcher.run([self._writer.row(list(each), request.seed_for(each)) for each in distinct])
        self._tokens.update(
            prompt=sum(map(len, distinct)), generated=sum(getattr(each, "tokens", 0) for each in answers)
        )
        by_prompt = dict(zip(distinct, answers, strict=True))
        return request.rows([by_prompt[each] if isinstance(each, tuple) else each for each in prompts])

    def inputs(self, rows: Rows) -> Inputs:
        return Inputs(each for each in self._prompts(rows) if isinstance(each, tuple))

    def first_logits(self, inputs: Inputs, precisions: Precisions) -> np.ndarray:
        return np.stack(self._batcher(precisions).run(list(map(logits_after, inputs))))

    def _batcher(self, precisions: Precisions) -> Batcher:
        """One for float32 and one for the latest narrower mix, so that each keeps its prefix."""
        engine = self._engines.at(precisions)
        is_narrow = engine is not self._engines.at({})
        if is_narrow not in self._batchers or self._batchers[is_narrow].engine is not engine:
            self._batchers[is_narrow] = Batcher(self._step.decoder, engine)
        return self._batchers[is_narrow]

    def _prompts(self, rows: Rows) -> Iterator[Any]:
        """Each row's tokens, or else a ValueError."""
        chat, words, context = self._step.chat, len(self._step.decoder.words), self._step.decoder.context
        for messages in self._step.request.prompt.fill(rows.columns, chat.controls, MARK):
            if isinstance(messages, ValueError):
                yield messages
            elif not (tokens := chat.tokens(messages)) or max(tokens) >= words:
                yield ValueError("the prompt is empty, or has a token that the model lacks")
            elif len(tokens) + self._writer.least_room > context:
                yield ValueError(f"the prompt has {len(tokens):,} tokens, and the model's context has {context:,}")
            else:
                yield tuple(tokens)
