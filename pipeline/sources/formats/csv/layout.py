"""How a CSV file is written: what its first lines show of its escapes and decimal mark, and what its fellows do."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

from ...numbers.marks import EITHER, STOPS, DecimalMarkError, Mark, proven_marks
from ...types import is_number
from ..format import FormatOptions, Hints, InputFile
from ..text import WHITESPACE, Head
from .header import column_names, find_header
from .margins import columns_with_units, seeming_totals
from .quotes import has_backslash_escapes, has_doubled_quotes

ADDRESS = re.compile(r"\0[^\0.]*+\.[^\0.]*+\.[^\0]*+")


class CsvLayout(NamedTuple):
    delimiter: str
    quoted: bool
    padded: bool
    """Whether spaces follow each delimiter."""
    escape: Literal["doubled", "backslash"] | None
    """None where the first lines allow either."""
    names: tuple[str, ...]
    """One for each field of a row. An empty one marks a field that a trailing delimiter makes."""
    offset: int
    """Where the rows start, in bytes of UTF-8."""
    first_line: int
    is_whole: bool
    """Whether the first lines are all of the file."""
    has_numbers: bool
    """Whether the job is known to take any of its columns as numbers."""
    units: frozenset[str]
    """The columns whose unit the first row gives, if it is a row of units."""
    totals: tuple[str, ...]
    """The last row, if the first lines reach it and it may be one of totals."""
    decimal: Mark
    doubt: tuple[str, str] | None = None
    """A number that depends on the mark, and its column."""
    is_comma_late: bool = False
    """Whether the first rows alone would not show a decimal comma."""


def find_layout(head: Head, options: FormatOptions, delimiters: str, hints: Hints) -> CsvLayout:
    lines, is_whole = head.data.splitlines(keepends=True), head.share == 1
    sample, header = find_header(lines, options, delimiters, hints)
    escape = options.escape if options.quoted else "doubled"
    if escape is None and b'"' in head.data:
        text = head.data if is_whole else head.data + b'"'  # it may end inside a field
        if has_backslash_escapes(text, sample.delimiter):
            return find_layout(head, options.model_copy(update={"escape": "backslash"}), delimiters, hints)
        escape = "doubled" if has_doubled_quotes(text, sample.delimiter) else None
    first_line = sample.end_lines[header] if header >= 0 else 0
    rows = sample.rows[header + 1 :]
    names = column_names(options.names or (sample.rows[header] if header >= 0 else []), rows, hints)
    model_line = lines[sample.end_lines[max(header, 0)] - 1] if sample.rows else b""
    delimiter = sample.delimiter.encode()
    numeric = hints.taken_as(is_number, names)
    follows_header = bool(rows) and sample.end_lines[header + 1] == first_line + 1
    layout = CsvLayout(
        delimiter=sample.delimiter,
        quoted=options.quoted,
        padded=0 < model_line.count(delimiter) == model_line.count(delimiter + b" ") and len(names) > 1,
        escape=escape,
        names=names,
        offset=sum(map(len, lines[:first_line])),
        first_line=first_line + 1,
        is_whole=is_whole,
        has_numbers=bool(numeric),
        units=columns_with_units(names, rows if follows_header else [], hints),
        totals=seeming_totals(head.data.rstrip(WHITESPACE + delimiter), sample.delimiter) if is_whole else (),
        decimal=options.decimal,
    )
    return layout if options.decimal else _with_decimal(layout, rows, sample.later_rows, numeric)


def _with_decimal(
    layout: CsvLayout, rows: list[list[str]], later_rows: Iterable[list[str]], numeric: Collection[str]
) -> CsvLayout:
    """The mark that the model's columns show. Behind a Python step nobody knows which they are, and all have a say."""

    def marked_columns(rows: Iterable[list[str]]) -> dict[str, str]:
        columns = zip(layout.names, zip(*(r for r in rows if len(r) == len(layout.names)), strict=True), strict=False)
        texts = {name: "\0".join(("", *cells, "")) for name, cells in columns if name in numeric or not numeric}
        texts = texts if numeric else {name: ADDRESS.sub("", text) for name, text in texts.items()}
        return {name: text for name, text in texts.items() if "," in text or "." in text}

    text = " ".join(map(" ".join, rows)).encode()
    has_commas = b"," in text
    may_show_comma = has_commas or b".." in text.translate(None, b"0123456789")
    if not may_show_comma and proven_marks("".join(marked_columns(rows[:1]).values())):
        return layout  # the usual file, which shows a point at once
    columns = marked_columns(rows)
    proven = proven_marks(cells := "".join(columns.values()))
    is_evident = proven == {","} and has_commas
    if not proven and (cells or layout.delimiter == ";"):
        columns = marked_columns(chain(rows, later_rows))
        proven = proven_marks(cells := "".join(columns.values()))
    if proven == {"."}:
        return layout._replace(decimal="." if has_commas or "," in cells else None)
    doubts = ((cell, name) for name, text in columns.items() for cell in re.findall(rf"\0\s*({EITHER})\s*(?=\0)", text))
    doubt = max(doubts, key=lambda doubt: "," in doubt[0], default=None) if numeric else None
    if proven == {","}:
        return layout._replace(decimal=",", is_comma_late=not is_evident, doubt=doubt)
    is_open = proven or layout.delimiter == ";"  # which programs choose where the comma is taken
    return layout._replace(decimal="unknown" if is_open else "assumed", doubt=doubt)


def reconciled(files: list[InputFile]) -> Iterator[InputFile]:
    """What a file does not show it takes from those with its delimiter, which one program will have written."""
    layouts: list[CsvLayout] = [file.layout for file in files]
    marks: dict[str, set[Mark]] = defaultdict(set)
    for layout in layouts:
        marks[layout.delimiter] |= set() if layout.decimal in STOPS else {layout.decimal or "."}
    has_commas = any("," in shown for shown in marks.values())
    escaping = {layout.delimiter for layout in layouts if layout.escape == "backslash"}
    for file, layout in zip(files, layouts, strict=True):
        shown = marks[layout.delimiter]
        if layout.escape is None and layout.delimiter in escaping:
            layout = layout._replace(escape="backslash")
        if layout.decimal in STOPS and len(shown) == 1:
            layout = layout._replace(decimal=next(iter(shown)), is_comma_late="," in shown)
        elif layout.decimal in STOPS and has_commas:
            layout = layout._replace(decimal="unknown")
        cell, column = layout.doubt or ("", "")
        if (cell and layout.decimal == "unknown") or ("," in cell and layout.decimal == "assumed"):
            raise DecimalMarkError(
                f"{file.location} has {cell!r} in the column {column!r}, where the mark may be a decimal one or "
                'stand between thousands. Set input.decimal to the decimal mark, "." or ",".'
            )
        yield file if layout is file.layout else file.estimated(file.estimated_rows, file.bytes_per_row, layout)
