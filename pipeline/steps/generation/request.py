"""What a job asks of a language model, wherever that runs, and the columns that its answers make."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...rows import Rows
from ...rows.names import listed
from ...storage import digest, fetch, read_config
from ..step import Types
from .options import GenerateOptions
from .prompts import Prompt
from .schemas import struct_of, valid


class Response(NamedTuple):
    text: str
    finish_reason: str
    tokens: int | None


class Choice(NamedTuple):
    label: str
    probabilities: list[float] | None


Answer = Response | Choice | ValueError
"""The last rejects its row."""


class Request:
    def __init__(self, options: GenerateOptions, renamed: dict[str, str] | None) -> None:
        """`renamed` has the columns to write, each with its usual name."""
        self.options, self.prompt = options, Prompt(options.prompt, options.system)
        given = options.schema_
        self.schema = None if given is None else valid(read_config(fetch(given)) if isinstance(given, str) else given)
        if options.choices:
            types = {"label": pa.string(), "probabilities": pa.struct(dict.fromkeys(options.choices, pa.float64()))}
        else:
            response = pa.string() if self.schema is None else struct_of(self.schema)
            types = {"response": response, "finish_reason": pa.string(), "tokens": pa.int64()}
        self._types, self._renamed = types, columns_chosen(renamed, list(types))
        self.writes = {name: types[usual] for name, usual in self._renamed.items()}

    def reads(self, schema: pa.Schema) -> Types:
        return {name: None for name in self.prompt.columns if name in schema.names}

    def fingerprint(self) -> dict[str, str]:
        keys = self.options.model_dump(exclude={"schema_"}) | {"schema": self.schema}
        return {f"generate.{key}": digest(json.dumps(value)) for key, value in keys.items()} | {
            "outputs": json.dumps(self._renamed)
        }

    def explain(self) -> list[str]:
        lines = [f"the prompt is filled from {listed(self.prompt.columns)}"]
        return lines + [f"output {name}: {type_}" for name, type_ in self.writes.items()]

    def seed_for(self, prompt: Sequence[Any]) -> int:
        return int(digest(json.dumps([self.options.seed, prompt])), 16) % (1 << 31)

    def rows(self, answers: Sequence[Answer]) -> Rows:
        records, rejected = {}, {}
        for row, answer in enumerate(answers):
            try:
                records[row] = self._record(answer)
            except ValueError as error:
                rejected[row] = str(error)
        columns = {
            name: pa.array([record[usual] for record in records.values()], self._types[usual])
            for name, usual in self._renamed.items()
        }
        return Rows(pa.record_batch(columns), np.array(list(records), np.int64), rejected)

    def _record(self, answer: Answer) -> dict[str, Any]:
        match answer:
            case Choice(label, shares):
                named = shares and dict(zip(self.options.choices or (), shares, strict=True))
                return {"label": label, "probabilities": named}
            case Response(text, reason, tokens):
                response = text if self.schema is None else self._parsed(text, reason)
                return {"response": response, "finish_reason": reason, "tokens": tokens}
        raise answer

    def _parsed(self, text: str, finish_reason: str) -> Any:
        if finish_reason == "length":
            raise ValueError("the response ran out of tokens before its JSON was whole. Raise generate.max_tokens")
        from jsonschema import Draft202012Validator

        try:
            value = json.loads(text)
            fault = next(Draft202012Validator(self.schema or {}).iter_errors(value), None)
            if not fault:
                return pa.scalar(value, self._types["response"]).as_py()
        except (ValueError, OverflowError, TypeError, RecursionError):  # whose words may quote the row
            raise ValueError("the response is no JSON that its column can hold") from None
        raise ValueError(f"the response fails the schema's {'/'.join(map(str, fault.schema_path))}")


def columns_chosen(renamed: dict[str, str] | None, usual: list[str]) -> dict[str, str]:
    if unknown := set((renamed or {}).values()).difference(usual):
        raise SpecError(f"The model gives no {min(unknown)!r} for model.outputs. It gives: {listed(usual)}.")
    return renamed or {name: name for name in usual}
