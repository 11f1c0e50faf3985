"""The rows that are left, under numbers in the plan. Rows that a wider `where` adds to a file get a new number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from ..sources import NEVER_CHANGES, Dataset, InputFile, Position, Span, for_each
from ..sources.chosen import Chosen, packed, unpacked
from ..sources.selecting import Selection, may_have, no_rows_of, select
from ..sources.where import Box, overlap, to_json, verdict
from .parts import Part
from .stamps import Stamp, with_samples


class Numbering:
    def __init__(self, stamps: list[Stamp], done: list[Part]) -> None:
        self.stamps = list(stamps)
        self.files: dict[int, InputFile] = {}
        """By number, all that have rows to score."""
        self._done, self._arrivals = done, dict[int, InputFile]()
        self._scored = defaultdict[int, list[slice]](list)
        for start, stop in (part.span for part in done):
            for number in Span(start, stop).files:
                first, last = start.row if number == start.file else 0, stop.row if number == stop.file else None
                self._scored[number].append(slice(first, last))

    def add(self, dataset: Dataset, found: list[Stamp], numbers: list[list[int]], boxes: Sequence[Box]) -> None:
        """The dataset's rows that are in the boxes. For each file, `found` has a stamp and `numbers` its old ones."""
        entries = list(zip(dataset.files, found, numbers, strict=True))
        if dataset.is_table or dataset.where:
            entries = [each for each in entries if not self._is_done(*each[1:]) and may_have(dataset, each[0], boxes)]
            selections = for_each(lambda file: select(dataset, file, boxes), [file for file, _, _ in entries])
        else:
            selections = (Selection(file, None, {}) for file in dataset.files)
        for selection, (_, stamp, own) in zip(selections, entries, strict=True):
            if selection.file.estimated_rows or not (dataset.is_table or dataset.where):
                self._add(selection, stamp, own, boxes)
        if not (self.files or self._done):  # an output of no rows still has a part, with its columns
            self.files[len(self.stamps)] = no_rows_of(dataset.files[0])
            self.stamps.append(Stamp("", 0, 0))
        self.stamps = with_samples(self.stamps, self._arrivals)

    def gaps(self, *, apart: bool) -> Iterator[Span]:
        """What lies between the parts. Files that are kept `apart` share none, so each one's scores can go alone."""

        def group(number: int) -> object:
            if not (file := self.files.get(number)) or not apart:
                return bool(file)
            return file.location.parent if file.rows == 1 and file.mtime_ns != NEVER_CHANGES else (number,)

        starts = [Position(0), *(part.span.stop for part in self._done)]
        stops = [*(part.span.start for part in self._done), Position(len(self.stamps))]
        for start, stop in zip(starts, stops, strict=True):
            for is_wanted, run in groupby(Span(start, stop).files if start < stop else (), group):
                if is_wanted:
                    numbers = list(run)
                    yield Span(max(start, Position(numbers[0])), min(stop, Position(numbers[-1] + 1)))

    def _begun(self, stamp: Stamp, own: list[int]) -> list[int]:
        return [number for number in own if number in self._scored and self.stamps[number].is_as(stamp)]

    def _is_done(self, stamp: Stamp, own: list[int]) -> bool:
        """Such a file is not opened."""
        wholes = (self._scored[number] for number in self._begun(stamp, own) if not self.stamps[number].rows)
        return any(
            [*(each.start for each in pieces), None] == [0, *(each.stop for each in pieces)] for pieces in wholes
        )

    def _add(self, selection: Selection, stamp: Stamp, own: list[int], boxes: Sequence[Box]) -> None:
        (file, mask, extent), begun = selection, self._begun(stamp, own)
        masks = {number: unpacked(rows) for number in begun if (rows := self.stamps[number].rows)}
        if mask is None and not masks and begun:
            self.files[begun[0]] = file
            return
        if mask is not None or masks:
            left = np.ones_like(next(iter(masks.values()))) if mask is None else mask.copy()
            self._carry_on(file, {number: masks.get(number, np.ones_like(left)) for number in begun}, left)
            if not left.any():
                return
            stamp = stamp._replace(rows=packed(left))
        inside = [extent] if verdict(extent, boxes) else [overlap(extent, box) for box in boxes]
        stamp = stamp._replace(extent=[to_json(box) for box in inside]) if all(inside) else stamp
        number = next((number for number in own if number not in self._scored), len(self.stamps))
        if number == len(self.stamps) or self.stamps[number]._replace(sample="") != stamp:
            self.stamps[number : number + 1], self._arrivals[number] = [stamp], file
        self.files[number] = Chosen(file, stamp.rows).file if stamp.rows else file

    def _carry_on(self, file: InputFile, masks: dict[int, np.ndarray], left: np.ndarray) -> None:
        """Takes from `left` the rows that are scored, and those of each number whose other rows are all in it."""
        rests = {}
        for number, mask in masks.items():
            places, is_scored = np.flatnonzero(mask), np.zeros(np.count_nonzero(mask), bool)
            for piece in self._scored[number]:
                is_scored[piece] = True
            left[places[is_scored]], rests[number] = False, places[~is_scored]
        for number, rest in rests.items():
            if len(rest) and left[rest].all():
                left[rest], rows = False, self.stamps[number].rows
                self.files[number] = Chosen(file, rows).file if rows else file
