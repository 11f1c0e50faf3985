"""What a file format provides. A new format is one subclass of `Format`."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from ...errors import UnreadableFileError
from ...rows.names import loose_name
from ...storage.locations import Location, is_passing
from ..numbers.marks import Mark
from ..options import InputOptions

FORMATS: dict[str, type["Format"]] = {}

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
MAX_BATCH_ROWS = 65_536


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

    def counted(self, rows: int, data_bytes: int, seek_rows: tuple[int, ...] | None, layout: Any = None) -> "InputFile":
        row_bytes = data_bytes / max(rows, 1)
        return InputFile(self.name, self.location, self.size, self.mtime_ns, rows, rows, row_bytes, seek_rows, layout)

    def estimated(self, rows: int, bytes_per_row: float, layout: Any = None) -> "InputFile":
        return replace(self, estimated_rows=rows, bytes_per_row=bytes_per_row, layout=layout)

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


@dataclass(frozen=True)
class Hints:
    """What the job knows of the columns before a file is opened."""

    wanted: Mapping[str, pa.DataType | None]
    """Names or patterns that the job reads, with the type that the model takes."""
    declared: Mapping[str, pa.DataType]
    """From `input.types`."""
    seen: Sequence[str] = ()
    """The columns of the first file."""

    def taken_as(self, kind: Callable[[pa.DataType], bool], columns: Iterable[str]) -> set[str]:
        """Those of the columns that are wanted or declared as a type of this kind."""
        names = {name for name, type in {**self.wanted, **self.declared}.items() if type is not None and kind(type)}
        loose, patterns = set(map(loose_name, names)), list(filter(is_pattern, names))
        return {name for name in columns if loose_name(name) in loose or any(fnmatchcase(name, p) for p in patterns)}


@dataclass(frozen=True)
class Request:
    """The columns to read. A format may give fewer or more, and in other types: the reader sees to that."""

    types: Mapping[str, pa.DataType]
    numbers: Mapping[str, pa.DataType]
    """Text columns among them that are needed only as numbers or as categories."""
    features: Collection[str]
    """Those among them that feed a model."""
    kept: Collection[str]
    """Those that reach the output. No reason for a rejection quotes a value of any other."""
    known: Mapping[str, pa.DataType]
    """Every column of the dataset."""
    keeps_all: bool
    """Whether a column that is not among those would be missed in the output."""

    def batch_rows(self, bytes_per_row: float) -> int:
        return max(1, min(MAX_BATCH_ROWS, int(batch_bytes(len(self.types)) / max(bytes_per_row, 1))))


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
    compressible: ClassVar[bool] = False
    """Whether one of `COMPRESSIONS` may follow the suffix."""

    options: InputOptions

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FORMATS[cls.name] = cls

    @abstractmethod
    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        """The file's columns, and the file with its rows `counted` or `estimated`, from its metadata or first lines."""

    @abstractmethod
    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        """The rows from `start`, one of the file's `seek_rows`, to `stop` or beyond."""

    def fetch_ahead(self, files: Sequence[InputFile], request: Request) -> Iterable[InputFile]:
        """The files, about to be read in this order. A format of small files may fetch several at once."""
        return files

    def reconcile(self, files: list[InputFile]) -> list[InputFile]:
        """The probed files, with what each left open taken from the others."""
        return files

    def corrections(self, files: Sequence[InputFile], request: Request) -> dict[str, str]:
        """Where format 1 read these columns wrongly: a name, and what is done now."""
        return {}

    def settle(self, type: pa.DataType) -> pa.DataType:
        """The type to give a column, or a part of one, once every file has been probed."""
        return type

    def decimal(self, file: InputFile) -> Mark:
        """Of numbers written as text."""
        return self.options.decimal


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name or "[" in name


def batch_bytes(columns: int) -> int:
    """Wide tables get larger batches, because each column of each batch costs a few calls."""
    return max(16 << 20, columns * (32 << 10))
