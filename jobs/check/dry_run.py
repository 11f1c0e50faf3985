"""`batchinfer check`: what a job would do, shown on a sample."""

import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...pipeline.errors import JobError, SpecError
from ...pipeline.options import JobOptions
from ...pipeline.preflight import preflight
from ...pipeline.rows.rows import table_of
from ...pipeline.sources import Dataset, Layout, ShardRows, draw_from, sample_of, spread_pieces
from ...pipeline.steps.chain import BoundChain
from ...pipeline.steps.scorer import PreparedChain, Scorer
from ...pipeline.steps.steward import Briefs, Stakes
from ...pipeline.wording import count, duration, rate, size
from ...pipeline.workers.cpus import usable_cpus
from ..terminal import say_headline, say_sections
from .reference import compare_with_reference
from .sample import Sample, score_sample

SAMPLE_SECONDS = 4
TIMED_SECONDS = 1
TIMED_ROWS = 500_000
ROWS_SHOWN = 3
ITEMS_SHOWN = 4
CHARACTERS_SHOWN = 40


def check_job(options: JobOptions, rows: int, against: Path | None, tolerance: float) -> int:
    """Print the report, and return the exit code."""
    checked = preflight(options)
    dataset, chain, reader = checked.dataset, checked.chain, checked.reader
    say_sections({"input": [_describe_input(dataset)], "bindings": chain.explain()})
    layout, workers = Layout(dict(enumerate(dataset.files))), options.run.workers or usable_cpus()
    scorer, stewards = _open(chain.prepare(thorough=True)), chain.stewards({}, thorough=True)
    from_the_start, briefs = partial(ShardRows.of, reader, list(layout.pieces(layout.whole))), stewards.brief(0)
    if against:
        sample = score_sample(scorer, briefs, from_the_start, rows, math.inf)
    else:
        rows = _rows_in_time(scorer, from_the_start, rows)
        spread = partial(sample_of, reader, spread_pieces(layout, rows))
        sample = score_sample(scorer, briefs, spread, rows, 2 * SAMPLE_SECONDS)
    stewards.take_back(briefs)
    if not sample.rows:
        say_headline("Ready:", "green", "but the input has no rows")
        return 0
    table, rejections, tried = table_of(sample.parts), sample.rejections, count(sample.rows, "row")
    if len(rejections) == sample.rows:
        raise JobError("\n  ".join([f"None of the sample's {tried} can be scored:", *rejections[:ROWS_SHOWN]]))
    if questions := stewards.questions(Stakes(layout.total_rows, layout.total_rows, workers)):
        pieces = spread_pieces(layout, max(each.sample_rows for each in questions.values()))
        stewards.learn(scorer.answer(questions, partial(draw_from, reader, pieces)))
    sections = {
        "output": _describe_columns(table),
        "data": sample.findings.lines() or [f"nothing odd in {tried}"],
        "rejected": [f"{len(rejections):,} of {tried}", *rejections[:ROWS_SHOWN]] if rejections else [],
        **stewards.report(),
        "estimate": _estimate(scorer, stewards.brief(0), from_the_start, _total_rows(dataset), workers),
    }
    say_sections(sections)
    if against and not _agrees_with(against, sample, chain, dataset, tolerance):
        say_headline("Differs:", "red", f"the scores are not those of {against}, within --tolerance {tolerance:g}")
        return 1
    if stewards.found_fault:
        say_headline("Differs:", "red", "a run would give the right results, but not on the engine; see the notes")
        return 1
    word, colour = ("Ready, with rejected rows:", "yellow") if rejections else ("Ready:", "green")
    say_headline(word, colour, f"scored {count(sample.rows - len(rejections), 'row')} and wrote nothing")
    return 0


def _rows_in_time(scorer: Scorer, source: Callable[[], ShardRows], most: int) -> int:
    """So that the sample of a slow model is still spread over the whole input."""
    score_sample(scorer, {}, source, 1, 0)
    started = time.perf_counter()
    rows = score_sample(scorer, {}, source, most, SAMPLE_SECONDS / 20).rows
    return min(most, math.ceil(max(rows, 1) * SAMPLE_SECONDS / (time.perf_counter() - started)))


def _open(chain: PreparedChain) -> Scorer:
    try:
        return chain.open()
    except JobError:
        raise
    except Exception as error:  # from the constructor of a Python step
        raise SpecError(f"Cannot start the job's steps. {type(error).__name__}: {error}") from error


def _total_rows(dataset: Dataset) -> int:
    return round(sum(file.estimated_rows for file in dataset.files))


def _describe_input(dataset: Dataset) -> str:
    about = "about " if any(file.rows is None for file in dataset.files) else ""
    files = f"{count(len(dataset.files), 'file')} ({size(sum(file.size for file in dataset.files))})"
    skipped = f"; {count(dataset.skipped, 'other file')} skipped" if dataset.skipped else ""
    return f"{about}{count(_total_rows(dataset), 'row')} in {files}{skipped}"


def _describe_columns(table: pa.Table) -> list[str]:
    """Each column's type and first values."""
    lines = []
    for field, column in zip(table.schema, table[:ROWS_SHOWN].columns, strict=True):
        values = [_brief(value) for value in _python_values(column)]
        if field.type.num_fields:
            lines += [f"{field.name}: {field.type}", *(f"    {value}" for value in values)]
        else:
            lines.append(f"{field.name}: {field.type} = {', '.join(values)}")
    return lines


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):  # Arrow has dates and times that Python has not
        return ["..."]


def _brief(value: Any) -> str:
    match value:
        case float():
            return f"{value:.6g}"
        case list():
            return f"[{_first_items([_brief(item) for item in value[:ITEMS_SHOWN]], len(value))}]"
        case dict():
            items = [f"{name}: {_brief(item)}" for name, item in itertools.islice(value.items(), ITEMS_SHOWN)]
            return f"{{{_first_items(items, len(value))}}}"
        case str() | bytes():
            return repr(value[:CHARACTERS_SHOWN]) + "..." * (len(value) > CHARACTERS_SHOWN)
    return "null" if value is None else str(value)


def _first_items(items: list[str], total: int) -> str:
    return ", ".join(items) + (f", and {total - len(items):,} more" if total > len(items) else "")


def _estimate(scorer: Scorer, briefs: Briefs, source: Callable[[], ShardRows], rows: int, workers: int) -> list[str]:
    """From reading, scoring and encoding rows once more, now that the model is warm."""
    start = time.perf_counter()
    sample = score_sample(scorer, briefs, source, TIMED_ROWS, TIMED_SECONDS)
    table = table_of(sample.parts)
    overhead, sample_bytes = _parquet_bytes(table[:1]), _parquet_bytes(table)
    speed = sample.rows / (time.perf_counter() - start)
    return [
        f"about {duration(rows / speed / workers)} after start-up, on {count(workers, 'worker')} at {rate(speed)} each",
        f"about {size(overhead + (sample_bytes - overhead) * rows / sample.rows)} of output",
    ]


def _parquet_bytes(table: pa.Table) -> int:
    pq.write_table(table, sink := pa.MockOutputStream())
    return sink.size()


def _agrees_with(file: Path, sample: Sample, chain: BoundChain, dataset: Dataset, tolerance: float) -> bool:
    matched, differences = compare_with_reference(str(file.absolute()), sample.parts, chain.kept, dataset.schema.names)
    lines = [
        f"{name}: {difference.describe(tolerance) if difference else 'no result has this type and shape'}"
        for name, difference in differences.items()
    ]
    say_sections({"reference": [matched, *lines]})
    return all(difference and not difference.rows_over(tolerance) for difference in differences.values())
