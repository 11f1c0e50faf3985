"""What a file format provides. A new format is one subclass of `Format`."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from ...errors import UnreadableFileError
from ...keys import Options
from ...rows.names import is_pattern, loose_name
from ...storage import Location, is_passing, map_requests
from ..numbers.marks import Mark

T = TypeVar("T")

FORMATS: dict[str, type["Format"]] = {}
_BY_SUFFIX: dict[str, type["Format"]] = {}

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
MAX_BATCH_ROWS = 65_536
NEVER_CHANGES = -1
"""The time of a table's file."""


class FormatOptions(Options):
    """The keys of `input` that say how a file is read."""

    delimiter: str | None = None
    """The character between the fields of a CSV file. Default: found from the header."""
    quoted: bool = True
    """Whether `"` encloses the fields of a CSV file. False reads it as an ordinary character."""
    escape: Literal["doubled", "backslash"] | None = None
    """How a CSV file writes a quote inside a quoted field. Default: found from the first lines."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV file. Default: found from the numbers."""
    encoding: str | None = None
    """The encoding of a text file, such as `cp1252`. Default: UTF-8."""
    names: list[str] | None = None
    """The column names of a CSV file that has no header row."""


@dataclass(frozen=True, slots=True)
class InputFile:
    name: str
    """The path under the input root."""
    location: Location
    size: int
    mtime_ns: int
    rows: int | None = None
    """None where only reading the whole file can tell."""
    estimated_rows: int = 0
    """Zero only for a file that surely has none."""
    bytes_per_row: float = 0
    """Roughly, in memory, over all columns."""
    seek_rows: tuple[int, ...] | None = (0,)
    """The rows at which a read can start cheaply. None: any row."""
    layout: Any = None
    """What else the format has found out and needs for reading, such as a CSV file's separator."""
    version: str = ""
    """Of a table's file: what else decides its rows, such as its deletes."""
    partition: Mapping[str, Any] | None = None
    """Of a table's file: the columns that have one value in it."""
    chosen: Any = None
    """If it stands for only some rows of a file."""

    def counted(self, rows: int, data_bytes: int, seek_rows: tuple[int, ...] | None, layout: Any = None) -> "InputFile":
        row_bytes = data_bytes / max(rows, 1)
        return InputFile(*self._identity, rows, rows, row_bytes, seek_rows, layout, self.version, self.partition)

    def estimated(self, rows: int, bytes_per_row: float, layout: Any = None) -> "InputFile":
        return InputFile(*self._identity, None, rows, bytes_per_row, (0,), layout, self.version, self.partition)

    @property
    def _identity(self) -> tuple[str, Location, int, int]:
        return self.name, self.location, self.size, self.mtime_ns

    def seek_row(self, row: int) -> int:
        """Where a read has to start in order to reach `row`."""
        return row if self.seek_rows is None else self.seek_rows[bisect_right(self.seek_rows, row) - 1]

    def open(self, memory_map: bool = False) -> pa.NativeFile:
        path = self.location.path
        handle = (
            pa.memory_map(path) if memory_map and self.location.is_local else self.location.fs.open_input_file(path)
        )
        if handle.size() != self.size:
            handle.close()
            raise ValueError("it has changed since the job started")
        return handle

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this file in any error. Only trouble that may pass stays an `OSError`."""
        try:
            yield
        except (OSError, ValueError, pa.ArrowException) as error:
            if isinstance(error, MemoryError) or is_passing(error):
                raise
            raise UnreadableFileError(f"Cannot read {self.location}: {error}") from error


class Hints(NamedTuple):
    """What the job knows of the columns before a file is opened."""

    wanted: Mapping[str, pa.DataType | None]
    """Names or patterns that the job reads, with the type that the model takes."""
    declared: Mapping[str, pa.DataType]
    """From `input.types`."""
    seen: Sequence[str] = ()
    """The columns of the first file."""

    def taken_as(self, kind: Callable[[pa.DataType], bool], columns: Iterable[str]) -> frozenset[str]:
        """Those of the columns that are wanted or declared as a type of this kind."""
        types = {**self.wanted, **self.declared}
        return _named(tuple(columns), tuple(name for name, type in types.items() if type is not None and kind(type)))


@lru_cache(maxsize=16)
def _named(columns: tuple[str, ...], names: tuple[str, ...]) -> frozenset[str]:
    loose, patterns = set(map(loose_name, names)), list(filter(is_pattern, names))
    return frozenset(c for c in columns if loose_name(c) in loose or any(fnmatchcase(c, p) for p in patterns))


class Request(NamedTuple):
    """What a job needs of its input. A format may give fewer columns or more, in any types: the reader sees to that."""

    columns: Collection[str]
    numbers: Mapping[str, pa.DataType] = {}
    """Text columns among them that are needed only as numbers or as categories."""
    features: Collection[str] = ()
    """Those that feed a model, which every file must have. Any other is null where a file lacks it."""
    kept: Collection[str] = ()
    """Those that reach the output. No reason for a rejection quotes a value of any other."""
    keeps_all: bool = False
    """Whether a value that the schema has no place for would be missed, and so rejects its row."""
    parses_late: bool = False
    """Whether a model follows a Python step."""
    known: Mapping[str, pa.DataType] = {}
    """Every column of the dataset. The reader fills this in."""

    def batch_rows(self, bytes_per_row: float) -> int:
        return max(1, min(MAX_BATCH_ROWS, int(batch_bytes(len(self.columns)) / max(bytes_per_row, 1))))


class Chunk(NamedTuple):
    batch: pa.RecordBatch
    errors: Mapping[int, str] = {}
    """Why a row could not be read, by its position in the batch."""
    blank_rows: int = 0
    """How many rows among and around these were skipped, as they have nothing in them."""


@dataclass(frozen=True)
class Format(ABC):
    """Formats raise `SpecError` for what a key can fix, and `ValueError` for a damaged file."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    is_told_by_name: ClassVar[bool] = True
    compressible: ClassVar[bool] = False
    """Whether one of `COMPRESSIONS` may follow the suffix."""
    hidden_marks: ClassVar[tuple[str, ...]] = (".", "_")
    """What the names of a writer's own files and folders start with."""
    has_sidecars: ClassVar[bool] = False
    """Whether a minority of files in other formats are taken for labels or notes, and skipped."""
    naming: ClassVar[tuple[str, ...]] = ()
    """Its columns that hold the file's name."""

    options: FormatOptions

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FORMATS[cls.name] = cls
        endings = ("", *COMPRESSIONS) if cls.compressible else ("",)
        suffixes = vars(cls).get("suffixes", ()) if cls.is_told_by_name else ()
        _BY_SUFFIX.update({suffix + ending: cls for suffix in suffixes for ending in endings})

    @abstractmethod
    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        """The file's columns, and the file with its rows `counted` or `estimated`, from its metadata or first lines."""

    @abstractmethod
    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        """The rows from `start`, one of the file's `seek_rows`, to `stop` or beyond."""

    def statistics(self, file: InputFile, columns: Mapping[str, pa.DataType]) -> list[tuple[int, Mapping[str, Any]]]:
        """For each row group: its number of rows, and the `Values` that it may hold in any of these columns."""
        return []

    def fetch_ahead(self, files: Sequence[InputFile], request: Request) -> Iterable[InputFile]:
        """The files, about to be read in this order. A format of small files may fetch several at once."""
        return files

    def reconcile(self, files: list[InputFile]) -> list[InputFile]:
        """The probed files, with what each left open taken from the others."""
        return files

    def corrections(self, files: Sequence[InputFile], request: Request) -> dict[str, str]:
        """Where format 1 read these columns wrongly: a name, and what is done now."""
        is_late = request.parses_late and any(self.decimal(file) == "," for file in files)
        return {"decimal comma": "a model that follows a Python step now reads 1.234 as 1234 too"} if is_late else {}

    def settle(self, type: pa.DataType) -> pa.DataType:
        """The type to give a column, or a part of one, once every file has been probed."""
        return type

    def decimal(self, file: InputFile) -> Mark:
        """Of numbers written as text."""
        return self.options.decimal


def for_each(function: Callable[[InputFile], T], files: Sequence[InputFile]) -> list[T]:
    return map_requests(function, files, is_local=all(file.location.is_local for file in files))


def format_of(path: str) -> type[Format] | None:
    rest, dot, last = path.lower().rpartition(".")
    return _BY_SUFFIX.get(dot + last) or _BY_SUFFIX.get(rest[rest.rfind(".") :] + dot + last)


def partition_of(name: str) -> dict[str, str | None]:
    """From Hive's folders, which are named `column=value`."""
    if "=" not in name:
        return {}
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def batch_bytes(columns: int) -> int:
    """Wide tables get larger batches, because each column of each batch costs a few calls."""
    return max(16 << 20, columns * (32 << 10))
