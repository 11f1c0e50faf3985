"""A kind of table is a module here: a `Snapshot` subclass reads it, or a `@table` function sifts its files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from ...storage.locations import Location
from ..formats import Format, InputFile
from ..where import Box


class Snapshot(ABC):
    """One version of a table, known from its metadata. No file of it has been opened."""

    kind: ClassVar[str]
    place: str
    """The table's, which is the same for all its versions."""
    version: str
    schema: pa.Schema
    files: list[InputFile]
    """Oldest first. Each has a name that no other file of the table ever has."""
    format: Format

    @staticmethod
    @abstractmethod
    def claims(uri: str) -> bool: ...

    @abstractmethod
    def __init__(self, uri: str, version: str | None) -> None:
        """With no version, the latest. Raises SpecError, or what its library does."""

    @abstractmethod
    def column_ids(self, file: InputFile) -> Mapping[str, object]:
        """What it knows each column and the fields in it by, unless that is their names. A rename rewrites no file."""

    def bounds(self, file: InputFile, columns: Collection[str]) -> Box:
        """What the table's own statistics say of any of these."""
        return {}

    def live_rows(self, file: InputFile) -> np.ndarray | None:
        """For a file that has been probed: whether each row is still in the table, unless all are."""
        return None


def library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise SpecError(f"This table needs {error.name}. Run: pip install 'batchinfer[{extra}]'") from error


def open_snapshot(uri: str, version: str | None) -> Snapshot | None:
    """None if it is no table."""
    if not (kind := next((kind for kind in Snapshot.__subclasses__() if kind.claims(uri)), None)):
        return None
    try:
        return kind(uri, version)
    except (SpecError, MemoryError):
        raise
    except Exception as error:  # each library has its own
        which = uri if version is None else f"version {version} of {uri}"
        reason = " ".join(str(error).split())[:600]
        raise SpecError(f"Cannot read {which} as {kind.kind} table: {type(error).__name__}: {reason}") from error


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
