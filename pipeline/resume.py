"""Compare an output with the job that is submitted to it: what stays, what goes, and what is left. Changes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby

import pyarrow as pa
import pyarrow.fs as pafs

from .errors import SpecError
from .output import Output, list_folder
from .parts import PART_NAME, Part, describe_change, widens_to
from .plan import START_AFRESH, Plan, Stamp
from .sources import Dataset, InputFile
from .spans import Layout, Position, Span
from .storage import is_passing

REMOTE_THREADS = 32


@dataclass(frozen=True)
class Resumption:
    plan: Plan
    layout: Layout
    gaps: list[Span]
    """The rows that no part covers, in order."""
    done: list[Part] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    """Names to delete from the output and from the rejected rows."""
    changes_output: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def rows_left(self) -> int:
        return sum(map(self.layout.rows, self.gaps))


def start_afresh(output: Output, plan: Plan, files: Sequence[InputFile]) -> Resumption:
    stale = sorted({*read_parts(output), *rejected_names(output)})
    return Resumption(plan, Layout(dict(enumerate(files))), [Span(Position(0), Position(len(files)))], stale=stale)


def resume(output: Output, fresh: Plan, dataset: Dataset, *, allow_missing: bool, retry_rejected: bool) -> Resumption:
    """`fresh` is the plan that the job would have on an empty output."""
    recorded, parts, files = Plan.load(output), read_parts(output), dataset.files
    if not parts:
        return start_afresh(output, fresh, files)
    if recorded is None or any(part and part.job != recorded.job for part in parts.values()):
        raise SpecError(f"{output.folder} holds scores that {output.job} has no record of. {START_AFRESH}")
    _check_same_columns(output, recorded, fresh, dataset)
    _check_same_job(output, recorded, fresh)

    numbers = {stamp.name: number for number, stamp in enumerate(recorded.files)}
    present = {numbers.setdefault(file.name, len(numbers)): file for file in files}
    stamps = [Stamp.of(present[n]) if n in present else recorded.files[n] for n in range(len(numbers))]
    changed = {n for n, stamp in enumerate(recorded.files) if stamp != stamps[n]}
    gone = {n for part in parts.values() if part for n in part.span.files if n not in present}
    if gone and not allow_missing:
        raise SpecError(
            f"{_some(stamps[n].name for n in sorted(gone))} was scored into {output.folder}, and has gone from the "
            "input. If it was renamed or compacted, its rows would be scored twice. "
            f"Set input.allow_missing to keep its scores. Or: {START_AFRESH}"
        )

    rejections = rejected_names(output)
    done: list[Part] = []
    for part in filter(None, parts.values()):
        overlaps = done and part.span.start < done[-1].span.stop  # only two drivers at once can cause it
        wrong = overlaps or not changed.isdisjoint(part.span.files)
        wanted_again = part.rows_rejected and (retry_rejected or part.name not in rejections)
        if lost := gone.intersection(part.span.files) if wrong else None:
            raise SpecError(
                f"{part.name} must be scored again, as one of its files has changed, but it also holds the only "
                f"scores of {_some(stamps[n].name for n in lost)}, which has gone. {START_AFRESH}"
            )
        if not wrong and not (wanted_again and gone.isdisjoint(part.span.files)):
            done.append(part)
    gaps = list(_gaps(done, present))
    if gaps and recorded.schema is None:  # its parts are all empty, and have a stand-in for a schema
        return start_afresh(output, fresh, files)

    stale = (parts.keys() - {part.name for part in done}) | (rejections - {p.name for p in done if p.rows_rejected})
    counts = {
        "new": len(stamps) - len(recorded.files),
        "changed": len(changed),
        "gone, with their scores kept": len(gone),
    }
    notes = [f"Input files that are {kind}: {count:,}" for kind, count in counts.items() if count]
    changes_output = bool(gaps or stale or stamps != recorded.files)
    return Resumption(
        replace(recorded, files=stamps), Layout(present), gaps, done, sorted(stale), changes_output, notes
    )


def check_folder(output: Output) -> list[str]:
    """The names of its parts, in order. Refuses a folder that holds anything else."""
    if output.folder.info().type == pafs.FileType.File:
        raise SpecError(f"{output.folder} is a file. Set output.path to a new or empty folder.")
    entries = [info for info in list_folder(output.folder) if (info.base_name, info.size) != (output.success.name, 0)]
    _refuse_strangers(output, [e.base_name for e in entries if not (e.is_file and PART_NAME.fullmatch(e.base_name))])
    return sorted(info.base_name for info in entries)


def read_parts(output: Output) -> dict[str, Part | None]:
    """In order. A part that has been damaged since it was written is None."""

    def read_part(name: str) -> Part | None:
        try:
            part = Part.read(output.folder / name)
        except (pa.ArrowInvalid, OSError) as error:
            if is_passing(error) or isinstance(error, PermissionError):
                raise
            part = None
            if (output.job / "plan.json").info().is_file:
                return None
        if part is None or (part.job and part.name != name):
            _refuse_strangers(output, [name])
        return part

    names = check_folder(output)
    with ThreadPoolExecutor(1 if output.folder.is_local else REMOTE_THREADS) as threads:
        return dict(zip(names, threads.map(read_part, names), strict=True))


def _refuse_strangers(output: Output, names: list[str]) -> None:
    if names:
        raise SpecError(
            f"{output.folder} holds {_some(sorted(names))}, which batchinfer did not write and will not delete, "
            "even with --overwrite. Set output.path to a new or empty folder."
        )


def rejected_names(output: Output) -> set[str]:
    return {info.base_name for info in list_folder(output.rejected) if PART_NAME.fullmatch(info.base_name)}


def _check_same_columns(output: Output, recorded: Plan, fresh: Plan, dataset: Dataset) -> None:
    if widens_to(fresh.kept, recorded.kept):
        return
    known, odd = set(recorded.files), {field.name: field.type for field in fresh.kept if field not in recorded.kept}
    arrivals = [file for file in dataset.files if Stamp.of(file) not in known]
    culprits = (file for file in arrivals if any(odd.get(f.name) == f.type for f in dataset.schema_of(file)))
    if arrivals:  # else the job has changed, and its fingerprint says how
        raise SpecError(
            f"With {next(culprits, arrivals[0]).name} in the input, the columns of {output.folder} would change: "
            f"{describe_change(recorded.kept, fresh.kept)}. {START_AFRESH}"
        )


def _check_same_job(output: Output, recorded: Plan, fresh: Plan) -> None:
    old, new = recorded.fingerprint, fresh.fingerprint
    if changed := [name for name in old | new if old.get(name) != new.get(name)]:
        lines = "".join(
            f"\n  {name}: was {old.get(name, 'not set')}, is {new.get(name, 'not set')}" for name in changed
        )
        raise SpecError(
            f"{output.folder} holds the scores of a different job. What has changed:{lines}\n{START_AFRESH}"
        )


def _gaps(done: list[Part], present: dict[int, InputFile]) -> Iterator[Span]:
    """What lies between the parts, less the files that have gone."""
    starts = [Position(0), *(part.span.stop for part in done)]
    stops = [*(part.span.start for part in done), Position(max(present) + 1)]
    for start, stop in zip(starts, stops, strict=True):
        for is_present, run in groupby(Span(start, stop).files if start < stop else (), present.__contains__):
            if is_present:
                numbers = list(run)
                yield Span(max(start, Position(numbers[0])), min(stop, Position(numbers[-1] + 1)))


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
