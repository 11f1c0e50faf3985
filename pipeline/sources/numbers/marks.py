"""How numbers are spelled. `2.155` is two thousand in German, and only the numbers around it can tell."""

import re
from typing import Literal

from ...errors import SpecError

Mark = Literal[".", ",", "assumed", "unknown", ""] | None
"""What is known of a file's decimal mark.

- `.` or `,`: that one, and the other marks thousands.
- None: a point, and nothing is known of thousands. `12,5` is taken as it must be meant. A CSV file's rows say `""`.
- `assumed`: a point, for want of any sign. A decimal comma would show that wrong, so it stops the job.
- `unknown`: a comma is as likely, so a number that could be either stops the job.
"""

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "Null", "None", "\\N")
"""What stands for no value where a number or a date is expected."""

EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
IN_DOUBT = (
    "has numbers whose decimal mark the first lines do not show: 2.155 may be two, or two thousand. "
    'Set input.decimal to "." or ",".'
)


class DecimalMarkError(SpecError):
    """The whole file is in doubt, so no one row is to blame."""


def grouped_pattern(decimal: str) -> str:
    """A number with marks between its thousands."""
    marks = ("," if decimal == "." else ".") + " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+(?:[{decimal}]\d*)?"


NUMBER = {mark: rf"(?:[+-]?\d*[{mark}]?\d+(?:[eE][+-]?\d+)?|{grouped_pattern(mark)})" for mark in ".,"}

STOPS = {"assumed": r"[+-]?(?:\d*|\d{1,3}(?:[. ]\d{3})+),(?:\d\d?|\d{4,})|[+-]?0,\d+", "unknown": EITHER}
"""The values that stop a job."""


def proven_marks(cells: str) -> set[str]:
    """Each mark under which some cell is a number, though it is none under the other. NULs enclose each cell."""
    pairs = (".,", ",.") if "," in cells or re.search(r"\.\d{3}\.", cells) else (".,",)
    return {
        mark
        for mark, other in pairs
        if re.search(rf"\0\s*+\(?(?!{NUMBER[other]}[)-]?\s*\0){NUMBER[mark]}[)-]?\s*\0", cells)
    }
