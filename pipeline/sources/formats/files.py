"""Formats in which each file is one row: its path and its content."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import pyarrow as pa

from ...rows.arrays import strings
from ...storage.locations import read_objects
from .format import Chunk, Format, Hints, InputFile, Request

MAX_FILE_BYTES = 1 << 30


class WholeFiles(Format):
    column: ClassVar[pa.Field]
    hidden_marks = (".",)  # cameras name photos `_DSC0001.JPG`, and sites their pages `_index.md`
    naming = ("path",)

    @abstractmethod
    def value(self, content: bytes) -> pa.Array:
        """Of one element. A ValueError rejects the row."""

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema([("path", pa.string()), self.column])

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        return self._schema, file.counted(1, file.size, (0,))

    def fetch_ahead(self, files: Sequence[InputFile], request: Request) -> Iterable[InputFile]:
        """A file's layout becomes its content, or the error that is its own fault."""
        if self.column.name not in request.columns or any(file.chosen for file in files):
            return files
        contents = read_objects((file.location for file in files), MAX_FILE_BYTES)
        return (replace(file, layout=content) for file, content in zip(files, contents, strict=True))

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        if file.layout is None:
            [file] = self.fetch_ahead([file], request)
        value, errors = pa.nulls(1, self.column.type), {}
        match file.layout:
            case FileNotFoundError() if file.location.is_local:  # a whole disk may have gone
                raise file.layout
            case OSError():
                errors[0] = f"cannot read the file: {without_path(file.layout)}"
            case bytes() if len(file.layout) != file.size:
                raise ValueError("it has changed since the job started")
            case bytes():
                try:
                    value = self.value(file.layout)
                except ValueError as error:
                    errors[0] = f"cannot read the file: {error}"
        yield Chunk(pa.RecordBatch.from_arrays([strings([file.name]), value], schema=self._schema), errors)


def without_path(error: OSError) -> str:
    """Why an object cannot be read. Of the store's own words, which may quote its name, only the code is kept."""
    reason, _, said = (error.strerror or str(error)).partition(" (")
    return f"{reason} ({code[1]})" if (code := re.match(r"(\w+): ", said)) else reason
