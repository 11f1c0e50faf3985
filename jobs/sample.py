"""Scoring a few of a job's rows in this process."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from ..pipeline.sources import InputFile, Reader
from ..pipeline.sources.reading import ShardRows
from ..pipeline.sources.spans import Piece
from ..pipeline.steps.feeds.notes import Scored
from ..pipeline.steps.scorer import score_isolating

PLACES = 8


@dataclass
class Sample:
    batches: list[pa.RecordBatch] = field(default_factory=list)
    results: list[Scored] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(map(len, self.batches))

    def rejections(self) -> Iterator[str]:
        for batch, scored in zip(self.batches, self.results, strict=True):
            for row, reason in scored.errors.items():
                yield f"{batch['_file'][row]}, row {batch['_row'][row]}: {reason}"


def score_sample(
    score: Callable[[pa.RecordBatch], Scored], batches: Iterator[pa.RecordBatch], seconds: float
) -> Sample:
    """Stops once `seconds` have passed, so a slow model is tried on fewer rows."""
    sample, deadline = Sample(), time.monotonic() + seconds
    for batch in batches:
        sample.batches.append(batch)
        sample.results.append(score_isolating(score, batch))
        if time.monotonic() > deadline:
            break
    return sample


def read_sample(reader: Reader, files: list[InputFile], rows: int, places: int = PLACES) -> Iterator[pa.RecordBatch]:
    """Up to `rows` rows in growing batches, from files spread over the input. With one place, the first rows."""
    step = max(1, -(-len(files) // places))
    groups = (files[start : start + min(step, rows)] for start in range(0, len(files), step))
    sources = [ShardRows(reader, [Piece(i, file, 0, None) for i, file in enumerate(group)]) for group in groups]
    for size in (2**power for power in itertools.count()):
        for source in list(sources):
            if (batch := source.take(min(size, rows))) is None:
                sources.remove(source)
                continue
            yield batch
            if not (rows := rows - len(batch)):
                return
        if not sources:
            return
