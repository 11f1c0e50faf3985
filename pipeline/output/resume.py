"""Compare an output with the job that is submitted to it: what stays, what goes, and what is left. Changes nothing."""

import secrets
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import SpecError
from ..rows.names import listed
from ..sources import Dataset, Layout, Position, Reader, Span
from ..steps import Watch
from . import refusals
from .destinations import Destination
from .folders import FORMAT_VERSION, Output
from .numbering import Numbering
from .parts import Part, rejected_names
from .plan import START_AFRESH, Plan
from .scope import Pending, Scope
from .stamps import Stamp, recognize, with_samples
from .status import Status


@dataclass(frozen=True)
class Resumption:
    destination: Destination
    plan: Plan
    scope: Scope
    pending: Pending | None
    """None where there is nothing to record, or to take off the record."""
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

    def is_outside(self, part: Part) -> bool:
        """Whether `input.where` has none of its rows."""
        return not any(self.scope.touches(self.plan.files[number]) for number in part.span.files)

    def gaps_before(self, limit: int, reader: Reader) -> list[Span]:
        """Those among the first `limit` rows of the input."""
        files, finished = self.layout.files, Counter[int]()
        for part in self.done:
            if part.span.start.file not in files and not self.is_outside(part):
                finished[part.span.start.file] += part.rows_read
        for number in sorted({*files, *finished}):
            rows = files[number].rows if number in files else finished[number]
            rows = sum(map(len, reader.read(files[number], 0, limit + 1))) if rows is None else rows
            if rows >= limit:
                end = Position(number, limit) if rows > limit else Position(number + 1)
                return [Span(start, min(stop, end)) for start, stop in self.gaps if start < end]
            limit -= rows
        return self.gaps


def start_afresh(destination: Destination, fresh: Plan, dataset: Dataset, owed: Sequence[Any] = ()) -> Resumption:
    output, parts, numbering = destination.output, destination.committed(), Numbering([], [])
    stale = {*parts, *rejected_names(output), *output.read_discarded()}
    numbering.add(dataset, fresh.files, [[]] * len(fresh.files), (scope := Scope(dataset, owed)).boxes)
    return replace(_resumption(destination, fresh, dataset, scope, numbering, [], stale), is_overwrite=bool(parts))


def resume(
    destination: Destination, fresh: Plan, dataset: Dataset, used: Collection[str], watches: Mapping[str, Watch]
) -> Resumption:
    """`fresh` is the job's plan with a stamp for each file, and `used` the columns that it reads or keeps."""
    output, files, options = destination.output, dataset.files, dataset.options
    discarded, owed = output.read_discarded(), Pending.load(output).owed
    if discarded.issuperset(destination.names()):
        return start_afresh(destination, fresh, dataset, owed)
    recorded = Plan.load(output)
    parts = {name: part for name, part in destination.committed().items() if name not in discarded}
    if recorded is None or any(part and part.job != recorded.job for part in parts.values()):
        raise SpecError(f"{output.folder} holds scores that {output.job} has no record of. {START_AFRESH}")

    stamps, numbers = recognize(recorded.files, fresh.files, files)
    now = {number: stamp for stamp, own in zip(fresh.files, numbers, strict=True) for number in own}
    changed = {number for number, stamp in now.items() if not stamps[number].is_as(stamp)}
    new = [file for file, own in zip(files, numbers, strict=True) if not own]
    arrivals = [file for file, own in zip(files, numbers, strict=True) if changed.issuperset(own)]
    scored = {n for part in parts.values() if part for n in part.span.files if stamps[n].name}
    gone = scored - now.keys()
    refusals.check_same_names(output, [(recorded.files[n].name, stamps[n].name) for n in sorted(scored)], dataset, used)
    refusals.check_same_columns(output, recorded, fresh, dataset, arrivals)
    refusals.check_same_job(output, recorded, fresh, dataset, watches)

    drops = dataset.is_table and not options.allow_missing if options.drop_missing is None else options.drop_missing
    scope, rejections = Scope(dataset, owed), rejected_names(output)
    retries = Status.load(output).exit_code == 3
    again = {name for name, p in parts.items() if p and p.rows_rejected and (retries or name not in rejections)}
    outdated, kept = (changed | gone, set()) if drops else (changed, gone)
    done = _staying(list(filter(None, parts.values())), stamps, scope, outdated, kept, again)
    missed = [stamps[number] for number in sorted(gone) if scope.touches(stamps[number])]
    if not drops:
        refusals.check_gone(output, recorded, missed, new, allow_missing=options.allow_missing)
    elif not (now or options.drop_missing):
        refusals.check_same_table(output, missed, dataset)

    stale = (parts.keys() - {part.name for part in done}) | (rejections - {p.name for p in done if p.rows_rejected})
    numbering = Numbering(stamps, done)
    numbering.add(dataset, fresh.files, numbers, scope.boxes)
    if is_format_1 := recorded.version == 1:
        numbering.stamps = with_samples(numbering.stamps, numbering.files)
    plan = replace(recorded, fingerprint=fresh.fingerprint, version=FORMAT_VERSION)
    start = _resumption(destination, plan, dataset, scope, numbering, done, stale | discarded)
    counts = {
        "new": len({file.name for file in new if file.name} & {file.name for file in numbering.files.values()}),
        "changed": len({stamps[number].place for number in changed & scored if scope.touches(stamps[number])}),
        f"gone, with their scores {'deleted' if drops else 'kept'}": len({stamp.place for stamp in missed}),
    }
    start.notes.extend(f"Input files that are {kind}: {count:,}" for kind, count in counts.items() if count)
    if scope.boxes[1:]:
        start.notes.append("Some rows outside input.where are scored too, as their old scores had to go.")
    return replace(start, is_recorded=start.plan == recorded, was_format_1=is_format_1)


