"""A CSV file from its first lines to its chunks."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa

from ....errors import SpecError
from ...numbers.marks import Mark
from ..format import Chunk, Hints, InputFile, Request
from ..text import WHITESPACE, TextFormat, block_bytes, count_lines, parse_blocks, read_block
from .header import Ambiguous
from .layout import CsvLayout, find_layout, reconciled
from .margins import TOTALS, UNITS, adds_up, seeming_totals
from .parser import Parser
from .quotes import Quotes, has_backslash_escapes

HEAD_BYTES = 128 << 10


class Csv(TextFormat):
    name = "csv"
    suffixes = (".csv", ".tsv", ".tab", ".psv")
    delimiters = ",\t;|"

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        head = self.head(file, max(HEAD_BYTES, 256 * len(hints.wanted)))
        try:
            layout = find_layout(head, self.options, self.delimiters, hints)
        except Ambiguous as problem:
            raise SpecError(f"{file.location} {problem}") from None
        lines = sum(map(bool, map(bytes.strip, head.data[layout.offset :].splitlines())))
        if not layout.names and (lines or head.share < 1):
            raise ValueError(f"it has no header within the limit of {HEAD_BYTES >> 10} KiB, only blank lines")
        return _schema(layout.names), head.estimate(file, lines, layout)

    def reconcile(self, files: list[InputFile]) -> list[InputFile]:
        return list(reconciled(files))

    def corrections(self, files: Sequence[InputFile], request: Request) -> dict[str, str]:
        found, layouts = {}, [file.layout for file in files]
        # Format 1 went by the first rows, and may have taken a thousands mark for a point.
        if any(each.has_numbers and each.is_comma_late and (each.doubt or not each.is_whole) for each in layouts):
            found["decimal comma"] = "one that later rows or other files show now makes 2.155 read as 2155"
        if not self.options.escape and any(each.escape == "backslash" for each in layouts):
            found["backslash escapes"] = 'in a quoted field, \\" is now read as a quote'
        had_units = any(each.units and each.units.isdisjoint(request.features) for each in layouts)
        if had_units or any(file.layout.totals and self._are_totals(file, file.layout.totals) for file in files):
            found["totals and units"] = "a row of totals or of units is now rejected"
        return found | super().corrections(files, request)

    def decimal(self, file: InputFile) -> Mark:
        return file.layout.decimal or ""

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        chunks = self._chunks(file, request, seeks_totals=True)
        if file.layout.units:
            yield (first := next(chunks))._replace(errors={**first.errors, 0: UNITS})
        yield from chunks

    def _chunks(self, file: InputFile, request: Request, *, seeks_totals: bool) -> Iterator[Chunk]:
        layout: CsvLayout = file.layout
        if not layout.names:
            return
        parser = Parser(file, request)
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
            if seeks_totals and rows and not stream.peek(1).strip(filler):
                last = seeming_totals(block.rstrip(filler if parser.drops_empty_rows else WHITESPACE), layout.delimiter)
                if last and self._are_totals(file, last):
                    chunk = chunk._replace(errors={**chunk.errors, rows - 1: TOTALS})
            return chunk if lines == rows else chunk._replace(blank_rows=parser.count_with_blanks(block) - rows)

        with self.open(file) as stream:
            stream.read(layout.offset)
            size, filler = block_bytes(len(layout.names)), WHITESPACE + b'"' + layout.delimiter.encode()
            yield from parse_blocks(stream, lambda: read_rows(stream, size), parse, filler)

    def _are_totals(self, file: InputFile, cells: Sequence[str]) -> bool:
        """Whether the last row, which has these cells, sums the others. It takes another pass over the file."""
        chunks = self._chunks(file, Request(set(file.layout.names)), seeks_totals=False)
        return adds_up(cells, file.layout.names, (chunk.batch for chunk in chunks), file.layout.decimal)


class Tsv(Csv):
    name = "tsv"
    delimiters = "\t"


@lru_cache(maxsize=16)
def _schema(names: tuple[str, ...]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names if name])
