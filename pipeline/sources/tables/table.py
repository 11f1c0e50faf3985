"""A kind of table is a function under `@table`, in a module of this folder."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ...storage.locations import Location


class Found(NamedTuple):
    files: Mapping[str, list[Location]]
    """Those that the input's paths lead to, by the name of their format."""
    listed: list[Location]
    """Every file of the folders that were entered."""
    searched: set[Location]
    """The folders that the paths start at."""


Table = Callable[[Found, dict[str, str]], Collection[Location]]
"""Gives the files that are not rows, or raises `SpecError`. It adds to the dict where format 1 read them wrongly."""
TABLES: list[Table] = []


def table(kind: Table) -> Table:
    TABLES.append(kind)
    return kind
