"""Compare an output with the job that is submitted to it: what stays, what goes, and what is left. Changes nothing."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from ..errors import SpecError
from ..rows.names import listed
from ..sources import Dataset, InputFile, Layout, Position, Reader, Span, partition_of
from ..steps import Watch
from .destinations import Destination
from .folders import FORMAT_VERSION, Output
from .parts import Part, rejected_names
from .plan import START_AFRESH, Plan
from .stamps import Stamp, find_renamed, renumber, with_samples
from .status import Status
from .writer import describe_change, widens_to

CORRECTED = "corrected: "


@dataclass(frozen=True)
class Resumption:
    destination: Destination
    plan: Plan
    layout: Layout
    gaps: list[Span]
    """The rows that no part covers, in order."""
    done: list[Part]
    stale: list[str]
    """Names to delete from the output and from the rejected rows."""
    edition: str
    """Of the parts to come."""
    notes: list[str] = field(default_factory=list)
    is_recorded: bool = False
    """Whether `plan` is the one on record."""
    is_overwrite: bool = False
    """Whether there are parts, and none of them is to stay."""
    was_format_1: bool = False
    """Whether `done` was scored under a plan of format 1, and no later run has recorded its own."""

    @property
    def rows_left(self) -> int:
        return sum(map(self.layout.rows, self.gaps))

    def gaps_before(self, limit: int, reader: Reader) -> list[Span]:
        """Those among the first `limit` rows of the input."""
        for number, file in sorted(self.layout.files.items()):
            rows = sum(map(len, reader.read(file, 0, limit + 1))) if file.rows is None else file.rows
            if rows >= limit:
                end = Position(number, limit) if rows > limit else Position(number + 1)
                return [Span(start, min(stop, end)) for start, stop in self.gaps if start < end]
            limit -= rows
        return self.gaps


def start_afresh(destination: Destination, plan: Plan, files: Sequence[InputFile]) -> Resumption:
    output, parts, numbered = destination.output, destination.committed(), dict(enumerate(files))
    stale = sorted({*parts, *rejected_names(output), *output.read_discarded()})
    plan, gaps = replace(plan, files=with_samples(plan.files, numbered)), [Span(Position(0), Position(len(files)))]
    edition = _edition(output, stale)
    return Resumption(destination, plan, Layout(numbered), gaps, [], stale, edition, is_overwrite=bool(parts))


def resume(
    destination: Destination,
    fresh: Plan,
    dataset: Dataset,
    used: Collection[str],
    watches: Mapping[str, Watch],
    *,
    allow_missing: bool,
) -> Resumption:
    """`fresh` is the plan that the job would have on an empty output, and `used` the columns that it reads or keeps."""
    output, files = destination.output, dataset.files
    if (discarded := output.read_discarded()).issuperset(destination.names()):
        return start_afresh(destination, fresh, files)
    recorded = Plan.load(output)
    parts = {name: part for name, part in destination.committed().items() if name not in discarded}
    if recorded is None or any(part and part.job != recorded.job for part in parts.values()):
        raise SpecError(f"{output.folder} holds scores that {output.job} has no record of. {START_AFRESH}")

    stamps, present = renumber(recorded.files, fresh.files, files)
    changed = {n for n, stamp in enumerate(recorded.files) if not stamp.is_as(stamps[n])}
    arrivals = {n: file for n, file in present.items() if n in changed or n >= len(recorded.files)}
    scored = {n for part in parts.values() if part for n in part.span.files}
    gone = scored - present.keys()
    _check_same_names(output, [(recorded.files[n].name, stamps[n].name) for n in sorted(scored)], dataset, used)
    _check_same_columns(output, recorded, fresh, dataset, list(arrivals.values()))
    _check_same_job(output, recorded, fresh, dataset, watches)
    new = [file for n, file in present.items() if n >= len(recorded.files)]
    _check_gone(output, recorded, [stamps[n] for n in sorted(gone)], new, allow_missing=allow_missing)

    rejections, retry_rejected = rejected_names(output), Status.load(output).exit_code == 3
    done: list[Part] = []
    for part in filter(None, parts.values()):
        overlaps = done and part.span.start < done[-1].span.stop  # only two drivers at once can cause it
        wrong = overlaps or not changed.isdisjoint(part.span.files)
        wanted_again = part.rows_rejected and (retry_rejected or part.name not in rejections)
        if lost := gone.intersection(part.span.files) if wrong else None:
            raise SpecError(
                f"{part.name} must be scored again, as one of its files has changed, but it also holds the only "
                f"scores of {listed([stamps[n].name for n in lost], 5)}, which has gone. {START_AFRESH}"
            )
        if not wrong and not (wanted_again and gone.isdisjoint(part.span.files)):
            done.append(part)

    stale = (parts.keys() - {part.name for part in done}) | (rejections - {p.name for p in done if p.rows_rejected})
    stale = sorted(stale | discarded)
    counts = {"new": len(new), "changed": len(changed), "gone, with their scores kept": len(gone)}
    notes = [f"Input files that are {kind}: {count:,}" for kind, count in counts.items() if count]
    is_format_1 = recorded.version == 1
    stamps = with_samples(stamps, present if is_format_1 else arrivals)
    plan = replace(recorded, fingerprint=fresh.fingerprint, files=stamps, version=FORMAT_VERSION)
    gaps = list(_gaps(done, present))
    start = Resumption(destination, plan, Layout(present), gaps, done, stale, _edition(output, stale), notes)
    return replace(start, is_recorded=plan == recorded, was_format_1=is_format_1)


def _edition(output: Output, stale: list[str]) -> str:
    """A stalled driver's deletion may reach a store at any later time, so no name there is ever used again."""
    if output.folder.is_local or not (stale or output.discarded.info().is_file):
        return ""
    return f"-{secrets.token_hex(4)}"


