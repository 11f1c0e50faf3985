"""Names in a job file to columns of the data."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache

from ..errors import SpecError


def listed(names: Iterable[str], most: int = 40) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name if name.isprintable() else repr(name) for name in names[:most]) + more


def not_found(what: str, name: str, known: Sequence[str]) -> str:
    close = get_close_matches(name, known, n=1)
    return f"{what} {name!r} (it has: {listed(known)})." + (f" Did you mean {close[0]!r}?" if close else "")


def require(name: str, columns: Sequence[str], key: str) -> str:
    if name not in columns:
        raise SpecError(f"{not_found('The data has no column', name, columns)} Correct {key} in the job file.")
    return name


def expand(names: Iterable[str], columns: Sequence[str], key: str) -> list[str]:
    return [column for name in names for column in matches(name, columns) or [require(name, columns, key)]]


def matches(name: str, columns: Sequence[str]) -> list[str]:
    """A pattern's columns come in natural order, f2 before f10, whatever their order in a file."""
    if name in columns:
        return [name]
    return sorted((column for column in columns if fnmatchcase(column, name)), key=_natural)


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name or "[" in name


def _natural(name: str) -> tuple[list[str | int], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name


def namesake(name: str, columns: Sequence[str]) -> str | None:
    """The column that a model input is named after."""
    if name in columns:
        return name
    alike = [column for column in columns if loose_name(column) == loose_name(name)]
    return alike[0] if len(alike) == 1 else None


def unmatched(columns: Sequence[str], patterns: Iterable[str]) -> list[str]:
    matched = {column for pattern in patterns for column in matches(pattern, columns)}
    return [column for column in columns if column not in matched]


@lru_cache(maxsize=1 << 14)
def loose_name(name: str) -> str:
    """What a column and the model input named after it share. skl2onnx turns `a b` into `a_b`, `1st` into `_1st`."""
    return re.sub(r"^_(?=\d)", "", re.sub(r"\W", "_", name)).casefold()


def sole_column(usual: str, fitting: Sequence[str], columns: Sequence[str], key: str) -> str:
    """For a job that names none: the one with the usual name, or else the only one that fits."""
    if column := namesake(usual, columns) or (len(fitting) == 1 and fitting[0]):
        return column
    found = (
        f"{len(fitting)} that may hold it ({listed(fitting)})"
        if fitting
        else f"none that may hold it (it has: {listed(columns)})"
    )
    raise SpecError(f"The data has no column {usual!r}, and {found}. Set {key} in the job file.")