def _staying(
    parts: list[Part], stamps: list[Stamp], scope: Scope, outdated: set[int], kept: set[int], again: set[str]
) -> list[Part]:
    """A part goes if the scope has some of its rows that are `outdated`, or to be scored `again`.

    The files that are `kept` have gone from the input, so their scores cannot be had again.
    """
    going, doubts, reached = [], {}, Position(0)
    for part in parts:
        numbers = part.span.files
        if part.span.start < reached:  # only two drivers at once can cause it
            going.append(part)
            continue
        reached, is_wanted = part.span.stop, part.name in again and kept.isdisjoint(numbers)
        if causes := numbers if is_wanted else outdated.intersection(numbers):
            doubts[part] = [stamps[number] for number in causes]
    gone = set()
    while going := going + [part for part, causes in doubts.items() if any(map(scope.touches, causes))]:
        for part in going:
            if lost := kept.intersection(part.span.files):
                raise SpecError(
                    f"{part.name} must be scored again, as one of its files has changed, but it also holds the only "
                    f"scores of {listed([stamps[n].name for n in lost], 5)}, which has gone. {START_AFRESH}"
                )
            for number in (number for number in part.span.files if stamps[number].name):
                scope.cover(stamps[number])
            doubts.pop(part, None)
        gone, going = gone.union(going), []
    return [part for part in parts if part not in gone]


def _resumption(
    destination: Destination,
    plan: Plan,
    dataset: Dataset,
    scope: Scope,
    numbering: Numbering,
    done: list[Part],
    stale: set[str],
) -> Resumption:
    output, options = destination.output, dataset.options
    apart = bool(dataset.is_table or options.where or options.drop_missing or destination.options.partition_by)
    pending = Pending(Pending.input_of(options), dataset.version, scope.owed)
    pending = pending if pending.version or pending.owed or output.pending.info().is_file else None
    plan, gaps = replace(plan, files=numbering.stamps), list(numbering.gaps(apart=apart))
    notes = [f"Read version {dataset.version} of the table."] if dataset.version else []
    layout, edition = Layout(numbering.files), _edition(output, stale)
    start = Resumption(destination, plan, scope, pending, layout, gaps, done, sorted(stale), edition, notes)
    if options.where and not start.rows_left and all(start.is_outside(part) for part in done if part.rows_read):
        notes.append("No row of the input matches input.where.")
    return start


def _edition(output: Output, stale: Collection[str]) -> str:
    """A stalled driver's deletion may reach a store at any later time, so no name there is ever used again."""
    if output.folder.is_local or not (stale or output.discarded.info().is_file):
        return ""
    return f"-{secrets.token_hex(4)}"
