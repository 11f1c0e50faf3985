"""Where quoted fields begin and end in CSV text, by the rules of Arrow's parser."""

import io
import re

from ..text import MAX_ROW_BYTES, read_block, read_line

ADVICE = "If its quotes are ordinary characters, set input.quoted to false."


class Quotes:
    def __init__(self, delimiter: str, padded: bool) -> None:
        self._delimiter = delimiter
        ends = re.escape(delimiter.encode()) + rb"\r\n"
        self._padding = re.compile(rb'("[^"]*"?)|(?<=%b) +' % re.escape(delimiter.encode())) if padded else None
        self._last_closing = re.compile(rb'(?s).*"(?<=[^%b"]")(?:"")*+(?!")' % ends)
        # Text may follow a closing quote on the line that opened it, except between tabs, where quoting is rare.
        careless = b"" if delimiter == "\t" else rb'|"(?:[^"\n]++|"")*+"'
        self._sound = re.compile(rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"]++|"")*+"(?![^%b])%b)*+' % (ends, ends, careless))

    def read_rows(self, stream: io.BufferedReader, size: int) -> bytes:
        """A block that ends at the end of a row."""
        pieces = [self._unpadded(read_block(stream, size))]
        inside, extra_bytes = self._ends_inside(pieces[0], False), 0
        while inside:
            line = read_line(stream)
            extra_bytes += len(line)
            if not line or extra_bytes > MAX_ROW_BYTES:
                self.check(b"".join(pieces))
                raise ValueError(f"a quote is never closed. {ADVICE}")
            pieces.append(self._unpadded(b'"' + line)[1:])
            inside = self._ends_inside(pieces[-1], True)
        return b"".join(pieces)

    def _unpadded(self, text: bytes) -> bytes:
        return self._padding.sub(rb"\1", text) if self._padding else text

    def _ends_inside(self, lines: bytes, starts_inside: bool) -> bool:
        """An odd run of quotes in mid-field leaves us outside, whatever came before. After it, each quote toggles."""
        if b'"' not in lines:
            return starts_inside
        if closing := self._last_closing.match(lines):
            return lines.count(b'"', closing.end()) % 2 == 1
        return (lines.count(b'"') + starts_inside) % 2 == 1

    def check_rows(self, block: bytes, rows: int) -> None:
        """A stray quote makes one field of many lines. That shows as more lines than rows."""
        if b'"' in block and (self._delimiter == "\t" or block.count(b"\n", 0, -1) >= rows):
            self.check(block)

    def check(self, block: bytes) -> None:
        sound = self._sound.match(block)
        if sound and sound.end() < len(block):
            text = block[sound.end() : sound.end() + 60].decode(errors="replace")
            raise ValueError(f"the quote that starts {text!r} is not closed at the end of a field. {ADVICE}")
