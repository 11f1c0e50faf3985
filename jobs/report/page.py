"""`batchinfer report`: one HTML page about a job's last run and its output."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from ...pipeline.errors import JobError, SpecError
from ...pipeline.output.folders import Output
from ...pipeline.output.parts import commonest_reasons
from ...pipeline.output.plan import Plan
from ...pipeline.output.reporter import Entry, History, read_history
from ...pipeline.output.status import Status, read_status
from ...pipeline.storage.files import files_under
from ...pipeline.storage.locations import Location
from ...pipeline.wording import count, duration
from ..terminal import describe_rows
from . import charts
from .charts import Html, tag
from .distributions import card, leaves
from .drift import against
from .partitions import by_partition
from .stored import Stored

PERIODS = 60
MOST_CHARTS = 300


def write_report(output_path: str, destination: str | None, earlier: str | None = None) -> Location:
    """The default destination is beside the job's other state. `earlier` is an output to compare with."""
    output, status = Output.at(output_path), read_status(output_path)
    if status.state == "not started":
        raise SpecError(f"No job has run on {output.folder}, so there is nothing to report. Submit it first.")
    file = Location.parse(destination) if destination else output.job / "report.html"
    if str(file).startswith(f"{output.folder}/"):
        raise SpecError(f"{output.folder} may hold only the job's parts. Write the report elsewhere.")
    try:
        text = _page(output, status, read_history(output) or History(), earlier)
    except pa.ArrowException as error:
        raise JobError(f"Cannot read the output in {output.folder}: {error}") from error
    with file.fs.open_output_stream(file.path, compression=None) as stream:
        stream.write(text.encode())
    return file


def _page(output: Output, status: Status, history: History, earlier: str | None) -> str:
    warnings = [tag("li", line) for line in history.findings]
    sections = {
        **_outputs(output, earlier),
        "Rows per second for each worker": _throughput(history.entries),
        "Where the time went": _stages(history.entries),
        "Time in each step": _times(history.step_seconds),
        "Data warnings": [tag("ul", *warnings)] if warnings else [],
        "Rejected rows by reason": _rejections(output, status.progress.rows_rejected if status.progress else 0),
    }
    body = [tag("h1", output.folder), *(tag("p", line) for line in _summary(status, history))]
    for title, parts in sections.items():
        body += [tag("h2", title), *(parts or [tag("p", "None.")])]
    return charts.page(f"batchinfer: {output.folder.name}", body)


def _summary(status: Status, history: History) -> Iterator[str]:
    yield status.state.capitalize() + (f": {describe_rows(status.progress)}." if status.progress else ".")
    if status.error:
        yield status.error
    if entries := history.entries:
        yield (
            f"Speeds, times and warnings are of the run of {datetime.fromtimestamp(history.started, UTC):%F %R} UTC, "
            f"which scored {count(sum(entry.rows for entry in entries), 'row')} in {duration(entries[-1].finished)}."
        )


def _throughput(entries: list[Entry]) -> list[Html]:
    """A shard's rows are spread evenly over the time since its worker finished the last one, or began this one."""
    if not entries:
        return []
    edges = np.linspace(0, max(entry.finished for entry in entries) or 1, PERIODS + 1)
    done, finished = defaultdict(lambda: np.zeros(len(edges))), dict[str, float]()
    for entry in entries:
        began = min(entry.finished - sum(entry.seconds.values()), finished.get(entry.worker, np.inf))
        done[entry.worker] += np.interp(edges, [max(0, began), entry.finished], [0, entry.rows])
        finished[entry.worker] = entry.finished
    rates = {worker: np.diff(rows) / edges[1] for worker, rows in done.items()}
    steps = {worker: list(zip(edges.repeat(2)[1:-1], each.repeat(2), strict=True)) for worker, each in rates.items()}
    return [charts.lines(steps)]


def _stages(entries: list[Entry]) -> list[Html]:
    seconds = Counter[str]()
    for entry in entries:
        seconds.update(entry.seconds)
    return _times(seconds)


def _times(seconds: Counter[str]) -> list[Html]:
    total = seconds.total()
    return [charts.bars(seconds, total, "{:,.2f} s"), tag("p", "Summed over the workers.")] if total else []


def _outputs(output: Output, earlier: str | None) -> dict[str, list[Html]]:
    plan, has_parts = Plan.load(output), any(path.endswith(".parquet") for path, _ in files_under(output.folder))
    if not (plan and plan.schema and has_parts and (stored := Stored(str(output.folder))).files):
        if earlier:
            raise SpecError(f"{output.folder} has no rows yet, so there is nothing to compare.")
        return {"Distribution of each output": []}
    kept = plan.kept.names
    sample = stored.sample([name for name in plan.schema.names if name not in kept and name in stored.schema.names])
    found = leaves(sample)
    grid = tag("div", *itertools.starmap(card, itertools.islice(found.items(), MOST_CHARTS)), class_="grid")
    rows = f"{'all' if len(sample) == stored.rows else 'a sample of'} {count(len(sample), 'row')}"
    more = f" Only the first {MOST_CHARTS} are drawn." * (len(found) > MOST_CHARTS)
    sections = {
        "Drift from the earlier output": against(earlier, stored, kept) if earlier else [],
        "By partition": by_partition(output, stored, kept, sample),
    }
    drawn = [grid, tag("p", f"From {rows}.{more}")] if found else []
    return {title: parts for title, parts in sections.items() if parts} | {"Distribution of each output": drawn}


def _rejections(output: Output, rejected: int) -> list[Html]:
    if not (reasons := commonest_reasons(output)):
        return []
    if (others := rejected - sum(reasons.values())) > 0:
        reasons = reasons | {"(other reasons)": others}
    return [charts.bars(reasons, sum(reasons.values())), tag("p", f"The rows are in {output.rejected}.")]
