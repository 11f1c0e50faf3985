"""What one row asks of a decoder, step by step: a response, or the probability of each choice."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ....runtime.execute.decoding import Ask, Row
from ...errors import SpecError
from .chat import Chat
from .request import Answer, Choice, Request, Response
from .schemas import closed

NOT_FINITE = "the model's logits are not finite"


class Writer:
    def __init__(self, request: Request, chat: Chat, vocabulary: int, context: int) -> None:
        self._request, self._options, self._chat = request, request.options, chat
        self._vocabulary, self._context = vocabulary, context
        self._choices = choices = request.options.choices or []
        self._spellings = list(map(chat.encode, choices))
        self._must_end = [any(other != own and other.startswith(own) for other in choices) for own in choices]
        if len(set(map(tuple, self._spellings)) - {()}) < len(choices):
            raise SpecError("To this model's tokenizer, two of generate.choices are the same, or one is empty.")
        self.least_room = max(map(len, self._spellings), default=1)
        """In the context, after a prompt."""
        self._constrained = self._matchers() if request.schema is not None else None

    def row(self, prompt: list[int], seed: int) -> Row[Answer]:
        return self._choose(prompt) if self._choices else self._respond(prompt, np.random.default_rng(seed))

    def _respond(self, prompt: list[int], random: np.random.Generator) -> Row[Answer]:
        tokens, chat, matcher = list(prompt), self._chat, self._constrained and self._constrained()
        stop_at = min(len(prompt) + self._options.max_tokens, self._context)
        while len(tokens) < stop_at:
            (logits,) = yield Ask(tokens)
            if not np.isfinite(logits.max()):
                return ValueError(NOT_FINITE)
            token = self._pick(self._allowed(self._penalized(logits, tokens), matcher), random)
            if token in chat.ends:
                return Response(chat.decode(tokens[len(prompt) :]), "stop", len(tokens) - len(prompt))
            tokens.append(token)
            if matcher and not matcher.consume_token(token):
                return ValueError("the schema is too hard to follow for this row")
            text = (
                chat.decode(tokens[len(prompt) :]) if self._options.stop or (matcher and matcher.is_stopped()) else ""
            )
            stops = [at for each in self._options.stop if (at := text.find(each)) >= 0]
            if stops or (matcher and matcher.is_stopped()):
                return Response(text[: min(stops, default=None)], "stop", len(tokens) - len(prompt))
        return Response(chat.decode(tokens[len(prompt) :]), "length", len(tokens) - len(prompt))

    def _penalized(self, logits: np.ndarray, tokens: list[int]) -> np.ndarray:
        if (penalty := self._chat.penalty) != 1:
            seen = logits[tokens]
            logits[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        return logits

    def _allowed(self, logits: np.ndarray, matcher: Any) -> np.ndarray:
        if not matcher:
            return logits
        bits = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), count=len(logits), bitorder="little")
        return np.where(bits, logits, -np.inf)

    def _pick(self, logits: np.ndarray, random: np.random.Generator) -> int:
        if not self._options.temperature:
            return int(logits.argmax())
        weights = np.exp((logits - logits.max()) / np.float64(self._options.temperature))
        if (top_p := self._options.top_p) < 1:
            descending = np.sort(weights)[::-1]
            totals = descending.cumsum()
            weights *= weights >= descending[totals.searchsorted(top_p * totals[-1])]
        totals = weights.cumsum()
        return int(totals.searchsorted(random.random() * totals[-1], "right"))

    def _choose(self, prompt: list[int]) -> Row[Answer]:
        scores, (first,) = [], logarithms((yield Ask(prompt)))
        for spelling, must_end in zip(self._spellings, self._must_end, strict=True):
            scores.append(first[spelling[0]])
            if fed := spelling if must_end else spelling[:-1]:
                later = logarithms((yield Ask(prompt + fed, len(fed))))
                scores[-1] += later[np.arange(len(spelling) - 1), spelling[1:]].sum()
                scores[-1] += np.logaddexp.reduce(later[-1, self._chat.ends]) if must_end else 0
        if not np.isfinite(np.max(scores)):
            return ValueError(NOT_FINITE)
        return Choice(self._choices[np.argmax(scores)], np.exp(logarithms(np.array(scores, np.float64))).tolist())

    def _matchers(self) -> Callable[[], Any]:
        """Each follows one response, in the plain spelling of JSON, where a model cannot lose itself in spaces."""
        from llguidance import LLMatcher, LLTokenizer

        spelling: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        try:
            tokenizer = LLTokenizer(self._chat.spec, self._vocabulary, self._chat.ends or None)
            grammar = LLMatcher.grammar_from_json_schema(json.dumps(closed(self._request.schema)), spelling)
        except ValueError as error:
            raise SpecError(f"generate.schema cannot be followed with this model: {error}") from error
        if (matcher := LLMatcher(tokenizer, grammar, log_level=0)).is_error():
            raise SpecError(f"generate.schema cannot be followed: {matcher.get_error().splitlines()[0]}")
        return matcher.deep_copy


def logarithms(logits: np.ndarray) -> np.ndarray:
    """Of the probabilities."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64))
