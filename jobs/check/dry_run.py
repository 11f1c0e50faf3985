"""`batchinfer check`: what a job would do, shown on a sample."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...pipeline.errors import JobError, SpecError
from ...pipeline.options import JobOptions
from ...pipeline.output.destinations import Destination
from ...pipeline.preflight import Preflight, preflight, survey
from ...pipeline.rows import Rows, table_of
from ...pipeline.sources import (
    Dataset,
    InputFile,
    Layout,
    ShardRows,
    draw_from,
    sample_of,
    selected_files,
    spread_pieces,
)
from ...pipeline.steps import Briefs, PreparedChain, Scorer, Stakes, until_settled
from ...pipeline.wording import count, duration, rate, size, tokens_used
from ...pipeline.workers.cpus import usable_cpus
from ..terminal import say_headline, say_sections
from .reference import agrees_with

SAMPLE_ROWS, SAMPLE_SECONDS = 2000, 0.3
LEAST_ROWS, LEAST_ROWS_SECONDS = 16, 4
DEAR_ROWS = 12  # where each costs seconds or money
TIMED_SECONDS = 0.15
TIMED_ROWS = 500_000
ROWS_SHOWN = 3
ITEMS_SHOWN = 4
CHARACTERS_SHOWN = 40

Source = Callable[[], ShardRows]
"""Gives the same rows anew each time."""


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


def check_job(options: JobOptions, rows: int | None, against: Path | None, tolerance: float) -> int:
    """Print the report, and return the exit code. With no `rows`, the sample is one that is soon scored."""
    checked = preflight(options)
    dataset, chain, reader = checked.dataset, checked.chain, checked.reader
    destination, files = options.output.destination(), selected_files(dataset)
    destination.accept(checked.kept, chain.schema)
    layout, workers = Layout(dict(enumerate(files))), options.run.workers or usable_cpus()
    total_rows, (rows_left, next_submit) = layout.total_rows, _rows_left(checked, destination, layout.total_rows)
    say_sections({"input": [_describe_input(dataset, files, total_rows), next_submit], "bindings": chain.explain()})
    scorer, stewards = _open(chain.prepare(thorough=True)), chain.stewards({}, thorough=True)
    from_the_start = partial(ShardRows.of, reader, list(layout.pieces(layout.whole)))
    briefs = stewards.brief(LEAST_ROWS_SECONDS if rows or against else SAMPLE_SECONDS)
    is_dear, started = chain.least_rows > 1, time.perf_counter()
    if against:
        sample = _score(scorer, briefs, from_the_start, rows or SAMPLE_ROWS, math.inf, chain.least_rows)
    else:
        rows = rows or (DEAR_ROWS if is_dear else None)
        rows, seconds = (rows, math.inf) if rows else (_rows_in_time(scorer, from_the_start), 2 * LEAST_ROWS_SECONDS)
        spread = partial(sample_of, reader, spread_pieces(layout, rows))
        sample = _score(scorer, briefs, spread, rows, seconds, chain.least_rows)
    cost = is_dear and _cost(checked, rows_left, scorer, sample, time.perf_counter() - started, workers)
    stewards.take_back(briefs)
    if not sample.rows:
        say_headline(
            "Ready:", "green", "but no row matches input.where" if options.input.where else "but the input has no rows"
        )
        return 0
    table, rejections, tried = table_of(sample.parts), sample.rejections, count(sample.rows, "row")
    if len(rejections) == sample.rows:
        raise JobError("\n  ".join([f"None of the sample's {tried} can be scored:", *rejections[:ROWS_SHOWN]]))
    if questions := stewards.questions(Stakes(layout.total_rows, layout.total_rows, workers)):
        pieces = spread_pieces(layout, max(each.sample_rows for each in questions.values()))
        stewards.learn(scorer.answer(questions, partial(draw_from, reader, pieces)))
    findings = sum((part.findings for part in sample.parts), sample.source.findings(sample.rows))
    sections = {
        "output": _describe_columns(table),
        "data": [*findings.lines(), *destination.warnings(table)] or [f"nothing odd in {tried}"],
        "rejected": [f"{len(rejections):,} of {tried}", *rejections[:ROWS_SHOWN]] if rejections else [],
        **stewards.report(),
        "estimate": cost or _estimate(scorer, stewards.brief(0), from_the_start, rows_left or total_rows, workers),
    }
    say_sections(sections)
    if against and not agrees_with(against, sample.parts, chain.kept, dataset.schema.names, tolerance):
        say_headline("Differs:", "red", f"the scores are not those of {against}, within --tolerance {tolerance:g}")
        return 1
    if stewards.found_fault:
        say_headline("Differs:", "red", "a run would give the right results, but not on the engine; see the notes")
        return 1
    word, colour = ("Ready, with rejected rows:", "yellow") if rejections else ("Ready:", "green")
    say_headline(word, colour, f"scored {count(sample.rows - len(rejections), 'row')} and wrote nothing")
    return 0


def _score(scorer: Scorer, briefs: Briefs, source: Source, most: int, seconds: float, least: int = 1) -> Sample:
    """In growing batches, until `seconds` have passed: a slow model is tried on fewer rows."""

    def attempt() -> Sample:
        sample, deadline = Sample(source()), time.monotonic() + seconds
        while sample.rows < most and (batch := sample.source.take(min(sample.rows + least, most - sample.rows))):
            with sample.source.naming_files(batch):
                for given, scored in scorer.isolating(batch, partial(scorer.score, briefs=briefs)):
                    sample.rows += len(given)
                    sample.parts.append(scored)
                    if time.monotonic() > deadline:
                        return sample
        return sample

    return until_settled(attempt)


def _rows_in_time(scorer: Scorer, source: Source) -> int:
    """So that the sample of a slow model is still spread over the whole input."""
    _score(scorer, {}, source, 1, 0)
    started = time.perf_counter()
    speed = max(_score(scorer, {}, source, SAMPLE_ROWS, SAMPLE_SECONDS / 8).rows, 1) / (time.perf_counter() - started)
    return math.ceil(min(SAMPLE_ROWS, max(speed * SAMPLE_SECONDS, min(LEAST_ROWS, speed * LEAST_ROWS_SECONDS))))


def _open(chain: PreparedChain) -> Scorer:
    try:
        return chain.open()
    except JobError:
        raise
    except Exception as error:  # from the constructor of a Python step
        raise SpecError(f"Cannot start the job's steps. {type(error).__name__}: {error}") from error


def _rows_left(job: Preflight, destination: Destination, total: int) -> tuple[int, str]:
    try:
        rows = survey(job, destination, overwrite=False, rechecks=False).rows_left
        return rows, f"the next submit would score {count(rows, 'row')}"
    except (SpecError, OSError):
        return total, f"the output cannot be resumed; with --overwrite, a submit would score {count(total, 'row')}"


def _describe_input(dataset: Dataset, chosen: list[InputFile], rows: int) -> str:
    about = "about " if any(file.rows is None for file in chosen) else ""
    files = f"{count(len(chosen), 'file')} ({size(sum(file.size for file in chosen))})"
    files += f" of version {dataset.version}" if dataset.version else ""
    skipped = f"; {count(dataset.skipped, 'other file')} skipped" if dataset.skipped else ""
    return f"{about}{count(rows, 'row')} in {files}{skipped}"


def _describe_columns(table: pa.Table) -> list[str]:
    """Each column's type and first values."""
    lines = []
    for name, column in zip(table.column_names, table[:ROWS_SHOWN].columns, strict=True):
        try:
            values = [_brief(value) for value in column.to_pylist()]
        except (ValueError, OverflowError):  # Arrow has dates and times that Python has not
            values = ["'...'"]
        if column.type.num_fields:
            lines += [f"{name}: {column.type}", *(f"    {value}" for value in values)]
        else:
            lines.append(f"{name}: {column.type} = {', '.join(values)}")
    return lines


