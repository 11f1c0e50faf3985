"""A CSV file's separator, header, escapes and decimal mark, from its first lines and the columns that the job needs."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal

from ....errors import SpecError
from ....rows.names import loose_name
from ...numbers.marks import EITHER, NUMBER, STOPS, Mark, proven_marks
from ...options import InputOptions
from ...types import is_number
from ..format import Hints, is_pattern
from ..text import Head
from .quotes import has_backslash_escapes, has_doubled_quotes

DELIMITERS = ",\t;|"
SAMPLE_ROWS = 100
MAX_TITLE_ROWS = 30


@dataclass(frozen=True)
class CsvLayout:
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
    decimal: Mark
    doubt: tuple[str, str] | None = None
    """A number that depends on the mark, and its column."""
    is_comma_late: bool = False
    """Whether the first rows alone would not show a decimal comma."""

    @property
    def was_misread(self) -> bool:
        """Whether format 1, which went by the first rows, may have taken a thousands mark for a point."""
        return self.has_numbers and self.is_comma_late and (self.doubt is not None or not self.is_whole)


class Ambiguous(SpecError):
    """The message goes on from the file's name."""


class Sample:
    """The first rows that are not empty, as one delimiter splits them."""

    def __init__(self, lines: list[bytes], delimiter: str, options: InputOptions) -> None:
        self.delimiter = delimiter
        self.rows: list[list[str]] = []
        self.end_lines: list[int] = []
        self._reader = csv.reader(
            map(bytes.decode, lines),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if options.quoted else csv.QUOTE_NONE,
            escapechar="\\" if options.escape == "backslash" and delimiter != "\\" else None,
            skipinitialspace=True,
        )
        self.later_rows = self._read()
        for row in islice(self.later_rows, SAMPLE_ROWS):
            self.rows.append(row)
            self.end_lines.append(self._reader.line_num)

    def _read(self) -> Iterator[list[str]]:
        with suppress(csv.Error):  # a very long field ends the sample
            yield from (row for row in self._reader if "".join(row).strip())

    @cached_property
    def width(self) -> int:
        """The commonest number of fields, and the largest of those in a tie."""
        counts = Counter(map(len, self.rows))
        return max(counts, key=lambda width: (counts[width], width), default=0)

    def fits(self, width: int, start: int = 0) -> tuple[bool, bool]:
        """For ranking delimiters: whether most rows have this width, and whether anything was split."""
        rows = self.rows[start:]
        return 2 * sum(len(row) == width for row in rows) > len(rows), width > 1


def find_layout(head: Head, options: InputOptions, hints: Hints) -> CsvLayout:
    lines = head.data.splitlines(keepends=True)
    sample, header = _find_header(lines, options, hints)
    escape = options.escape if options.quoted else "doubled"
    text = head.data if head.share == 1 else head.data + b'"'  # it may end inside a field
    if escape is None and has_backslash_escapes(text, sample.delimiter):
        return find_layout(head, options.model_copy(update={"escape": "backslash"}), hints)
    if escape is None and has_doubled_quotes(text, sample.delimiter):
        escape = "doubled"
    first_line = sample.end_lines[header] if header >= 0 else 0
    cells = options.names or (sample.rows[header] if header >= 0 else [])
    rows = sample.rows[header + 1 :]
    names = _with_trailing(_spell(tuple(cells), tuple(hints.wanted), (*hints.declared, *hints.seen)), rows)
    model_line = lines[sample.end_lines[max(header, 0)] - 1] if sample.rows else b""
    delimiter = sample.delimiter.encode()
    numeric = hints.taken_as(is_number, names)
    layout = CsvLayout(
        delimiter=sample.delimiter,
        quoted=options.quoted,
        padded=0 < model_line.count(delimiter) == model_line.count(delimiter + b" ") and len(names) > 1,
        escape=escape,
        names=names,
        offset=sum(map(len, lines[:first_line])),
        first_line=first_line + 1,
        is_whole=head.share == 1,
        has_numbers=bool(numeric),
        decimal=options.decimal,
    )
    return layout if options.decimal else _with_decimal(layout, sample, header + 1, numeric)


