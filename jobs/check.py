"""`batchinfer check`: what a job would do, shown on a sample."""

import itertools
import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..pipeline.errors import JobError, SpecError
from ..pipeline.options import JobOptions
from ..pipeline.preflight import Preflight, preflight
from ..pipeline.sources import Dataset
from ..pipeline.steps.chain import BoundRecipe
from ..pipeline.steps.feeds.notes import Scored
from ..pipeline.steps.scorer import PreparedRecipe, Scorer, score_isolating
from ..pipeline.steps.tolerance.difference import compare
from ..pipeline.steps.tolerance.precisions import Guards
from ..pipeline.wording import count, duration, rate, size
from ..pipeline.workers.cpus import usable_cpus
from .precision_table import compare_precisions
from .reference import compare_with_reference
from .sample import PLACES, Sample, read_sample, score_sample
from .terminal import say_headline, say_sections

SAMPLE_SECONDS = 4
TIMED_SECONDS = 1
TIMED_ROWS = 500_000
ROWS_SHOWN = 3
ITEMS_SHOWN = 4
CHARACTERS_SHOWN = 40


def check_job(options: JobOptions, rows: int, against: Path | None, tolerance: float) -> int:
    """Print the report, and return the exit code."""
    checked = preflight(options)
    dataset, recipe = checked.dataset, checked.recipe
    say_sections({"input": [_describe_input(dataset)], "bindings": recipe.explain()})
    batches = read_sample(checked.reader, dataset.files, rows, places=1 if against else PLACES)
    scorer = _open(recipe.prepare(every_precision=True))
    sample = score_sample(scorer.score, batches, math.inf if against else SAMPLE_SECONDS)
    if not sample.rows:
        say_headline("Ready:", "green", "but the input has no rows")
        return 0
    scored, rejections = Scored.concat(sample.results), list(itertools.islice(sample.rejections(), ROWS_SHOWN))
    if not len(scored.table):
        raise JobError("\n  ".join([f"None of the sample's {count(sample.rows, 'row')} can be scored:", *rejections]))
    workers = options.run.workers or usable_cpus()
    precisions, guards = compare_precisions(checked, scorer, workers)
    sections = {
        "output": _describe_columns(scored.table),
        "data": scored.findings.lines() or [f"nothing odd in {count(sample.rows, 'row')}"],
        "rejected": [f"{len(scored.errors):,} of {count(sample.rows, 'row')}", *rejections] if rejections else [],
        "ONNX Runtime": _beside_onnx_runtime(recipe, sample, scored, tolerance),
        "precision": precisions,
        "estimate": _estimate(checked, scorer, guards, workers),
    }
    say_sections(sections)
    if against and not _agrees_with(against, scored, recipe, dataset, tolerance):
        say_headline("Differs:", "red", f"the scores are not those of {against}, within --tolerance {tolerance:g}")
        return 1
    word, colour = ("Ready, with rejected rows:", "yellow") if rejections else ("Ready:", "green")
    say_headline(word, colour, f"scored {count(len(scored.table), 'row')} and wrote nothing")
    return 0


def _open(recipe: PreparedRecipe) -> Scorer:
    try:
        return recipe.open()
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


def _beside_onnx_runtime(recipe: BoundRecipe, sample: Sample, scored: Scored, tolerance: float) -> list[str]:
    try:
        scorer = _open(recipe.prepare(optimize=False))
    except JobError as error:
        return [f"cannot run this job: {error}"]
    stock = Scored.concat([score_isolating(scorer.score, batch) for batch in sample.batches])
    if rows := stock.errors.keys() ^ scored.errors.keys():
        return [
            f"disagrees on whether {count(len(rows), 'row')} can be scored: {(stock.errors | scored.errors)[min(rows)]}"
        ]
    lines = []
    for name in (name for name in scored.table.column_names if name not in recipe.kept):
        difference = compare(scored.table[name].combine_chunks(), stock.table[name].combine_chunks())
        lines.append(f"{name}: {difference.describe(tolerance) if difference else 'differs in shape'}")
    return lines


def _estimate(checked: Preflight, scorer: Scorer, guards: Guards, workers: int) -> list[str]:
    """From reading, scoring and encoding rows once more, now that the model is warm."""
    start = time.perf_counter()
    batches = read_sample(checked.reader, checked.dataset.files, TIMED_ROWS)
    sample = score_sample(partial(scorer.score, guards=guards), batches, TIMED_SECONDS)
    table = Scored.concat(sample.results).table
    overhead, sample_bytes = _parquet_bytes(table[:1]), _parquet_bytes(table)
    speed, rows = sample.rows / (time.perf_counter() - start), _total_rows(checked.dataset)
    return [
        f"about {duration(rows / speed / workers)} after start-up, on {count(workers, 'worker')} at {rate(speed)} each",
        f"about {size(overhead + (sample_bytes - overhead) * rows / sample.rows)} of output",
    ]


def _parquet_bytes(table: pa.Table) -> int:
    pq.write_table(table, sink := pa.MockOutputStream())
    return sink.size()


def _agrees_with(file: Path, scored: Scored, recipe: BoundRecipe, dataset: Dataset, tolerance: float) -> bool:
    matched, differences = compare_with_reference(str(file.absolute()), scored, recipe.kept, dataset.schema.names)
    lines = [
        f"{name}: {difference.describe(tolerance) if difference else 'no result has this type and shape'}"
        for name, difference in differences.items()
    ]
    say_sections({"reference": [matched, *lines]})
    return all(difference and not difference.rows_over(tolerance) for difference in differences.values())
