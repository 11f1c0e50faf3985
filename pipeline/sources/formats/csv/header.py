"""A CSV file's separator and header, from its first lines and the columns that the job needs."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import islice

from ....errors import SpecError
from ....rows.names import is_pattern, loose_name
from ...numbers.marks import NUMBER
from ...types import is_number
from ..format import FormatOptions, Hints

SAMPLE_ROWS = 100
MAX_TITLE_ROWS = 30


class Ambiguous(SpecError):
    """The message goes on from the file's name."""


class Sample:
    """The first rows that are not empty, as one delimiter splits them."""

    def __init__(self, lines: list[bytes], delimiter: str, options: FormatOptions) -> None:
        self.delimiter = delimiter
        self.rows: list[list[str]] = []
        self.end_lines: list[int] = []
        reader = csv.reader(
            map(bytes.decode, lines),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if options.quoted else csv.QUOTE_NONE,
            escapechar="\\" if options.escape == "backslash" and delimiter != "\\" else None,
            skipinitialspace=True,
        )
        self.later_rows = _filled(reader)
        for row in islice(self.later_rows, SAMPLE_ROWS):
            self.rows.append(row)
            self.end_lines.append(reader.line_num)

    @cached_property
    def width(self) -> int:
        """The commonest number of fields, and the largest of those in a tie."""
        counts = Counter(map(len, self.rows))
        return max(counts, key=lambda width: (counts[width], width), default=0)

    def fits(self, width: int, start: int = 0) -> tuple[bool, bool]:
        """For ranking delimiters: whether most rows have this width, and whether anything was split."""
        rows = self.rows[start:]
        return 2 * list(map(len, rows)).count(width) > len(rows), width > 1


def _filled(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    with suppress(csv.Error):  # a very long field ends the sample
        for row in rows:
            if row and (row[0].strip() or "".join(row).strip()):
                yield row


def find_header(lines: list[bytes], options: FormatOptions, delimiters: str, hints: Hints) -> tuple[Sample, int]:
    """The sample that the file's delimiter gives, and which of its rows is the header: -1 for none."""
    wanted = tuple(name for name in hints.wanted if name.strip("*"))
    if options.delimiter is not None:
        delimiters = "\t" if options.delimiter in ("\\t", "tab") else options.delimiter
        if len(delimiters.encode()) != 1 or delimiters in '"\r\n\0':
            raise Ambiguous(f"cannot be split at {delimiters!r}. Set input.delimiter to one ASCII character.")
    samples = []
    for delimiter in delimiters:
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

    def rank(sample: Sample) -> tuple:
        # Decimal commas split the rows as evenly as the delimiter does, but not the header.
        is_split = sample.width > 1
        return is_split, sample.fits(sample.width), is_split and sum(len(row) == sample.width for row in sample.rows)

    sample = max(samples, key=rank)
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


def column_names(header: list[str], rows: list[list[str]], hints: Hints) -> tuple[str, ...]:
    """One for each field. A column with values but no name is given one, and one with neither has the empty name."""
    names = _spell(tuple(header), tuple(hints.wanted), (*hints.declared, *hints.seen))
    if rows and all(len(row) == len(names) + 1 and not row[-1] for row in rows):
        names = (*names, "")
    return tuple(
        name or (f"column_{index + 1}" if any(len(row) == len(names) and row[index] for row in rows) else "")
        for index, name in enumerate(names)
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (" ..." if len(names) > 20 else "")
