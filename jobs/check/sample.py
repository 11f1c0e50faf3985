"""Scoring a few of a job's rows in this process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ...pipeline.rows.findings import Findings
from ...pipeline.rows.rows import Rows
from ...pipeline.sources import ShardRows
from ...pipeline.steps.scorer import Scorer
from ...pipeline.steps.steward import Briefs, until_settled


@dataclass
class Sample:
    source: ShardRows
    rows: int = 0
    parts: list[Rows] = field(default_factory=list)

    @property
    def rejections(self) -> list[str]:
        rejected = sorted(item for part in self.parts for item in part.rejected.items())
        places = ((*self.source.place_of(row), reason) for row, reason in rejected)
        return [f"{piece.file.name}, row {row}: {reason}" for piece, row, reason in places]

    @property
    def findings(self) -> Findings:
        return sum((part.findings for part in self.parts), self.source.findings(self.rows))


def score_sample(scorer: Scorer, briefs: Briefs, source: Callable[[], ShardRows], most: int, seconds: float) -> Sample:
    """In growing batches, until `seconds` have passed: a slow model is tried on fewer rows."""

    def attempt() -> Sample:
        sample, deadline = Sample(source()), time.monotonic() + seconds
        while sample.rows < most and (batch := sample.source.take(min(sample.rows + 1, most - sample.rows))):
            for given, scored in scorer.isolating(batch, partial(scorer.score, briefs=briefs)):
                sample.rows += len(given)
                sample.parts.append(scored)
                if time.monotonic() > deadline:
                    return sample
        return sample

    return until_settled(attempt)
