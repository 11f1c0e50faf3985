"""Rows that people put around a table, and that are no data: units under the header, totals at the end."""

import csv
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from ....rows.arrays import is_text, null_rows, strings, to_numpy
from ...numbers.marks import MISSING, STOPS, Mark
from ..format import Hints

UNITS = "the row under the header has units, not data. Delete it from the file"
TOTALS = "the last row has the totals of those above it, not data. Delete it from the file"

MIN_ROWS = 3  # that show what a column holds
MAX_TOTALS_BYTES = 64 << 10  # well under the csv module's limit on a field
VALUE = re.compile(r"(?i)[(+\N{MINUS SIGN}-]?(?:[.,]?\d[\d.,'\se+-]*|nan|inf|infinity|true|false)\)?")
LABEL = re.compile(r"(?i)(?:grand )?(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*|итого|合计|合計)\W*")


def columns_with_units(names: Sequence[str], rows: list[list[str]], hints: Hints) -> frozenset[str]:
    """The first row is one of units if all that it has are words over columns of numbers, or words in brackets."""
    if len(names) < 2 or len(rows) <= MIN_ROWS or len(rows[0]) != len(names):
        return frozenset()
    units = set()
    for at, cell in enumerate(map(str.strip, rows[0])):
        if cell in MISSING:
            continue
        below = (text for row in rows[1:] if len(row) == len(names) and (text := row[at].strip()) not in MISSING)
        if VALUE.fullmatch(cell):
            return frozenset()
        if VALUE.fullmatch(next(below, "")) and all(map(VALUE.fullmatch, below)):
            units.add(names[at])
        elif cell[0] + cell[-1] not in ("()", "[]"):
            return frozenset()
    return frozenset() if hints.taken_as(is_text, units) else frozenset(units)


def seeming_totals(rows: bytes, delimiter: str) -> tuple[str, ...]:
    """The cells of the last line, if one says `Total` or it alone lacks the first."""
    start = max(rows.rfind(b"\n"), rows.rfind(b"\r", -MAX_TOTALS_BYTES)) + 1
    if not 0 < len(rows) - start < MAX_TOTALS_BYTES:
        return ()
    cells = next(csv.reader([rows[start:].decode(errors="replace")], delimiter=delimiter, skipinitialspace=True))
    is_bare = not cells[0] and rows.count(b"\n" + delimiter.encode()) == 1 and rows.count(b"\n") > MIN_ROWS
    return tuple(cells) if is_bare or any(map(LABEL.fullmatch, cells)) else ()


def adds_up(cells: Sequence[str], names: Sequence[str], batches: Iterable[pa.RecordBatch], mark: Mark) -> bool:
    """Whether the last row of `batches`, which has these cells, sums the others: in all columns, unless it says so."""
    from ...numbers.convert import convert

    def total(text: pa.Array) -> float:
        numbers = convert(text, pa.float64(), None if mark in STOPS else mark)[0]
        return float(np.nansum(np.delete(to_numpy(numbers), null_rows(numbers))))

    stated = {name: total(strings([cell])) for name, cell in zip(names, cells, strict=False) if name and cell.strip()}
    sums = {name: -value for name, value in stated.items() if value}
    for batch in batches if sums else ():
        sums = {name: value + total(batch.column(batch.schema.names.index(name))) for name, value in sums.items()}
    agree = [math.isclose(value, stated[name], rel_tol=1e-3) for name, value in sums.items()]  # each may be rounded
    return any(agree) and (any(map(LABEL.fullmatch, cells)) or (all(agree) and len(sums) == len(stated)))
