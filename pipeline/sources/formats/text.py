"""Text files as blocks of whole lines in UTF-8."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import SpecError
from .format import COMPRESSIONS, Chunk, Format, InputFile, batch_bytes

AHEAD_BYTES = 4 << 20
MAX_ROW_BYTES = 64 << 20
MAX_BLANK_LINES = 2_000_000  # a spreadsheet may save a million
BLANK_LINES_PER_ROW = 10
MAX_BLANK_BYTES = 256 << 20
WHITESPACE = b" \t\r\n\v\f"

NOT_UTF8 = "is not UTF-8 text. Set input.encoding to its encoding, such as cp1252 or utf-16"


class Head(NamedTuple):
    """The first lines of a file."""

    data: bytes
    share: float
    """About how much of the file they are: 1 if they are all of it."""

    def estimate(self, file: InputFile, rows: int, layout: object = None) -> InputFile:
        estimate = rows if self.share == 1 else max(rows, 1) / self.share
        return file.estimated(round(estimate), len(self.data) / max(rows, 1), layout)


class _Ahead(io.RawIOBase):
    """Decompresses the next blocks on another thread, while this one is parsed."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._thread, self._block = ThreadPoolExecutor(1), memoryview(b"")
        self._ask = partial(self._thread.submit, stream.read_buffer, AHEAD_BYTES)
        self._coming = deque([self._ask(), self._ask()])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._block:
            self._block = memoryview(self._coming[0].result()).cast("B")
            self._coming.popleft()
            self._coming.append(self._ask())
        count = min(len(buffer), len(self._block))
        buffer[:count], self._block = self._block[:count], self._block[count:]
        return count

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        super().close()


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
                stream = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
                is_long = codec and min(file.size, request_bytes) >= AHEAD_BYTES
                with closing(_Ahead(stream)) if is_long else nullcontext(stream) as raw:
                    text: Any = io.BufferedReader(raw)
                    if text.peek(3).startswith(codecs.BOM_UTF8):
                        text.read(3)
                    yield text
            except UnicodeError as error:
                problem = NOT_UTF8 if self._encoding == "utf-8" else f"is not in input.encoding, {self._encoding}"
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

    @cached_property
    def _encoding(self) -> str:
        try:
            " ".encode(self.options.encoding or "utf-8")  # unlike codecs.lookup, refuses the likes of base64
        except LookupError as error:
            raise SpecError(f"input.encoding: {error}. Use one such as utf-8, cp1252 or utf-16.") from error
        return codecs.lookup(self.options.encoding or "utf-8").name


def _codec(file: InputFile) -> str | None:
    return COMPRESSIONS.get(file.name[file.name.rfind(".") :].lower())


def block_bytes(columns: int) -> int:
    """Parsing holds a block's text, its cells' offsets and its columns at once."""
    return batch_bytes(columns) // 4


def parse_blocks(
    stream: io.BufferedReader, read: Callable[[], bytes], parse: Callable[[bytes], Chunk], filler: bytes
) -> Iterator[Chunk]:
    """Chunks that each have rows, and between them count every blank line. Those are made of `filler`."""
    held: Chunk | None = None
    spare_lines, spare_bytes = MAX_BLANK_LINES, MAX_BLANK_BYTES  # a megabyte of gzip can hold a billion blank lines
    while block := read():
        is_blank = not (block[:256].strip(filler) or block.translate(None, filler))
        if is_blank:
            spare_lines, spare_bytes = spare_lines - count_lines(block), spare_bytes - len(block)
            _check_spare(spare_lines, spare_bytes)
        chunk = parse(block)
        if not is_blank:
            earned = BLANK_LINES_PER_ROW * chunk.batch.num_rows - chunk.blank_rows
            _check_spare(spare_lines := min(spare_lines + earned, MAX_BLANK_LINES))
        if held and held.batch.num_rows and chunk.batch.num_rows:
            yield held
        elif held:
            chunk = (held if held.batch.num_rows else chunk)._replace(blank_rows=held.blank_rows + chunk.blank_rows)
        held = chunk
        if chunk.batch.num_rows and stream.peek(1)[:1] not in filler:  # else the rest of the file may be blank
            yield chunk
            held = None
    if held:
        yield held


def _check_spare(*amounts: int) -> None:
    if min(amounts) < 0:
        raise ValueError(
            f"it is over the limit of {MAX_BLANK_LINES:,} blank lines, or {MAX_BLANK_BYTES >> 20} MiB of them, "
            "with hardly a row between"
        )


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))) + 1  # far faster than bytes.count


def read_block(stream: io.BufferedReader, size: int) -> bytes:
    return stream.read(size) + read_line(stream)


def read_line(stream: io.BufferedReader) -> bytes:
    line = stream.readline(MAX_ROW_BYTES)
    if len(line) == MAX_ROW_BYTES:
        raise ValueError(f"it has a line of over {MAX_ROW_BYTES >> 20} MiB, which is the limit")
    return line