def _find_header(lines: list[bytes], options: InputOptions, hints: Hints) -> tuple[Sample, int]:
    """The sample that the file's delimiter gives, and which of its rows is the header: -1 for none."""
    wanted = tuple(name for name in hints.wanted if name.strip("*"))
    samples = []
    for delimiter in _delimiters(options):
        sample = Sample(lines, delimiter, options)
        if not sample.rows:
            return sample, -1
        first = tuple(sample.rows[0])
        is_header = not options.names and all(first[1:]) and 2 * _hits(first, wanted) > len(wanted)
        if is_header and all(sample.fits(len(first))):
            return sample, 0  # the usual file, which needs no more parsing
        samples.append(sample)
    if options.names:
        return _match_names(samples, options.names)
    # A lone column of numbers feeds a model's lone input under any name.
    is_lone = len(wanted) == 1 == max(sample.width for sample in samples) and hints.taken_as(is_number, wanted)
    return _match_wanted(samples, wanted) if wanted and not is_lone else _match_shape(samples)


def _delimiters(options: InputOptions) -> str:
    if options.delimiter is None:
        return "\t" if options.format == "tsv" else DELIMITERS
    delimiter = "\t" if options.delimiter in ("\\t", "tab") else options.delimiter
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
        raise Ambiguous(f"cannot be split at {delimiter!r}. Set input.delimiter to one ASCII character.")
    return delimiter


def _match_names(samples: list[Sample], names: list[str]) -> tuple[Sample, int]:
    sample = max(samples, key=lambda sample: (sample.width == len(names), sample.fits(sample.width)))
    if all(len(row) < len(names) or any(row[len(names) :]) for row in sample.rows):
        raise Ambiguous(f"has {sample.width} columns, but input.names has {len(names)}. Fix that, or input.delimiter.")
    return sample, 0 if list(map(_key, sample.rows[0])) == list(map(_key, names)) else -1


def _match_wanted(samples: list[Sample], wanted: tuple[str, ...]) -> tuple[Sample, int]:
    def rank(candidate: tuple[Sample, int]) -> tuple:
        sample, index = candidate
        row = sample.rows[index]
        is_tabular = len(row) == sample.width and sum(map(bool, row)) > 1
        return _hits(tuple(row), wanted), sample.fits(len(row), index), is_tabular, -index

    candidates = [(sample, index) for sample in samples for index in range(len(sample.rows[:MAX_TITLE_ROWS]))]
    sample, index = max(candidates, key=rank)
    header = sample.rows[index]
    if not _hits(tuple(header), wanted) or any(_could_be_data(row, len(header)) for row in sample.rows[:index]):
        first = max(samples, key=lambda sample: sample.fits(sample.width)).rows[0]
        raise Ambiguous(
            f"does not start with a header that has {_some(wanted)}: its first row is {_some(first)}. "
            "If it has no header row, set input.names. Otherwise list the columns under model.inputs, "
            "or check input.delimiter."
        )
    return sample, index


def _could_be_data(row: list[str], width: int) -> bool:
    """A title fills few of a row's fields. Any other row must not be dropped."""
    return len(row) == width and (all(row) or sum(map(bool, row)) > max(2, width // 2))


def _match_shape(samples: list[Sample]) -> tuple[Sample, int]:
    """With no names to look for, the header is the first row as wide as the table."""
    sample = max(samples, key=lambda sample: (sample.width > 1, sample.fits(sample.width)))
    wide = (index for index, row in enumerate(sample.rows) if sum(map(bool, row)) >= min(sample.width, 2))
    index = next((index for index in wide if len(sample.rows[index]) >= sample.width - 1), 0)
    if not sample.rows[0][0] and len(sample.rows[0]) == sample.width:  # pandas leaves its index unnamed
        index = 0
    header = sample.rows[index]
    numbers = [cell for cell in header if re.fullmatch(NUMBER["."], cell)]
    if numbers and not (len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))):
        raise Ambiguous(f"seems to have no header row: it starts with {_some(header)}. Set input.names.")
    return sample, index


def _key(name: str) -> str:
    return name.strip().casefold()


@lru_cache(maxsize=16)
def _hits(cells: tuple[str, ...], wanted: tuple[str, ...]) -> int:
    keys = set(map(_key, cells))
    loose = set(map(loose_name, keys))
    return sum(loose_name(name) in loose or (is_pattern(name) and _any_match(keys, name)) for name in map(_key, wanted))


