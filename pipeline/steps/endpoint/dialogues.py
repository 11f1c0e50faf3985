"""What is sent about some rows, and what is kept of the reply: for a chat, and for embeddings."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...rows import Rows
from ...rows.arrays import decoded, from_numpy, is_text
from ...rows.names import require, sole_column
from ...storage import digest
from ..generation.request import Answer, Choice, Request, Response, columns_chosen
from ..generation.schemas import closed
from ..step import Types

CONTROLS = re.compile(
    r"<[|\uff5c][^\s<>]{1,60}[|\uff5c]>|</?(?:s|bos|eos|\w+_of_turn)>|\[/?(?:INST|SYSTEM_PROMPT|TOOL_\w+)\]"
)
"""How control tokens look. A server would take them as such wherever they stand, so a row's get spaces of no width."""
MOST_ALTERNATIVES = 20
END = "\0"
"""Stands for the end of the turn."""
LABEL_START = re.compile(r'(?s).*?"label"\s*:\s*"?|\s*')


class Dialogue(Protocol):
    path: str
    at_once: int
    """Rows in one request."""
    wanted: Types
    writes: Types

    def bind(self, schema: pa.Schema) -> Self: ...

    def reads(self, schema: pa.Schema) -> Types: ...

    def fingerprint(self) -> dict[str, str]: ...

    def explain(self) -> list[str]: ...

    def questions(self, batch: pa.RecordBatch) -> Iterator[Any]:
        """For each row some JSON, or else a ValueError."""
        ...

    def bodies(self, questions: list[Any]) -> list[dict[str, Any]]:
        """Ways to ask, best first. The next is tried if one is refused, or its answer has a `fault`."""
        ...

    def answers(self, reply: Any) -> list[Any]:
        """As JSON. Raises LookupError or the like if the reply is of another form."""
        ...

    def rows(self, answers: Sequence[Any]) -> Rows:
        """Some may be ValueErrors."""
        ...


class Chatting(Dialogue):
    path, at_once = "chat/completions", 1

    def __init__(self, request: Request) -> None:
        self._request, self._choices = request, request.options.choices
        self.wanted, self.writes = dict.fromkeys(request.prompt.columns), request.writes

    def bind(self, schema: pa.Schema) -> Self:
        self._request.prompt.check(schema)
        return self

    def reads(self, schema: pa.Schema) -> Types:
        return self._request.reads(schema)

    def fingerprint(self) -> dict[str, str]:
        return self._request.fingerprint()

    def explain(self) -> list[str]:
        return self._request.explain()

    def questions(self, batch: pa.RecordBatch) -> Iterator[Any]:
        options, schema = self._request.options, self._request.schema
        settings: dict[str, Any] = {"max_tokens": options.max_tokens, "temperature": options.temperature}
        settings |= {"stop": options.stop} if options.stop else {}
        settings |= {"logprobs": True, "top_logprobs": MOST_ALTERNATIVES} if self._choices else {}
        settings |= {} if schema is None else _response_format(schema)
        for messages in self._request.prompt.fill(batch, CONTROLS, "\N{ZERO WIDTH SPACE}"):
            if isinstance(messages, ValueError):
                yield messages
            else:
                sampling = {"top_p": options.top_p, "seed": self._request.seed_for(messages)}
                yield {"messages": messages} | settings | (sampling if options.temperature else {})

    def bodies(self, questions: list[Any]) -> list[dict[str, Any]]:
        """llama.cpp and vLLM can be held to a bare choice, whose tokens are then as likely as they are unheld."""
        if not (choices := self._choices):
            return questions
        grammar = "root ::= " + " | ".join(json.dumps(each, ensure_ascii=False) for each in choices)
        longest = max(len(each.encode()) for each in choices)
        bare = {"grammar": grammar, "structured_outputs": {"choice": choices}, "max_tokens": longest + 1}
        label = {"type": "object", "properties": {"label": {"type": "string", "enum": choices}}, "required": ["label"]}
        return [questions[0] | bare, questions[0] | _response_format(label)]

    def answers(self, reply: Any) -> list[Any]:
        choice = reply["choices"][0]
        text, reason = choice["message"].get("content") or "", choice.get("finish_reason")
        if reason == "content_filter" or choice["message"].get("refusal"):
            return [{"fault": "the model declined to answer"}]
        text = text.encode(errors="replace").decode()
        if self._choices:
            return [self._choice(text, (choice.get("logprobs") or {}).get("content"))]
        tokens = (reply.get("usage") or {}).get("completion_tokens")
        return [{"response": [text, "length" if reason == "length" else "stop", tokens and int(tokens)]}]

    def _choice(self, text: str, tokens: list[Any] | None) -> dict[str, Any]:
        label, choices = text.strip(), self._choices or []
        with suppress(ValueError, LookupError, TypeError):
            label = label if label in choices else json.loads(text)["label"]
        if label not in choices:
            return {"fault": "the response is none of the choices"}
        shares = _probabilities(choices, label, tokens) if tokens else None
        return {"choice": [choices[np.argmax(shares)] if shares else label, shares]}

    def rows(self, answers: Sequence[Any]) -> Rows:
        def typed(answer: Any) -> Answer:
            match answer:
                case {"response": fields}:
                    return Response(*fields)
                case {"choice": fields}:
                    return Choice(*fields)
            return answer if isinstance(answer, ValueError) else ValueError(answer["fault"])

        return self._request.rows(list(map(typed, answers)))


