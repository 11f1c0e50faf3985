"""CSV and TSV. Every column is text until something asks for a type."""

import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from ....errors import SpecError
from ....rows.arrays import has_infinity, one_batch
from ...numbers.marks import IN_DOUBT, STOPS, DecimalMarkError, Mark
from ...types import CATEGORIES
from ..format import FORMATS, Chunk, Hints, InputFile, Request
from ..text import MISSING, NOT_UTF8, WHITESPACE, TextFormat, block_bytes, count_lines, parse_blocks, read_block
from .layout import Ambiguous, CsvLayout, find_layout, reconcile_layouts
from .quotes import Quotes, has_backslash_escapes

HEAD_BYTES = 128 << 10
THREE_DECIMALS = re.compile(rb"\.\d{3}(?!\d)")


class Csv(TextFormat):
    name = "csv"
    suffixes = (".csv", ".tsv", ".tab", ".psv")

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        head = self.head(file, max(HEAD_BYTES, 256 * len(hints.wanted)))
        try:
            layout = find_layout(head, self.options, hints)
        except Ambiguous as problem:
            raise SpecError(f"{file.location} {problem}") from None
        lines = sum(1 for line in head.data[layout.offset :].splitlines() if line.strip())
        if not layout.names and (lines or head.share < 1):
            raise ValueError(f"it has no header within the limit of {HEAD_BYTES >> 10} KiB, only blank lines")
        return pa.schema([(name, pa.string()) for name in layout.names if name]), head.estimate(file, lines, layout)

    def reconcile(self, files: list[InputFile]) -> list[InputFile]:
        layouts = reconcile_layouts([file.layout for file in files])
        files = [replace(file, layout=layout) for file, layout in zip(files, layouts, strict=True)]
        for file in files:
            cell, column = file.layout.doubt or ("", "")
            if (cell and file.layout.decimal == "unknown") or ("," in cell and file.layout.decimal == "assumed"):
                raise DecimalMarkError(
                    f"{file.location} has {cell!r} in the column {column!r}, where the mark may be a decimal one or "
                    'stand between thousands. Set input.decimal to the decimal mark, "." or ",".'
                )
        return files

    def corrections(self, files: Sequence[InputFile], request: Request) -> dict[str, str]:
        found = {}
        if any(file.layout.was_misread for file in files):
            found["decimal comma"] = "one that later rows or other files show now makes 2.155 read as 2155"
        if not self.options.escape and any(file.layout.escape == "backslash" for file in files):
            found["backslash escapes"] = 'in a quoted field, \\" is now read as a quote'
        return found

    def decimal(self, file: InputFile) -> Mark:
        return file.layout.decimal

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        layout: CsvLayout = file.layout
        if not layout.names:
            return
        parser = Parser(layout, request, file)
        quotes = Quotes(layout.delimiter, layout.padded, layout.escape == "backslash", layout.first_line)
        read_rows = quotes.read_rows if layout.quoted else read_block
        may_be_misread = layout.quoted and layout.escape != "backslash" and not self.options.escape

        def parse(block: bytes) -> Chunk:
            if may_be_misread and has_backslash_escapes(block, layout.delimiter):
                raise SpecError(
                    f"{file.location} has a quote that a backslash seems to escape, as Spark writes it, though its "
                    "first lines have none. Set input.escape to backslash or, if that is just text, to doubled."
                )
            chunk, lines = parser.parse(block), count_lines(block)
            rows = chunk.batch.num_rows
            if layout.quoted:
                quotes.check_rows(block, lines, rows)
            return chunk if lines == rows else chunk._replace(blank_rows=parser.count_with_blanks(block) - rows)

        with self.open(file) as stream:
            stream.read(layout.offset)
            size, filler = block_bytes(len(layout.names)), WHITESPACE + b'"' + layout.delimiter.encode()
            yield from parse_blocks(stream, lambda: read_rows(stream, size), parse, filler)


FORMATS["tsv"] = Csv


class Parser:
    """Blocks of whole rows to batches: in one call to Arrow, and with more care if the block is untidy."""

    def __init__(self, layout: CsvLayout, request: Request, file: InputFile) -> None:
        self._layout, self._location = layout, file.location
        self._text = dict.fromkeys(layout.names, pa.string())
        self._is_lone_number = len(layout.names) == 1 and layout.decimal in STOPS and layout.has_numbers
        self._columns = [name for name in layout.names if name in request.types] or list(layout.names[:1])
        # Spreadsheets write a blank row as bare separators, and so does pandas a row whose values are all missing.
        # Where the model takes every column, position is all that ties a score to its row, so none may be dropped.
        self._drops_empty_rows = len(layout.names) > 1 and not set(request.features) >= set(filter(None, layout.names))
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
                if not self._empty_rows(batch).any():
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
        errors = {int(positions[row.number - 1]): _malformed(row) for row in malformed}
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
        empty = np.full(batch.num_rows, self._drops_empty_rows)
        for column in batch.columns:
            if not empty.any():
                break
            validity, values = column.buffers()[:2]
            if pa.types.is_string(column.type):
                empty &= np.diff(np.frombuffer(values, np.int32, len(column) + 1)) == 0
            elif column.type == CATEGORIES:
                lengths = np.diff(np.frombuffer(column.dictionary.buffers()[1], np.int32, len(column.dictionary) + 1))
                empty &= (lengths == 0)[np.frombuffer(values, np.int32, len(column))]
            elif column.null_count:
                empty &= np.unpackbits(np.frombuffer(validity, np.uint8), count=len(column), bitorder="little") == 0
            else:
                empty[:] = False
        return empty


def _malformed(row: pacsv.InvalidRow) -> str:
    """Without the line, which may have columns that the job does not keep."""
    return f"the line has {row.actual_columns} fields instead of {row.expected_columns}"


def _undecodable(batch: pa.RecordBatch) -> dict[int, str]:
    import pyarrow.compute as pc

    replaced = pc.MatchSubstringOptions("\N{REPLACEMENT CHARACTER}")
    return {
        position: f"column {name!r} {NOT_UTF8}"
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        for position in np.flatnonzero(
            pc.call_function("match_substring", [column], replaced).fill_null(False)
        ).tolist()
    }
