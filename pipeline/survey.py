"""What the driver finds out about the input and output before and after scoring."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq

from .errors import JobError, SpecError
from .options import JobOptions
from .output.folders import Output
from .output.parts import open_writer
from .output.plan import Plan
from .output.resume import REMOTE_THREADS, Resumption, rejected_names, resume, start_afresh
from .output.stamps import stamps_of
from .output.status import Status
from .preflight import Preflight
from .sources import InputFile, Layout, Position, Reader, Span
from .steps.python.files import StepFiles
from .steps.python.step import PythonOptions
from .steps.watch import OwnFiles
from .storage.locations import is_same_time

SHOWN_REASONS = 5
COUNTED_REASONS = 1000  # reasons may quote their rows, so there can be as many as there are rows


def survey(options: JobOptions, job: Preflight, *, overwrite: bool) -> Resumption:
    """What this submit has to do. The caller holds the lock."""
    kept = pa.schema([job.reader.schema.field(name) for name in job.chain.kept])
    try:
        open_writer(pa.MockOutputStream(), pa.Table.from_batches([], kept)).close()
    except pa.ArrowException as error:
        raise SpecError(
            f"Parquet cannot hold one of the kept columns ({error}). Leave it out of output.keep."
        ) from error
    reading = options.input.model_dump(exclude={"path", "allow_missing"}, exclude_defaults=True)
    fingerprint = job.chain.fingerprint | {f"input.{key}": repr(value) for key, value in reading.items()}
    files = job.dataset.files
    own = OwnFiles(job.output.folder, job.output.states, files)
    watches = {
        f"step {number} files" if len(options.steps) > 1 else "files": StepFiles(
            step.python, step.model_extra or {}, step.run.ignore_files, options.folder, own
        )
        for number, step in enumerate(options.steps, 1)
        if isinstance(step, PythonOptions)
    }
    fingerprint |= {name: watch.record for name, watch in watches.items() if watch.record}
    plan = Plan(fingerprint, stamps_of(files), kept, job.chain.schema)
    if overwrite:
        return start_afresh(job.output, plan, files)
    used, retry = {*job.chain.kept, *job.chain.columns, *job.chain.required}, Status.load(job.output).exit_code == 3
    return resume(
        job.output, plan, job.dataset, used, watches, allow_missing=options.input.allow_missing, retry_rejected=retry
    )


def gaps_before(limit: int, gaps: list[Span], layout: Layout, reader: Reader) -> list[Span]:
    """The gaps among the first `limit` rows of the input."""
    for number, file in sorted(layout.files.items()):
        rows = sum(map(len, reader.read(file, 0, limit + 1))) if file.rows is None else file.rows
        if rows >= limit:
            end = Position(number, limit) if rows > limit else Position(number + 1)
            return [Span(start, min(stop, end)) for start, stop in gaps if start < end]
        limit -= rows
    return gaps


def check_unchanged(layout: Layout, scored: list[Span]) -> None:
    """A file that was rewritten while it was read may have given some rows of each version."""

    def check(file: InputFile) -> None:
        info = file.location.info()
        if info.size != file.size or not is_same_time(info.mtime_ns, file.mtime_ns):
            raise JobError(f"{file.name} changed while the job ran. Submit again to score it as it now is.")

    files = [layout.files[number] for number in {number for span in scored for number in span.files}]
    with ThreadPoolExecutor(REMOTE_THREADS) as threads:
        # An image in a store is read in one request, and may have been forbidden.
        list(threads.map(check, (file for file in files if not file.location.is_local and file.rows != 1)))
    list(map(check, (file for file in files if file.location.is_local)))


def commonest_reasons(output: Output) -> dict[str, int]:
    counts = Counter[str]()
    for name in sorted(rejected_names(output)):
        file = output.rejected_file(name)
        with file.fs.open_input_file(file.path) as source:
            for batch in pq.ParquetFile(source).iter_batches(columns=["_error"]):
                counts.update(batch.column(0).to_pylist())
                counts = Counter(dict(counts.most_common(COUNTED_REASONS)))
    return dict(counts.most_common(SHOWN_REASONS))
