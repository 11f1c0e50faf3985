"""Blocks of whole rows to batches: in one call to Arrow, and with more care if the block is untidy."""

import re
from array import array
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from ....rows.arrays import has_infinity, null_rows, one_batch, to_numpy
from ...numbers.marks import IN_DOUBT, MISSING, STOPS, DecimalMarkError
from ...types import CATEGORIES, TEXT
from ..format import Chunk, InputFile, Request
from ..text import NOT_UTF8
from .layout import CsvLayout

THREE_DECIMALS = re.compile(rb"\.\d{3}(?!\d)")


class Parser:
    def __init__(self, file: InputFile, request: Request) -> None:
        layout: CsvLayout = file.layout
        self._layout, self._location = layout, file.location
        self._text = dict.fromkeys(layout.names, TEXT)
        self._is_lone_number = len(layout.names) == 1 and layout.decimal in STOPS and layout.has_numbers
        self._columns = [name for name in layout.names if name in request.columns] or list(layout.names[:1])
        # Spreadsheets write a blank row as bare separators, and so does pandas a row whose values are all missing.
        # Where the model takes every column, position is all that ties a score to its row, so none may be dropped.
        self.drops_empty_rows = len(layout.names) > 1 and not set(request.features) >= set(filter(None, layout.names))
        # Floats go through float64, where the reader can see an overflow.
        self._numbers = {
            name: pa.float64() if pa.types.is_floating(type) else type
            for name, type in request.numbers.items()
            if pa.types.is_floating(type) or pa.types.is_integer(type) or type == CATEGORIES
        }

    def parse(self, block: bytes) -> Chunk:
        """Numbers are left as text where Arrow would misread one: `2.155` that may be German, or `1e400`."""
        is_doubtful = self._layout.decimal == "unknown" and THREE_DECIMALS.search(block)
        for types in (self._numbers, {}) if self._numbers and not is_doubtful else ({},):
            with suppress(pa.ArrowInvalid):
                batch = self._arrow(block, self._columns, types)
                if types and any(map(has_infinity, batch.columns)):
                    continue
                if not (self.drops_empty_rows and self._empty_rows(batch).any()):
                    return Chunk(batch)
                break
        return self._parse_untidy(block)

    def count_with_blanks(self, block: bytes) -> int:
        """The block's rows, if blank lines were rows too."""
        if b'"' not in block or not self._layout.quoted:
            return block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n") + (block[-1:] not in b"\r\n")
        skipped = count()
        parse = {"ignore_empty_lines": False, "invalid_row_handler": lambda row: (next(skipped), "skip")[1]}
        batch = self._arrow(block.decode(errors="replace").encode(), self._columns[:1], {}, **parse)
        return batch.num_rows + next(skipped)

    def _parse_untidy(self, block: bytes) -> Chunk:
        """Drop the empty rows, and give a malformed one its place, with nulls and an error."""
        skipped = array("q")
        malformed: list[pacsv.InvalidRow] = []

        def set_aside(row: pacsv.InvalidRow) -> str:
            skipped.append(row.number - 1)
            if row.text.replace(self._layout.delimiter, "").strip():
                malformed.append(row)
            return "skip"

        decodable = block.decode(errors="replace").encode()
        batch = self._arrow(decodable, [], {}, invalid_row_handler=set_aside)
        if self._is_lone_number and any(re.fullmatch(STOPS["assumed"], row.text) for row in malformed):
            raise DecimalMarkError(f"{self._location} {IN_DOUBT}")
        is_parsed = np.ones(batch.num_rows + len(skipped), bool)
        is_parsed[skipped] = False
        is_row = np.zeros_like(is_parsed)
        is_row[is_parsed] = ~self._empty_rows(batch)
        is_row[[row.number - 1 for row in malformed]] = True
        indices = pa.array(np.cumsum(is_parsed)[is_row] - 1, mask=~is_parsed[is_row])
        batch = batch.select([self._layout.names.index(name) for name in self._columns]).take(indices)
        positions = np.cumsum(is_row) - 1
        reason = f"the line has {{}} fields instead of {len(self._layout.names)}"  # its text may not be kept
        errors = {int(positions[row.number - 1]): reason.format(row.actual_columns) for row in malformed}
        return Chunk(batch, errors if decodable == block else errors | _undecodable(batch))

    def _arrow(
        self, block: bytes, columns: list[str], types: Mapping[str, pa.DataType], **parse: Any
    ) -> pa.RecordBatch:
        layout = self._layout
        table = pacsv.read_csv(
            pa.BufferReader(block),
            pacsv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=layout.names),
            pacsv.ParseOptions(
                delimiter=layout.delimiter, quote_char=layout.quoted and '"', newlines_in_values=True, **parse
            ),
            pacsv.ConvertOptions(
                include_columns=columns,
                column_types={**self._text, **types},
                null_values=MISSING,
                decimal_point="," if layout.decimal == "," else ".",
            ),
        )
        return one_batch(table)

    def _empty_rows(self, batch: pa.RecordBatch) -> np.ndarray:
        """Which rows are dropped for having nothing in these columns."""
        empty = np.full(batch.num_rows, self.drops_empty_rows)
        for column in batch.columns:
            if not empty.any():
                break
            empty &= _empty_cells(column)
        return empty


def _empty_cells(column: pa.Array) -> np.ndarray:
    if column.type == CATEGORIES:
        return _empty_cells(column.dictionary)[to_numpy(column.indices)]
    if column.type == TEXT:
        offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
        return offsets[1:] == offsets[:-1]
    return np.bincount(null_rows(column), minlength=len(column)) > 0


def _undecodable(batch: pa.RecordBatch) -> dict[int, str]:
    import pyarrow.compute as pc

    replaced, errors = pc.MatchSubstringOptions("\N{REPLACEMENT CHARACTER}"), {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        has_any = pc.call_function("match_substring", [column], replaced).fill_null(False)
        errors |= dict.fromkeys(np.flatnonzero(to_numpy(has_any)).tolist(), f"column {name!r} {NOT_UTF8}")
    return errors
