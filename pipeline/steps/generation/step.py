"""Generation on our own engine."""

import posixpath
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import pyarrow as pa
from pydantic import Field

from .... import runtime
from ....runtime import ModelError, PreparedModel, Target
from ....runtime.execute.decoding import Batcher, Decoder
from ...errors import SpecError
from ...keys import FilePath
from ...rows import Rows
from ...storage import digest_files, fetch, fetch_if_present, read_config
from ...storage.cache import once
from ..model.cached import are_older
from ..model.locating import Commits, Located
from ..step import BoundStep, PreparedStep, Runner, StepOptions, Types
from ..steward import Steward
from .chat import MARK, Chat
from .options import GenerateOptions
from .request import Answer, Request
from .writing import Writer

MOST_AT_ONCE, LEAST_AT_ONCE = 64, 4
CALL_WORK = 1e13
"""In multiplications: what one core does in a minute or two."""
USUAL_PROMPT = 256


class GenerationOptions(Located, StepOptions):
    """A language model of Llama's kind, on our own engine."""

    key = "generate"

    path: FilePath
    """A checkpoint's folder, or `hf://OWNER/NAME[@REVISION]`."""
    generate: GenerateOptions
    """What it is asked about each row."""
    outputs: Annotated[dict[str, str], Field(min_length=1)] | None = None
    """Output column to one of the usual ones, such as `response`. Default: all of those."""

    def load(self, folder: str) -> "Generation":
        return Generation(*self.located(), self.path)


class Generation(BoundStep):
    def __init__(self, options: GenerationOptions, commits: Mapping[str, str], name: str) -> None:
        from ....runtime.importers.checkpoints.decoder import check_decoder
        from ....runtime.importers.checkpoints.weights import weight_files
        from ....runtime.importers.define import ModelFiles

        self.name, self._commits, path = name if "://" in name else Path(name).name, commits, options.path
        if posixpath.basename(path) != "config.json":
            raise SpecError(f"generate needs a checkpoint's folder or hf://OWNER/NAME, and {name} is neither.")
        self._request, self._loaded_at = Request(options.generate, options.outputs), time.time()
        self._config = read_config(source := fetch(path))
        files = ModelFiles(source, name, lambda file: fetch_if_present(posixpath.join(posixpath.dirname(path), file)))
        with _loading(name):
            check_decoder(self._config)
            self._weights = weight_files(files)
        self._files, self._chat = files.paths, Chat(path, self._config)
        self._digest = digest_files(self._files)
        self.wanted, self.writes = dict.fromkeys(self._request.prompt.columns), self._request.writes
        tokens = USUAL_PROMPT + (0 if options.generate.choices else options.generate.max_tokens)
        fitting = CALL_WORK / (tokens * sum(file.stat().st_size for file in self._files) / 2)
        self.least_rows = int(min(max(fitting, LEAST_AT_ONCE), MOST_AT_ONCE))

    def bind(self, schema: pa.Schema | None) -> Self:
        if schema is not None:
            self._request.prompt.check(schema)
        return self

    def reads(self, schema: pa.Schema) -> Types:
        return self._request.reads(schema)

    def stewards(self, decided: Mapping[str, Any], *, thorough: bool) -> Mapping[str, Steward]:
        return {"commits": Commits(self._commits)}

    def fingerprint(self) -> dict[str, str]:
        return {"model": self._digest, "tokenizer": self._chat.digest} | self._request.fingerprint()

    def explain(self) -> list[str]:
        wrapping = "in its chat template" if self._chat.has_template else "as it is, since it has no chat template"
        lines = [f"a decoder of {self._config['model_type']}, on our own engine; it gets the prompt {wrapping}"]
        return (
            lines
            + [f"{branch} is commit {commit}" for branch, commit in self._commits.items()]
            + self._request.explain()
        )

    def prepare(self, target: Target, *, thorough: bool) -> "PreparedGeneration":
        from ....runtime.importers.checkpoints.decoder import import_decoder

        def make() -> tuple[Decoder, PreparedModel]:
            with _loading(self.name):
                graph, decoder = import_decoder(self._config, self._weights)
                made = decoder, runtime.prepare(graph, target, delegate=False)
            if not are_older(self._files, self._loaded_at) and digest_files(self._files) != self._digest:
                raise SpecError(f"{self.name} changed while it was being loaded. Submit the job again.")
            return made

        return PreparedGeneration(self._request, self._chat, *once(f"{self._digest} decoder {target.identity}", make))


@dataclass
class PreparedGeneration(PreparedStep):
    request: Request
    chat: Chat
    decoder: Decoder
    model: PreparedModel

    def reads(self, schema: pa.Schema) -> Types:
        return self.request.reads(schema)

    def open(self, threads: int) -> "Generator":
        return Generator(self, threads)


class Generator(Runner):
    def __init__(self, step: PreparedGeneration, threads: int) -> None:
        self._step, self._batcher = step, Batcher(step.decoder, step.model, threads)
        self._writer = Writer(step.request, step.chat, len(step.decoder.words), step.decoder.context)
        self.tokens = self._tokens = Counter[str]()

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        """Rows with one prompt are answered once."""
        request, answers, seeds, keys = self._step.request, dict[Any, Answer](), {}, []
        for row, messages in enumerate(request.prompt.fill(rows.columns, self._step.chat.controls, MARK)):
            try:
                if isinstance(messages, ValueError):
                    raise messages
                keys.append(prompt := self._prompt(messages))
                seeds[prompt] = request.seed_for(prompt)
            except ValueError as error:
                keys.append(row)
                answers[row] = error
        started = time.perf_counter()
        asked = [self._writer.row(list(prompt), seed) for prompt, seed in seeds.items()]
        answers |= zip(seeds, self._batcher.run(asked) if asked else (), strict=True)
        self.model_seconds += time.perf_counter() - started
        generated = sum(getattr(answers[prompt], "tokens", 0) for prompt in seeds)
        self._tokens.update(prompt=sum(map(len, seeds)), generated=generated)
        return request.rows([answers[key] for key in keys])

    def _prompt(self, messages: Any) -> tuple[int, ...]:
        tokens, decoder = self._step.chat.tokens(messages), self._step.decoder
        if not tokens or max(tokens) >= len(decoder.words):
            raise ValueError("the prompt is empty, or has a token that the model lacks")
        if len(tokens) + self._writer.least_room > decoder.context:
            raise ValueError(
                f"the prompt has {len(tokens):,} tokens, which leave no room in the model's context of {decoder.context:,}"
            )
        return tuple(tokens)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise SpecError(f"Cannot load {name}: {str(error).rstrip('.')}.") from error
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise SpecError(f"Cannot load {name}: it is damaged, or does not fit its weights ({reason}).") from error
