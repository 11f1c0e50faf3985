"""When a job may not add to an output, and what the user is told."""

from collections.abc import Collection, Mapping

from ..errors import SpecError
from ..rows.names import listed
from ..sources import Dataset, InputFile, partition_of
from ..steps import Watch
from .folders import FORMAT_VERSION, Output
from .plan import START_AFRESH, Plan
from .stamps import Stamp, find_renamed
from .writer import describe_change, widens_to

CORRECTED = "corrected: "


def check_same_names(output: Output, names: list[tuple[str, str]], dataset: Dataset, used: Collection[str]) -> None:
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


def check_same_columns(
    output: Output, recorded: Plan, fresh: Plan, dataset: Dataset, arrivals: list[InputFile]
) -> None:
    if not arrivals or widens_to(fresh.kept, recorded.kept):  # with none, the fingerprint says what has changed
        return
    odd = {field.name: field.type for field in fresh.kept if field not in recorded.kept}
    culprits = (file for file in arrivals if any(odd.get(f.name) == f.type for f in dataset.schema_of(file)))
    advice = START_AFRESH
    if set(fresh.kept.names) > set(recorded.kept.names):
        advice = f"To carry on with the same columns, list them in output.keep. Or: {advice}"
    raise SpecError(
        f"With {next(culprits, arrivals[0]).name} in the input, the columns of {output.folder} would change: "
        f"{describe_change(recorded.kept, fresh.kept)}. {advice}"
    )


def check_same_job(output: Output, recorded: Plan, fresh: Plan, dataset: Dataset, watches: Mapping[str, Watch]) -> None:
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


def check_gone(output: Output, recorded: Plan, gone: list[Stamp], new: list[InputFile], *, allow_missing: bool) -> None:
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
            f"Set input.allow_missing to keep its scores, or input.drop_missing to delete them. Or: {START_AFRESH}"
        )


def check_same_table(output: Output, gone: list[Stamp], dataset: Dataset) -> None:
    """For when no file is known. A slip in `input.path` must not delete every score."""
    if gone and not any(stamp.place.startswith(f"{dataset.place}/") for stamp in gone):
        raise SpecError(
            f"{output.folder} holds the scores of {gone[0].place or gone[0].name}, and {dataset.place} seems to be "
            f"another table. Set input.drop_missing to replace them. Or: {START_AFRESH}"
        )
