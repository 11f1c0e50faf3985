"""Some of a file's rows as a file of their own, whose rows are numbered from 0."""

import base64
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise

import numpy as np

from ..rows import Rows
from .formats import InputFile

STRIDE = 1 << 16
"""Where a read can start at any row, so many are skipped or read together."""


def packed(mask: np.ndarray) -> str:
    return f"{len(mask)}:{base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()}"


def unpacked(text: str) -> np.ndarray:
    count, _, bits = text.partition(":")
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(bits)), np.uint8), count=int(count)).view(bool)


@dataclass(frozen=True)
class Chosen:
    whole: InputFile
    rows: str
    """Whether each of its rows is chosen, `packed`."""

    @property
    def file(self) -> InputFile:
        whole, (mask, _, firsts) = self.whole, self._units()
        seek_rows = tuple(sorted({0, *firsts} - {count := firsts[-1]})) or (0,)
        row_bytes = whole.bytes_per_row * len(mask) / max(count, 1)  # the others take as long to pass over
        return replace(
            whole, rows=count, estimated_rows=count, bytes_per_row=row_bytes, seek_rows=seek_rows, chosen=self
        )

    def places(self) -> np.ndarray:
        """Of its rows, in the whole file."""
        return np.flatnonzero(unpacked(self.rows))

    def read(self, read: Callable[[InputFile, int, int], Iterator[Rows]], start: int, stop: int) -> Iterator[Rows]:
        """At least those rows. A row group with none of them is not read."""
        mask, edges, firsts = self._units()
        for is_needed, run in groupby(
            range(len(edges) - 1), lambda at: max(firsts[at], start) < min(firsts[at + 1], stop)
        ):
            units = list(run)
            row = firsts[units[0]]
            for rows in read(self.whole, edges[units[0]], edges[units[-1] + 1]) if is_needed else ():
                if len(chosen := np.flatnonzero(mask[rows.origin])):
                    places, own = rows.origin[chosen], rows if len(chosen) == len(rows) else rows.take(chosen)
                    rejected = {
                        row + int(places.searchsorted(at)): why for at, why in rows.rejected.items() if mask[at]
                    }
                    yield replace(own, origin=np.arange(row, row := row + len(own)), rejected=rejected)
                if row >= stop:
                    return

    def _units(self) -> tuple[np.ndarray, list[int], list[int]]:
        """The mask, the rows at which a read can start, and how many chosen rows come before each."""
        mask = unpacked(self.rows)
        edges = [*(self.whole.seek_rows or range(0, len(mask), STRIDE)), len(mask)]
        return mask, edges, [0, *accumulate(int(np.count_nonzero(mask[start:stop])) for start, stop in pairwise(edges))]