def _brief(value: Any) -> str:
    match value:
        case float():
            return f"{value:.6g}"
        case list():
            return f"[{_first_items(map(_brief, value), len(value))}]"
        case dict():
            items = (f"{name}: {_brief(item)}" for name, item in value.items())
            return f"{{{_first_items(items, len(value))}}}"
        case str() | bytes():
            return repr(value[:CHARACTERS_SHOWN]) + "..." * (len(value) > CHARACTERS_SHOWN)
    return "null" if value is None else str(value)


def _first_items(items: Iterator[str], total: int) -> str:
    more = f", and {total - ITEMS_SHOWN:,} more" if total > ITEMS_SHOWN else ""
    return ", ".join(itertools.islice(items, ITEMS_SHOWN)) + more


def _estimate(scorer: Scorer, briefs: Briefs, source: Source, rows: int, workers: int) -> list[str]:
    """From reading, scoring and encoding rows once more, now that the model is warm."""
    start = time.perf_counter()
    sample = _score(scorer, briefs, source, TIMED_ROWS, TIMED_SECONDS)
    table = table_of(sample.parts)
    overhead, sample_bytes = _parquet_bytes(table[:1]), _parquet_bytes(table)
    speed = sample.rows / (time.perf_counter() - start)
    return [
        f"about {duration(rows / speed / workers)} after start-up, on {count(workers, 'worker')} at {rate(speed)} each",
        f"about {size(overhead + (sample_bytes - overhead) * rows / sample.rows)} of output",
    ]


def _cost(job: Preflight, rows: int, scorer: Scorer, sample: Sample, seconds: float, workers: int) -> list[str]:
    """Of the rows that are left, going by the sample alone."""
    lines = []
    samples, at_once = rows / max(sample.rows, 1), job.chain.least_rows
    if rows and scorer.tokens:
        lines.append(f"about {tokens_used({kind: each * samples for kind, each in scorer.tokens.items()})}")
    if rows and job.chain.waits:
        speedup = max(min(at_once, rows) / max(sample.rows, 1), 1)
        lines.append(f"about {duration(seconds * samples / speedup)}, if the server is as quick under a full load")
    elif rows:
        lines.append(f"about {duration(seconds * samples / workers)} after start-up, on {count(workers, 'worker')}")
    return lines or ["no cost"]


def _parquet_bytes(table: pa.Table) -> int:
    pq.write_table(table, sink := pa.MockOutputStream())
    return sink.size()
