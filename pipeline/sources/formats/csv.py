"""CSV and TSV. Every column is text until something asks for a type."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from ...errors import SpecError
from ..arrays import one_batch
from ..format import FORMATS, Chunk, Hints, InputFile, Request
from ..text import MISSING, NOT_UTF8, TextFormat, block_bytes, read_block
from ..types import CATEGORIES
from .csv_layout import Ambiguous, CsvLayout, find_layout
from .csv_quotes import Quotes

HEAD_BYTES = 128 << 10


class Csv(TextFormat):
    name = "csv"
    suffixes = (".csv", ".tsv", ".tab", ".psv")

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        head = self.head(file, max(HEAD_BYTES, 256 * len(hints.wanted)))
        try:
            layout = find_layout(head.data, self.options, hints)
        except Ambiguous as problem:
            raise SpecError(f"{file.location} {problem}") from None
        lines = sum(1 for line in head.data[layout.offset :].splitlines() if line.strip())
        if not layout.names and (lines or head.share < 1):
            raise ValueError("its first lines have no header")
        return pa.schema([(name, pa.string()) for name in layout.names if name]), head.estimate(file, lines, layout)

    def decimal(self, file: InputFile) -> str | None:
        return file.layout.decimal

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        layout: CsvLayout = file.layout
        if not layout.names:
            return
        parser, quotes = Parser(layout, request), Quotes(layout.delimiter, layout.padded)
        read_rows = quotes.read_rows if layout.quoted else read_block
        with self.open(file) as stream:
            stream.read(layout.offset)
            while block := read_rows(stream, block_bytes(len(layout.names))):
                chunk = parser.parse(block)
                if layout.quoted:
                    quotes.check_rows(block, chunk.batch.num_rows)
                yield chunk


FORMATS["tsv"] = Csv


class Parser:
    """Blocks of whole rows to batches: in one call to Arrow, and with more care if the block is untidy."""

    def __init__(self, layout: CsvLayout, request: Request) -> None:
        self._layout = layout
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
        for types in (self._numbers, {}) if self._numbers else ({},):
            with suppress(pa.ArrowInvalid):
                batch = self._arrow(block, self._columns, types)
                if not self._empty_rows(batch).any():
                    return Chunk(batch)
                break
        return self._parse_untidy(block)

    def _parse_untidy(self, block: bytes) -> Chunk:
        """Drop the empty rows, and give a malformed one its place, with nulls and an error."""
        malformed: list[pacsv.InvalidRow] = []
        decodable = block.decode(errors="replace").encode()
        batch = self._arrow(decodable, [], {}, invalid_row_handler=lambda row: malformed.append(row) or "skip")
        is_parsed = np.ones(batch.num_rows + len(malformed), bool)
        is_parsed[[row.number - 1 for row in malformed]] = False
        is_row = np.ones_like(is_parsed)
        is_row[is_parsed] = ~self._empty_rows(batch)
        is_row[~is_parsed] = [bool(row.text.replace(self._layout.delimiter, "").strip()) for row in malformed]
        indices = pa.array(np.cumsum(is_parsed)[is_row] - 1, mask=~is_parsed[is_row])
        batch = batch.select([self._layout.names.index(name) for name in self._columns]).take(indices)
        positions = np.cumsum(is_row) - 1
        errors = {int(positions[row.number - 1]): _malformed(row) for row in malformed if is_row[row.number - 1]}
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
                column_types=types,
                default_column_type=pa.string(),
                null_values=MISSING,
                decimal_point=layout.decimal or ".",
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
    return f"the line has {row.actual_columns} fields instead of {row.expected_columns}: {row.text[:200]!r}"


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