def _any_match(names: set[str], pattern: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in names)


@lru_cache(maxsize=16)
def _spell(cells: tuple[str, ...], wanted: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
    """The header's names, unpadded, in the letter case that the job or else the first file uses."""
    present = {cell.strip() for cell in cells}
    asked = {*wanted, *others}
    spellings = {_key(name): name for name in (*reversed(others), *wanted) if name not in present}
    patterns = [name for name in wanted if is_pattern(name) and not _any_match(present, name)]

    def spelled(name: str) -> str:
        if name in asked:
            return name
        recased = (form for form in (name.lower(), name.upper()) for p in patterns if fnmatchcase(form, p))
        return spellings.get(_key(name)) or next(recased, name)

    return tuple(spelled(cell.strip()) for cell in cells)


def _with_trailing(names: tuple[str, ...], rows: list[list[str]]) -> tuple[str, ...]:
    """Name the columns that have values but no name, and mark those that have neither."""
    if rows and all(len(row) == len(names) + 1 and not row[-1] for row in rows):
        names = (*names, "")
    return tuple(
        name or (f"column_{index + 1}" if any(len(row) == len(names) and row[index] for row in rows) else "")
        for index, name in enumerate(names)
    )


def _with_decimal(layout: CsvLayout, sample: Sample, first_row: int, numeric: set[str]) -> CsvLayout:
    """The mark that the model's columns show. Behind a Python step nobody knows which they are, and all have a say."""
    names = layout.names
    columns = [at for at, name in enumerate(names) if name in numeric or not numeric]

    def marked_cells(rows: Iterable[list[str]]) -> dict[str, str]:
        cells = ((row[at], at) for row in rows if len(row) == len(names) for at in columns)
        marked = {cell.strip(): names[at] for cell, at in cells if ("," in cell or "." in cell) and "\n" not in cell}
        return marked if numeric else {cell: name for cell, name in marked.items() if cell.count(".") < 2}  # addresses

    def first_doubt(cells: dict[str, str]) -> tuple[str, str] | None:
        doubts = [(cell, name) for cell, name in cells.items() if numeric and re.fullmatch(EITHER, cell)]
        return max(doubts, key=lambda doubt: "," in doubt[0], default=None)

    rows = sample.rows[first_row:]
    has_commas = any("," in "".join(row) for row in rows)
    proven = proven_marks(cells := marked_cells(rows))
    is_evident = proven == {","} and has_commas
    if not proven and (cells or layout.delimiter == ";"):
        proven = proven_marks(cells := cells | marked_cells(sample.later_rows))
    if proven == {"."}:
        return replace(layout, decimal="." if has_commas or any("," in cell for cell in cells) else None)
    if proven == {","}:
        return replace(layout, decimal=",", is_comma_late=not is_evident, doubt=first_doubt(cells))
    is_open = proven or layout.delimiter == ";"  # which programs choose where the comma is taken
    return replace(layout, decimal="unknown" if is_open else "assumed", doubt=first_doubt(cells))


def reconcile_layouts(layouts: list[CsvLayout]) -> Iterator[CsvLayout]:
    """What a file does not show it takes from those with its delimiter, which one program will have written."""
    marks: dict[str, set[Mark]] = defaultdict(set)
    for layout in layouts:
        marks[layout.delimiter] |= set() if layout.decimal in STOPS else {layout.decimal or "."}
    has_commas = any("," in shown for shown in marks.values())
    escaping = {layout.delimiter for layout in layouts if layout.escape == "backslash"}
    for own in layouts:
        layout, shown = own, marks[own.delimiter]
        if layout.escape is None and layout.delimiter in escaping:
            layout = replace(layout, escape="backslash")
        if layout.decimal in STOPS and len(shown) == 1:
            layout = replace(layout, decimal=next(iter(shown)), is_comma_late="," in shown)
        elif layout.decimal in STOPS and has_commas:
            layout = replace(layout, decimal="unknown")
        yield layout


def _some(names: list[str] | tuple[str, ...]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (" ..." if len(names) > 20 else "")
