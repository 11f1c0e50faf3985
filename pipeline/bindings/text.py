"""Text as token ids, padded on the right."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from .arrays import decoded, null_rows
from .calls import Loaded, Rows, Tensors
from .scored import Notes, good_rows
from .tokenizer import Tokenizer

CALL_TOKENS = 2048


@dataclass
class TextFeed:
    columns: list[str]
    """The text, and its pair if it has one."""
    tokenizer_json: str
    lowercase: bool
    pad_id: int
    max_length: int
    limit_origin: str
    inputs: dict[str, tuple[str, np.dtype]]
    """By role (`ids`, `mask`, `types`), the name and type of each input that the graph has."""
    fixed_length: int | None
    pads: bool = True
    """If not, only texts of the same length share a call."""

    def explain(self) -> list[str]:
        names = ", ".join(name for name, _ in self.inputs.values())
        return [
            f"{names}: the tokens of {' paired with '.join(map(repr, self.columns))}",
            f"{self.inputs['ids'][0]}: at most {self.max_length} tokens ({self.limit_origin})",
        ]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.tokenizer_json)

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        columns = [decoded(batch.column(name)) for name in self.columns]
        for name, column in zip(self.columns, columns, strict=True):
            notes.count(name, "nulls", null_rows(column))
            notes.reject(null_rows(column), f"the text in {name!r} is null")
        rows = good_rows(len(batch), notes.errors)
        cells = [column.to_pylist() for column in columns]
        texts = {row: [each[row].lower() if self.lowercase else each[row] for each in cells] for row in rows.tolist()}
        # One token of slack tells which texts are too long.
        encodings = self._encode(texts, self.max_length + 1)
        too_long = {row: texts[row] for row, encoding in encodings.items() if len(encoding) > self.max_length}
        encodings |= self._encode(too_long, self.max_length)
        notes.count(self.columns[0], "truncated", np.array(list(too_long), np.int64))
        lengths = np.zeros(len(batch), np.int64)
        lengths[rows] = [len(encoding) for encoding in encodings.values()]
        notes.reject(np.flatnonzero(lengths == 0), f"the text in {self.columns[0]!r} gives no tokens")

        def take(chosen: Rows) -> Tensors:
            return self._tensors([encodings[row] for row in np.arange(len(batch))[chosen].tolist()], self.fixed_length)

        if self.fixed_length:
            return Loaded(take, CALL_TOKENS / self.fixed_length)
        return Loaded(take, CALL_TOKENS / np.maximum(lengths, 1), None if self.pads else lengths[:, None])

    def trial(self) -> tuple[Tensors, Tensors]:
        """One short text, without and with padding."""
        encodings = list(self._encode({0: ["a b c"] * len(self.columns)}, max(self.max_length // 2, 4)).values())
        return self._tensors(encodings, None), self._tensors(encodings, min(2 * len(encodings[0]), self.max_length))

    def _encode(self, texts: dict[int, list[str]], limit: int) -> dict[int, Any]:
        inputs = [(parts[0], parts[1]) if len(parts) == 2 else parts[0] for parts in texts.values()]
        encodings = self.tokenizer.encode(inputs, limit)
        return dict(zip(texts, encodings, strict=True))

    def _tensors(self, encodings: list[Any], length: int | None) -> Tensors:
        lengths = np.array([len(encoding) for encoding in encodings])
        mask = np.arange(length or lengths.max()) < lengths[:, None]
        values = {"mask": mask, "ids": np.full(mask.shape, self.pad_id), "types": np.zeros(mask.shape, np.int64)}
        values["ids"][mask] = self.tokenizer.joined(encodings, "ids")
        if "types" in self.inputs:
            values["types"][mask] = self.tokenizer.joined(encodings, "type_ids")
        return {name: values[role].astype(dtype, copy=False) for role, (name, dtype) in self.inputs.items()}