def _response_format(schema: dict[str, Any]) -> dict[str, Any]:
    form = {"name": "response", "schema": closed(schema), "strict": _requires_all(schema)}
    return {"response_format": {"type": "json_schema", "json_schema": form}}


def _requires_all(node: Any) -> bool:
    """OpenAI follows a schema strictly only if no key is optional."""
    if not isinstance(node, dict):
        return all(map(_requires_all, node)) if isinstance(node, list) else True
    named = node.get("properties") if isinstance(node.get("properties"), dict) else {}
    return all(name in node.get("required", ()) for name in named or ()) and all(map(_requires_all, node.values()))


def _probabilities(choices: list[str], label: str, tokens: list[Any]) -> list[float] | None:
    """Along the response, each token that was passed over gives its share to the choices that it leads to."""
    whole = "".join(each["token"] for each in tokens)
    opening = found[0] if (found := LABEL_START.match(whole)) else ""
    spellings = [
        opening + (json.dumps(each, ensure_ascii=False)[1:] if '"' in opening else each + END) for each in choices
    ]
    shares, reached, said = np.zeros(len(choices)), 1.0, ""

    def leads_to(text: str) -> np.ndarray:
        return np.array([each.startswith(text) or text.startswith(each) for each in spellings])

    for token in tokens:
        if leads_to(said).sum() <= 1:
            break
        chances = {
            _spelled(each): math.exp(each["logprob"]) for each in [*(token.get("top_logprobs") or ())[::-1], token]
        }
        chances = {text: chance for text, chance in chances.items() if leads_to(said + text).any()}
        if len(said + (own := _spelled(token))) > len(opening):
            if not chances.get(own):
                return None
            for text in chances.keys() - {own}:
                shares += reached * chances[text] / sum(chances.values()) * (led := leads_to(said + text)) / led.sum()
            reached *= chances[own] / sum(chances.values())
        said += own
    shares[choices.index(label)] += reached
    return shares.tolist()


def _spelled(token: dict[str, Any]) -> str:
    return END if not token["token"] or CONTROLS.fullmatch(token["token"]) else token["token"]


class Embedding(Dialogue):
    path, at_once = "embeddings", 16

    def __init__(self, column: str | None, prefix: str, renamed: dict[str, str] | None) -> None:
        self._column, self._prefix, self._renamed = column, prefix, columns_chosen(renamed, ["embedding"])
        self.wanted, self.writes = {column: pa.string()} if column else {}, dict.fromkeys(self._renamed)

    def bind(self, schema: pa.Schema) -> Self:
        column = self._column or sole_column("text", list(self.reads(schema)), schema.names, "model.text.column")
        type_ = schema.field(require(column, schema.names, "model.text")).type
        if not (is_text(type_) or pa.types.is_null(type_)):
            raise SpecError(f"Column {column!r} is {type_}, but model.text needs strings.")
        return type(self)(column, self._prefix, self._renamed)

    def reads(self, schema: pa.Schema) -> Types:
        return {
            each.name: None for each in schema if (each.name == self._column if self._column else is_text(each.type))
        }

    def fingerprint(self) -> dict[str, str]:
        return {"text": json.dumps([self._column, digest(self._prefix)]), "outputs": json.dumps(self._renamed)}

    def explain(self) -> list[str]:
        return [f"output {name}: the embedding of {self._column or 'the text'!r}" for name in self.writes]

    def questions(self, batch: pa.RecordBatch) -> Iterator[Any]:
        (name,) = self.bind(batch.schema).wanted
        for text in decoded(batch[name]).to_pylist():
            yield ValueError(f"the text in {name!r} is null") if text is None else self._prefix + text

    def bodies(self, questions: list[Any]) -> list[dict[str, Any]]:
        return [{"input": questions, "encoding_format": "float"}]

    def answers(self, reply: Any) -> list[Any]:
        vectors = [each["embedding"] for each in sorted(reply["data"], key=lambda each: each["index"])]
        return np.array(vectors, np.float32).reshape(len(vectors), len(vectors[0])).tolist()

    def rows(self, answers: Sequence[Any]) -> Rows:
        rejected = {row: str(each) for row, each in enumerate(answers) if isinstance(each, ValueError)}
        origin = np.array([row for row in range(len(answers)) if row not in rejected], np.int64)
        if len({len(answers[row]) for row in origin}) > 1:
            raise SpecError("The endpoint's embeddings differ in length.")
        vectors = np.array([answers[row] for row in origin], np.float32)
        column = (
            pa.FixedSizeListArray.from_arrays(from_numpy(vectors), vectors.shape[1]) if len(origin) else pa.nulls(0)
        )
        return Rows(pa.record_batch(dict.fromkeys(self.writes, column)), origin, rejected)
