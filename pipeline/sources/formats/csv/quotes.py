"""Where quoted fields begin and end in CSV text, by the rules of Arrow's parser."""

import io
import re

from ..text import MAX_ROW_BYTES, read_block, read_line

ADVICE = (
    "If its quotes are ordinary characters, set input.quoted to false. "
    "If a backslash escapes them, set input.escape to backslash."
)

MAX_LINES_WITH_QUOTES = 500_000  # in one row

DOUBLED = rb'"(?:[^"]++|"")*+"'
BACKSLASHED = rb'"(?:[^"\\]++|\\[\s\S])*+"'
ESCAPED_FIELD = re.compile(BACKSLASHED + b"?")


def has_backslash_escapes(rows: bytes, delimiter: str) -> bool:
    """Whether some row is well formed only if `\\"` is a quote, as Spark writes it. `"C:\\"` is no such row."""
    if b"\\" not in rows or b'\\"' not in rows:  # one byte is found many times faster
        return False
    others = rb"(?:%b|(?!%b)[^\n]*+\n?)*+" % (_row(DOUBLED, delimiter), _row(BACKSLASHED, delimiter))
    return not re.fullmatch(others, rows)


def has_doubled_quotes(rows: bytes, delimiter: str) -> bool:
    """Whether some row, of those before an unfinished one, could not have been written with backslashes."""
    could_differ = (b"\\" in rows and b'\\"' in rows) or b'""' in rows
    return could_differ and not re.fullmatch(rb'(?:%b)*+(?:[^"]*+"[^"]*+)?' % _row(BACKSLASHED, delimiter), rows)


def _row(quoted_field: bytes, delimiter: str) -> bytes:
    separator = re.escape(delimiter.encode())
    field = rb'(?: *%b|[^"%b\r\n]*+)' % (quoted_field, separator)
    return rb"%b(?:%b%b)*+(?:\r\n?|\n|\Z)" % (field, separator, field)


def _with_doubled_quotes(field: re.Match[bytes]) -> bytes:
    return b"\\".join(piece.replace(b'\\"', b'""') for piece in field[0].split(b"\\\\"))


class Quotes:
    """Gives text as Arrow takes it: with quotes doubled, and no space after a delimiter."""

    def __init__(self, delimiter: str, padded: bool, backslashed: bool = False, first_line: int = 1) -> None:
        self._delimiter, self._backslashed, self._line = delimiter, backslashed, first_line
        ends = re.escape(delimiter.encode()) + rb"\r\n"
        self._padding = re.compile(rb'("[^"]*"?)|(?<=%b) +' % re.escape(delimiter.encode())) if padded else None
        self._last_closing = re.compile(rb'(?s).*"(?<=[^%b"]")(?:"")*+(?!")' % ends)
        # Text may follow a closing quote on the line that opened it, except between tabs, where quoting is rare.
        careless = b"" if delimiter == "\t" else rb'|"(?:[^"\n]++|"")*+"'
        self._sound = re.compile(rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"]++|"")*+"(?![^%b])%b)*+' % (ends, ends, careless))

    def read_rows(self, stream: io.BufferedReader, size: int) -> bytes:
        """A block that ends at the end of a row."""
        pieces = [self._plain(read_block(stream, size))]
        inside, extra_bytes = self._ends_inside(pieces[0], False), 0
        while inside:
            line = stream.read(len(stream.peek(1).partition(b'"')[0])) + read_line(stream)
            extra_bytes += len(line)
            if not line or extra_bytes > MAX_ROW_BYTES or len(pieces) > MAX_LINES_WITH_QUOTES:
                self.check(b"".join(pieces))
                raise ValueError(f"a quote is never closed. {ADVICE}")
            pieces.append(self._plain(b'"' + line)[1:])
            inside = self._ends_inside(pieces[-1], True)
        return b"".join(pieces)

    def _plain(self, text: bytes) -> bytes:
        if self._backslashed and b"\\" in text:  # Arrow's own escapes would apply outside quotes too
            text = ESCAPED_FIELD.sub(_with_doubled_quotes, text)
        return self._padding.sub(rb"\1", text) if self._padding else text

    def _ends_inside(self, lines: bytes, starts_inside: bool) -> bool:
        """An odd run of quotes in mid-field leaves us outside, whatever came before. After it, each quote toggles."""
        if b'"' not in lines:
            return starts_inside
        if closing := self._last_closing.match(lines):
            return lines.count(b'"', closing.end()) % 2 == 1
        return (lines.count(b'"') + starts_inside) % 2 == 1

    def check_rows(self, block: bytes, lines: int, rows: int) -> None:
        """A stray quote makes one field of many lines. That shows as more lines than rows."""
        if b'"' in block and (self._delimiter == "\t" or lines > rows):
            self.check(block)
        self._line += lines

    def check(self, block: bytes) -> None:
        sound = self._sound.match(block)
        if sound and sound.end() < len(block):
            line = self._line + block.count(b"\n", 0, sound.end())
            raise ValueError(f"the quote that opens on line {line:,} is not closed at the end of a field. {ADVICE}")
