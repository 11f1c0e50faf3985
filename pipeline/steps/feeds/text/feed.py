"""Text as token ids."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ....errors import SpecError
from ....rows import Findings, Rows
from ....rows.arrays import decoded, is_text, null_rows
from ....rows.names import require, sole_column
from ...step import Types
from .. import Feed, Loaded, Notes, Selection, Tensors
from .chunks import Span, as_columns, pieces_of
from .tokenizer import Tokenizer, WordTokenizer
from .words import WINDOW, SpanTokenizer, Words

CALL_TOKENS = 2048
UNNAMED = "the column of text"


@dataclass
class Padding:
    id: int
    type_id: int = 0
    side: str = "right"
    least: int = 0
    """A length that shorter texts are filled up to."""
    multiple: int = 1

    @property
    def is_required(self) -> bool:
        """Whether the model needs it even for a text alone. Other padding never changes a result."""
        return bool(self.least) or self.multiple > 1

    def widths(self, lengths: np.ndarray) -> np.ndarray:
        return -(-np.maximum(lengths, self.least) // self.multiple) * self.multiple


@dataclass
class TextFeed(Feed):
    """Its columns are the text, and its pair if it has one. It has none until it is bound, if the job names none."""

    at_once = 8192

    tokenizer_json: str
    max_length: int
    padding: Padding
    has_mask: bool
    """Whether the model itself reads one, as it must for texts to be padded at will. Pooling may add its own."""
    roles: dict[str, tuple[str, np.dtype]] = field(default_factory=dict)
    """By role (`ids`, `mask`, `types`, `positions`), the name and type of each input that the graph has."""
    prefix: str = ""
    prefix_tokens: int = 0
    special_tokens: int = 0
    """With those of the prefix."""
    lowercase: bool = False
    splits_special_tokens: bool = False
    truncation_side: str = "right"
    has_types: bool = True
    """If not, every token is of type 0."""
    padding_position: int | None = None
    """RoBERTa and its kin give the token of this id this position, and count the others from the next."""

    pair: str | None = None
    overlap: int = 0
    """Of pieces, in tokens."""
    tells_words: bool = False

    def reads(self, schema: pa.Schema) -> Types:
        return dict.fromkeys(self.columns or [field.name for field in schema if is_text(field.type)])

    def bind(self, schema: pa.Schema) -> Feed:
        if not self.columns:
            fitting = [name for name in self.reads(schema) if name != self.pair]
            columns = [sole_column("text", fitting, schema.names, "model.text.column"), *filter(None, [self.pair])]
            first, *rest = self.description
            description = [first.replace(UNNAMED, repr(columns[0])), *rest]
            return replace(self, columns=columns, description=description).bind(schema)
        for name in self.columns:
            type_ = schema.field(require(name, schema.names, "model.text")).type
            if not (is_text(type_) or pa.types.is_null(type_)):
                raise SpecError(f"Column {name!r} is {type_}, but model.text needs strings.")
        return self

    @cached_property
    def tokenizer(self) -> Tokenizer:
        make = Tokenizer if self.pair else WordTokenizer.of
        return self._spans if self.tells_words else make(self.tokenizer_json, self.splits_special_tokens)

    @cached_property
    def _spans(self) -> SpanTokenizer:
        return SpanTokenizer(self.tokenizer_json, self.splits_special_tokens)

    def cut(self, batch: pa.RecordBatch) -> Rows:
        def fits(text: str) -> bool:
            whole = (self.prefix + text).lower() if self.lowercase else self.prefix + text
            return len(self.tokenizer.encode([whole], self.max_length + 1)[0]) <= self.max_length

        def spans_of(text: str) -> list[Span]:
            if len(text) <= WINDOW and fits(text):
                return [(0, len(text))]
            return list(pieces_of(text, self._spans.spans(text), room, self.overlap, fits))

        (name,), room = self.columns, self.max_length - self.special_tokens
        cells = decoded(batch.column(name)).to_pylist()
        texts = [text for text in cells if text is not None]
        spans, rows = list(map(spans_of, texts)), np.flatnonzero([text is not None for text in cells])
        rejected = {row: f"the text in {name!r} is null" for row, text in enumerate(cells) if text is None}
        origin = np.repeat(rows, np.array(list(map(len, spans)), int))
        return Rows(as_columns(texts, spans), origin, rejected, Findings.of(name, "nulls", len(rejected)))

    def load(self, batch: pa.RecordBatch, notes: Notes) -> Loaded:
        columns = [decoded(batch.column(name)) for name in self.columns]
        for name, column in zip(self.columns, columns, strict=True):
            notes.count(name, "nulls", null_rows(column))
            notes.reject(null_rows(column), f"the text in {name!r} is null")
        rows = notes.good_rows(len(batch))
        given, *_ = cells = [column.to_pylist() for column in columns]
        if self.prefix:
            cells[0] = [self.prefix + (text or "") for text in cells[0]]
        texts = {row: [each[row].lower() if self.lowercase else each[row] for each in cells] for row in rows.tolist()}
        # One token of slack tells which texts are too long.
        encodings = self._encode(texts, self.max_length + 1)
        too_long = {row: texts[row] for row, encoding in encodings.items() if len(encoding) > self.max_length}
        encodings |= self._encode(too_long, self.max_length)
        notes.count(self.columns[0], "truncated", list(too_long))
        lengths = np.zeros(len(batch), np.int64)
        lengths[rows] = [len(encoding) for encoding in encodings.values()]
        notes.reject(np.flatnonzero(lengths == 0), f"the text in {self.columns[0]!r} gives no tokens")

        def take(chosen: Selection) -> Tensors:
            return self._tensors([encodings[row] for row in np.arange(len(batch))[chosen].tolist()])

        def words(row: int) -> Words:
            return self._spans.words(encodings[row], self.prefix, given[row])

        if not self.varies:
            return Loaded(take, CALL_TOKENS / self.padding.least, context=words)
        widths = self.padding.widths(lengths)
        return Loaded(take, CALL_TOKENS / np.maximum(widths, 1), lengths=widths[:, None], context=words)

    def trial(self) -> list[Tensors]:
        if not (self.has_mask and self.varies):
            return []
        texts = [f"{self.prefix}a b c", "a b c"][: 2 if self.pair else 1]
        encodings = list(self._encode({0: texts}, max((self.max_length + self.prefix_tokens) // 2, 4)).values())
        return [self._tensors(encodings), self._tensors(encodings, min(2 * len(encodings[0]), self.max_length))]

    def _encode(self, texts: dict[int, list[str]], limit: int) -> dict[int, Any]:
        inputs = [(parts[0], parts[1]) if len(parts) == 2 else parts[0] for parts in texts.values()]
        return dict(zip(texts, self.tokenizer.encode(inputs, limit, self.truncation_side), strict=True))

    def _tensors(self, encodings: list[Any], width: int | None = None) -> Tensors:
        lengths = np.array([len(encoding) for encoding in encodings])
        places = np.arange(width or self.padding.widths(lengths).max())
        mask = (places[::-1] if self.padding.side == "left" else places) < lengths[:, None]
        values = {"mask": mask, "ids": np.full(mask.shape, self.padding.id)}
        values["ids"][mask] = self.tokenizer.joined(encodings, "ids")
        if "types" in self.roles:
            values["types"] = np.full(mask.shape, self.padding.type_id)
            values["types"][mask] = self.tokenizer.joined(encodings, "type_ids") if self.has_types else 0
        if "positions" in self.roles:
            values["positions"] = self._positions(values["ids"], mask)
        return {name: values[role].astype(dtype, copy=False) for role, (name, dtype) in self.roles.items()}

    def _positions(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if self.padding_position is not None:
            counted = mask & (ids != self.padding_position)
            return counted.cumsum(axis=1) * counted + self.padding_position
        # To a model with no mask, padding is text like any other.
        return np.maximum((mask | (not self.has_mask)).cumsum(axis=1) - 1, 0)
