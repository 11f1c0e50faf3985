"""Which rows of a file are to be scored. The driver reads only the columns that decide, where nothing else can."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .chosen import Chosen, packed
from .dataset import Dataset
from .formats import InputFile, Request, for_each
from .where import Box, Values, matching, verdict


class Selection(NamedTuple):
    file: InputFile
    """It has been opened."""
    mask: np.ndarray | None
    """None for all its rows."""
    extent: Box
    """What is known of the file's values, in the columns that a later `where` is likely to name."""


def may_have(dataset: Dataset, file: InputFile, boxes: Sequence[Box]) -> bool:
    return not all(boxes) or verdict(dataset.bounds(file, _columns(boxes)), boxes) is not False


def select(dataset: Dataset, file: InputFile, boxes: Sequence[Box]) -> Selection:
    """The rows that are in one of the boxes, and have not been deleted."""
    columns, file = _columns(boxes), dataset.opened(file)
    if not file.estimated_rows:
        return Selection(file, None, {})
    noted = {*columns, *(each.name for each in dataset.schema if pa.types.is_temporal(each.type))}
    known = dataset.bounds(file, ())
    groups = [(rows, {**bounds, **known}) for rows, bounds in dataset.statistics(file, noted - known.keys()) if rows]
    live, extent = dataset.live_rows(file), _hull([bounds for _, bounds in groups]) if groups else known
    verdicts = [verdict(bounds, boxes) for _, bounds in groups] or [verdict(known, boxes)]
    if all(verdicts):
        return Selection(file, live, extent)
    reader, pieces = dataset.reader(Request(columns, kept=columns)), [np.zeros(0, bool)]
    edges = [0, *accumulate(rows for rows, _ in groups)] if groups else [0, file.rows]
    for start, stop, found in zip(edges, edges[1:], verdicts, strict=False):
        if found is not None and stop:
            pieces.append(np.full(stop - (start or 0), found))
            continue
        for rows in reader.read(file, start or 0, stop):  # one that cannot be read is rejected in its turn
            pieces.append(matching(rows.columns, boxes) | np.isin(rows.origin, list(rows.rejected)))
    mask = np.concatenate(pieces)
    mask = mask if live is None else mask & live
    return Selection(file, None if mask.all() else mask, extent)


def selected_files(dataset: Dataset) -> list[InputFile]:
    """Those with rows for a job that has no output yet, or else one with none."""
    if not (dataset.is_table or dataset.where):
        return dataset.files
    needed = [file for file in dataset.files if may_have(dataset, file, [dataset.where])]
    found = for_each(lambda file: select(dataset, file, [dataset.where]), needed)
    files = [file if mask is None else Chosen(file, packed(mask)).file for file, mask, _ in found]
    return [file for file in files if file.estimated_rows] or [no_rows_of(dataset.files[0])]


def no_rows_of(file: InputFile) -> InputFile:
    return Chosen(file, packed(np.zeros(0, bool))).file


def _columns(boxes: Iterable[Box]) -> list[str]:
    return sorted({name for box in boxes for name in box})


def _hull(boxes: list[Box]) -> Box:
    def around(own: list[Values]) -> Values:
        lows, highs = ([ends[side] for each in own for ends in each.ranges] for side in (0, 1))
        return Values([(min(lows), max(highs))] if lows else [], any(each.null for each in own))

    return {name: around([box[name] for box in boxes]) for name in boxes[0] if all(name in box for box in boxes)}