def _check_same_names(output: Output, names: list[tuple[str, str]], dataset: Dataset, used: Collection[str]) -> None:
    """A file's name is its path under the input root, and so changes with the root."""
    for old, new in names:
        if old == new:
            continue
        before, after = partition_of(old), partition_of(new)
        columns = {column for column, _ in before.items() ^ after.items()} | dataset.naming
        if differing := sorted(column for column in columns if column in used or column in before):
            raise SpecError(
                f"The input's root has changed: {old}, which was scored into {output.folder}, is now called {new}. "
                f"So {', '.join(map(repr, differing))} would mean one thing in the old rows and another in the new. "
                f"Give input.path its former root. Or: {START_AFRESH}"
            )


def _check_same_columns(
    output: Output, recorded: Plan, fresh: Plan, dataset: Dataset, arrivals: list[InputFile]
) -> None:
    if not arrivals or widens_to(fresh.kept, recorded.kept):  # with none, the fingerprint says what has changed
        return
    odd = {field.name: field.type for field in fresh.kept if field not in recorded.kept}
    culprits = (file for file in arrivals if any(odd.get(f.name) == f.type for f in dataset.schema_of(file)))
    raise SpecError(
        f"With {next(culprits, arrivals[0]).name} in the input, the columns of {output.folder} would change: "
        f"{describe_change(recorded.kept, fresh.kept)}. {START_AFRESH}"
    )


def _check_same_job(
    output: Output, recorded: Plan, fresh: Plan, dataset: Dataset, watches: Mapping[str, Watch]
) -> None:
    old, new = recorded.fingerprint, fresh.fingerprint
    if recorded.version == 1:
        # The data set's corrections come and go with its files, so they are no part of a fingerprint.
        new = new | {CORRECTED + name: reason for name, reason in dataset.corrections.items()}
        old = {name: part for name, part in new.items() if name in watches} | old  # it recorded none
    lines = fixes = ""
    for name in (name for name in old | new if old.get(name) != new.get(name)):
        if CORRECTED in name and name not in old:
            fixes += f"\n  {name.replace(CORRECTED, '')}: {new[name]}"
        elif name not in watches:
            lines += f"\n  {name}: was {old.get(name, 'not set')}, is {new.get(name, 'not set')}"
        elif change := watches[name].change(old.get(name, "")):
            lines += f"\n  {name}: {change}"
    if fixes and (recorded.version < FORMAT_VERSION or not lines):
        raise corrected(output, fixes + (f"\nThis has changed too:{lines}" if lines else ""))
    if lines:
        raise SpecError(
            f"{output.folder} holds the scores of a different job. What has changed:{lines}{fixes}\n{START_AFRESH}"
        )


def corrected(output: Output, reasons: str) -> SpecError:
    return SpecError(
        f"{output.folder} was scored by an earlier batchinfer, and this one corrects that job's results:{reasons}\n"
        f"The old scores are untouched, and new ones cannot be mixed with them. {START_AFRESH}"
    )


def _check_gone(
    output: Output, recorded: Plan, gone: list[Stamp], new: list[InputFile], *, allow_missing: bool
) -> None:
    if not gone:
        return
    if recorded.version == 1 and (namesakes := {stamp.name for stamp in gone} & {file.name for file in new}):
        raise SpecError(
            f"{listed(sorted(namesakes), 5)} is not as it was when an earlier batchinfer scored it into "
            f"{output.folder}. That one did not record where its input lay, so this may be another data set. "
            f"{START_AFRESH}"
        )
    if renamed := find_renamed(gone, new):
        raise SpecError(
            f"{renamed[0].place or renamed[0].name} was scored into {output.folder}, and seems to have become "
            f"{renamed[1].location}, whose rows would be scored twice. It was {renamed[0].name} under the input's "
            f"root: submit with it under that name. Or: {START_AFRESH}"
        )
    if not allow_missing:
        raise SpecError(
            f"{listed([s.place or s.name for s in gone], 5)} was scored into {output.folder}, and has gone "
            "from the input. If it was renamed or compacted, its rows would be scored twice. "
            f"Set input.allow_missing to keep its scores. Or: {START_AFRESH}"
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
