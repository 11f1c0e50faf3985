"""Text files as blocks of whole lines in UTF-8, and how numbers are written in them."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa

from ..errors import SpecError
from .format import COMPRESSIONS, Format, InputFile, batch_bytes

MAX_ROW_BYTES = 64 << 20

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "Null", "None", "\\N")
"""What stands for no value where a number or a date is expected."""

NOT_UTF8 = "is not UTF-8 text. Set input.encoding to its encoding, such as cp1252 or utf-16"


def grouped_pattern(decimal: str) -> str:
    """A number with marks between its thousands."""
    marks = ("," if decimal == "." else ".") + " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+(?:[{decimal}]\d*)?"


@dataclass(frozen=True)
class Head:
    """The first lines of a file."""

    data: bytes
    share: float
    """About how much of the file they are: 1 if they are all of it."""

    def estimate(self, file: InputFile, rows: int, layout: object = None) -> InputFile:
        estimate = rows if self.share == 1 else max(rows, 1) / self.share
        return file.estimated(round(estimate), len(self.data) / max(rows, 1), layout)


class TextFormat(Format):
    compressible = True

    @contextmanager
    def open(self, file: InputFile, request_bytes: int = 8 << 20) -> Iterator[io.BufferedReader]:
        with file.open() as handle:
            # Each read of an object store is a request, and the layers above read in small pieces.
            stream = handle if file.location.is_local else pa.BufferedInputStream(handle, request_bytes)
            if codec := _codec(file):
                stream = pa.CompressedInputStream(stream, codec)
            try:
                text = io.BufferedReader(pa.transcoding_input_stream(stream, self._encoding(), "utf-8"))
                if text.peek(3).startswith(codecs.BOM_UTF8):
                    text.read(3)
                yield text
            except UnicodeError as error:
                problem = NOT_UTF8 if self._encoding() == "utf-8" else f"is not in input.encoding, {self._encoding()}"
                raise SpecError(f"{file.location} {problem} ({error}).") from error

    def head(self, file: InputFile, size: int) -> Head:
        with self.open(file, 2 * size) as stream:
            data = read_block(stream, size)
            data.decode()
            if not stream.peek(1):
                return Head(data, 1)
        codec = _codec(file)
        stored_bytes = len(pa.compress(data, codec)) if codec else len(data)
        return Head(data, min(stored_bytes / file.size, 0.99))

    def _encoding(self) -> str:
        try:
            " ".encode(self.options.encoding or "utf-8")  # unlike codecs.lookup, refuses the likes of base64
        except LookupError as error:
            raise SpecError(f"input.encoding: {error}. Use one such as utf-8, cp1252 or utf-16.") from error
        return codecs.lookup(self.options.encoding or "utf-8").name


def _codec(file: InputFile) -> str | None:
    return COMPRESSIONS.get(PurePosixPath(file.name).suffix.lower())


def block_bytes(columns: int) -> int:
    """Parsing holds a block's text, its cells' offsets and its columns at once."""
    return batch_bytes(columns) // 4


def read_block(stream: io.BufferedReader, size: int) -> bytes:
    return stream.read(size) + read_line(stream)


def read_line(stream: io.BufferedReader) -> bytes:
    line = stream.readline(MAX_ROW_BYTES)
    if len(line) == MAX_ROW_BYTES:
        raise ValueError(f"it has a line of over {MAX_ROW_BYTES >> 20} MiB")
    return line
