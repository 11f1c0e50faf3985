"""Scores some rows of a format-1 output again, since no fingerprint tells whether a fix to the engine changed them."""

import math
import random
import time
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ..errors import SpecError, UnreadableFileError
from ..rows import Rows
from ..rows.arrays import evenly, take
from ..sources import PLACES, Reader, ShardRows
from ..steps import BoundChain, until_settled
from ..steps.step import BoundStep
from ..steps.tolerance import Difference, differs
from .parts import Part, batches_of
from .refusals import corrected
from .resume import Resumption

ROWS, ROWS_AT_ONCE = 48, 4
HEAD_ROWS = 4096  # of a part, among which some are chosen
SECONDS = 3.0  # for reading them, and as long again for each step

T = TypeVar("T")
Sample = tuple[Rows, pa.RecordBatch]
"""A few input rows, and what is stored for them."""


def recheck(start: Resumption, chain: BoundChain, reader: Reader) -> list[str]:
    """Raises SpecError if the results differ. Gives notes on those that could not be checked.

    Each step is given the stored results of the ones before it, so that no rounding is magnified on the way.
    Python steps are run only if a model's column differs, since one of them may have replaced it.
    """
    steps = list(takewhile(lambda step: step.writes is not None and not step.gpus, chain.steps))
    later = chain.steps[len(steps) :]
    samples = _draw(start, reader, [name for step in steps for name in step.writes or ()]) if steps else []
    given = samples
    for step in steps if samples else ():
        if mismatch := _mismatch(chain.alone(step, given[0][0].columns.schema), step, given):
            may_be_replaced = any(each.writes is None for each in later)
            if not (may_be_replaced and _is_reproduced(chain, step, samples)):
                raise corrected(start.destination.output, f"\n  scored again, {mismatch}")
        made = list(step.writes or ())
        given = [(rows.extended(Rows.numbered(stored.select(made))), stored) for rows, stored in given]
    unchecked = [name for step in (later if samples else chain.steps) for name in step.writes or ()]
    if not (unchecked and any(part.rows_written for part in start.done)):
        return []
    return [f"Stored by an earlier batchinfer, and not checked against this one's results: {', '.join(unchecked)}"]


def _draw(start: Resumption, reader: Reader, columns: list[str]) -> list[Sample]:
    """From across the parts, and shuffled, so that running out of time leaves them spread."""
    layout, shuffle = start.layout, random.Random(0).shuffle
    parts = [part for part in start.done if part.rows_written and all(n in layout.files for n in part.span.files)]
    parts = [part for part in parts if layout.skip_seconds(part.span.start) < SECONDS]
    shuffle(parts := [parts[at] for at in evenly(len(parts), ROWS // ROWS_AT_ONCE)])
    samples = []
    for part in _in_time(parts):
        samples += _from_part(start, part, reader, columns, ROWS // len(parts))
    shuffle(samples)
    return samples


def _from_part(start: Resumption, part: Part, reader: Reader, columns: list[str], count: int) -> Iterator[Sample]:
    """In format 1, a part has one row for each of its span that was not rejected."""
    output, shard = start.destination.output, ShardRows.of(reader, list(start.layout.pieces(part.span)))
    try:
        if not (rows := shard.take(HEAD_ROWS)):
            return
    except UnreadableFileError:
        return
    if part.rows_rejected:
        found = next(batches_of(output.rejected_file(part.name), PLACES.names, len(rows)))
        rejected = set(zip(*found.to_pydict().values(), strict=True))
        places = map(shard.place_of, range(len(rows)))
        rows = rows.take(np.flatnonzero([(piece.file.name, row) not in rejected for piece, row in places]))
    stored = next(batches_of(output.folder / part.name, columns, max(len(rows), 1)))
    chosen = evenly(min(len(rows), len(stored)), count)
    chosen = chosen[~np.isin(rows.origin[chosen], list(rows.rejected))]
    for few in np.array_split(chosen, math.ceil(len(chosen) / ROWS_AT_ONCE)) if len(chosen) else ():
        yield Rows.numbered(take(rows.columns, few), decimal=rows.decimal), take(stored, few)


def _is_reproduced(chain: BoundChain, step: BoundStep, samples: list[Sample]) -> bool:
    try:
        return not chain.gpus and not _mismatch(chain, step, samples, strict=True)
    except Exception as error:  # users' code may raise anything
        raise SpecError(f"Cannot run the job's steps here, to check an earlier batchinfer's scores: {error}") from error


def _mismatch(chain: BoundChain, step: BoundStep, samples: list[Sample], *, strict: bool = False) -> str | None:
    """In the step's columns, leaving out the rows that are rejected now.

    Unless `strict`, it passes if no row is left, and so does a column that differs from one scoring to the next.
    """
    scorer = chain.prepare().open()
    score = partial(scorer.score, briefs=chain.stewards({}).brief(0))

    def scored(rows: Rows) -> Rows:
        return Rows.concat([made.select(step.writes or ()) for _, made in scorer.isolating(rows, score)])

    def attempt() -> str | None:
        results = [(rows, stored, made) for rows, stored in _in_time(samples) if len(made := scored(rows))]
        if not results:
            return "no row could be scored" if strict else None
        columns = Rows.concat([made for _, _, made in results]).columns
        for name in step.writes or ():
            found = columns[name]
            stored = pa.concat_arrays([take(stored, made.origin)[name] for _, stored, made in results])
            if differs(stored, found, step.leeway):
                again = (scored(rows.take(made.origin)).columns[name] for rows, _, made in results)
                if strict or not differs(pa.concat_arrays(list(again)), found, step.leeway):
                    return f"{name} {Difference.of(stored, found).describe(0)}"
        return None

    return until_settled(attempt)


def _in_time(items: list[T]) -> Iterator[T]:
    deadline = time.monotonic() + SECONDS
    return takewhile(lambda _: time.monotonic() < deadline, items)
