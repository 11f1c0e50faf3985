"""Cutting a long text into pieces that each fit the model, so that no token is dropped."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from ....rows.arrays import from_numpy, strings

COLUMNS = {"chunk": pa.int64(), "chunk_start": pa.int64(), "chunk_end": pa.int64(), "chunk_text": pa.string()}
_CLOSERS = "\"')\\]\u2019\u201d\u00bb\u300d\u300f\uff09"
SENTENCE = re.compile(
    rf"(?<![A-Z]\.[A-Z])(?<!\b[A-Z])(?<!\b[DM]r)(?<!\bMrs)(?<!\b(?:Ms|St))[.!?\u2026\u0964\u061f][{_CLOSERS}]*\s++(?![a-z])"
    rf"|[\u3002\uff01\uff1f][{_CLOSERS}]*\s*|\n[ \t\r]*+\n\s*"
)
"""Its end, and the space after it. A lone line break is none, as prose is often wrapped."""
LINE, WORD = re.compile(r"\n\s*"), re.compile(r"\s+")

Span = tuple[int, int]


def pieces_of(
    text: str, tokens: Iterable[Span], room: int, overlap: int, fits: Callable[[str], bool]
) -> Iterator[Span]:
    """Each is as long as `room` tokens allow, and ends with a sentence, or else a line, a word or a token.

    The next starts up to `overlap` tokens earlier, at such a place. A piece is tokenized anew, so `fits` has the say.
    """
    edges = array("q", chain.from_iterable(tokens))
    starts, ends, stop = edges[::2], edges[1::2], len(text.rstrip())
    places = [*(array("q", (found.end() for found in kind.finditer(text))) for kind in (SENTENCE, LINE, WORD)), starts]
    start = done = min(len(text) - len(text.lstrip()), stop)
    while True:
        first, spare = bisect_right(ends, start), room
        while True:
            over = first + spare
            cut = _last(places, done, _past_space(text, starts[over])) if over < len(starts) else stop
            end = start + len(text[start:cut].rstrip())
            if spare <= 1 or fits(text[start:end]):
                break
            spare = min(spare, bisect_left(ends, end) - first + 1) - 1
        while spare <= 1 and end > done + 1 and not fits(text[start:end]):  # a part of one token may be many
            cut = (done + end) // 2
            end = start + len(text[start:cut].rstrip())
        yield start, end
        if cut >= stop:
            return
        done, back = _past_space(text, cut), max(bisect_right(ends, end) - overlap, first + 1)
        start = _past_space(text, _first(places, starts[back], done)) if overlap and back < len(starts) else done


def _past_space(text: str, at: int) -> int:
    return found.end() if (found := WORD.match(text, at)) else at


def _last(places: Sequence[Sequence[int]], after: int, most: int) -> int:
    found = (each[at - 1] for each in places if (at := bisect_right(each, most)) and each[at - 1] > after)
    return next(found, max(most, after + 1))


def _first(places: Sequence[Sequence[int]], least: int, before: int) -> int:
    return next(
        (each[at] for each in places if (at := bisect_left(each, least)) < len(each) and each[at] < before), before
    )


def as_columns(texts: list[str], spans: list[list[Span]]) -> pa.RecordBatch:
    numbers = np.array([(at, *span) for own in spans for at, span in enumerate(own)], np.int64).reshape(-1, 3)
    pieces = [text[start:end] for text, own in zip(texts, spans, strict=True) for start, end in own]
    return pa.RecordBatch.from_arrays([*map(from_numpy, numbers.T), strings(pieces)], list(COLUMNS))
