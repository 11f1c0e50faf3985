"""What the driver finds out before any worker starts: whether the job can run, and what is left of it."""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from .errors import SpecError
from .keys import Options
from .options import JobOptions
from .output.destinations import Destination
from .output.folders import Output
from .output.plan import Plan
from .output.recheck import recheck
from .output.resume import Resumption, resume, start_afresh
from .output.scope import Pending
from .output.stamps import stamps_of
from .output.status import Status
from .sources import Dataset, Reader, Request, open_dataset
from .steps import BoundChain, Chain, Decisions, OwnFiles

WHICH_ROWS = {"path", "where", "version", "allow_missing", "drop_missing"}
"""The keys of `input` that do not change a row's result."""


@dataclass(frozen=True)
class Preflight:
    options: JobOptions
    dataset: Dataset
    chain: BoundChain
    reader: Reader

    @property
    def kept(self) -> pa.Schema:
        return pa.schema([self.reader.schema.field(name) for name in self.chain.kept])


def preflight(options: JobOptions, *, afresh: bool = False) -> Preflight:
    """Load the models, list the input and bind the two. Writes nothing, and raises SpecError."""
    output = Output.at(options.output.path).with_state_apart()
    decided = {} if afresh else _decisions(Output.at(options.output.path))
    steps = [step.resumed(decided.get(str(place), {})) for place, step in enumerate(options.steps)]
    chain = Chain(steps, options.folder, options.output.keep, options.output.drop)
    ours = {options.output.path, *map(str, (output.folder, output.states, output.with_state_beside().job))}
    dataset = open_dataset(options.input, chain.wanted, sorted(ours), "" if afresh else _begun(options, output))
    inside = tuple(f"{folder}/" for folder in ours)
    if named := next((file for file in dataset.files if str(file.location).startswith(inside)), None):
        raise SpecError(f"The input {named.location} lies in this job's own output. Choose another output.path.")
    if dataset.version and f"{output.folder.real}/".startswith(f"{dataset.place}/"):
        raise SpecError(f"output.path is in the table {dataset.place}, whose clean-up would delete it. Choose another.")
    bound = chain.bind(
        dataset.schema, OwnFiles(output.folder, output.states, dataset.files), options.output.partition_by
    )
    if options.run.token_budget and bound.least_rows == 1:
        raise SpecError("run.token_budget counts the tokens of a language model, and this job has none.")
    keeps_all = options.output.keep is None
    request = Request(bound.columns, bound.numbers, bound.required, bound.kept, keeps_all, bound.parses_late)
    return Preflight(options, dataset, bound, dataset.reader(request))


def _decisions(output: Output) -> Decisions:
    """Whatever is wrong with the plan is for `survey` to say."""
    with suppress(SpecError, OSError):
        return plan.decisions if (plan := Plan.load(output)) else {}
    return {}


def _begun(options: JobOptions, output: Output) -> str:
    """The version of the table that an unfinished run was reading. A failure with no progress may be its fault."""
    with suppress(OSError):
        if (pending := Pending.load(output)).version and pending.input == Pending.input_of(options.input):
            progress = (status := Status.load(output)).progress
            is_stuck = status.state == "failed" and progress and progress.rows_done == progress.rows_resumed
            return "" if is_stuck else pending.version
    return ""


def preflight_overwrite(options: JobOptions, destination: Destination) -> Preflight:
    """The overwrite goes on record first, since the checks can take minutes. Refusing the job takes it back."""
    output = destination.output
    if not (parts := destination.names()):
        return preflight(options, afresh=True)
    with output.holding() as lock:
        before = output.read_discarded()
        output.save_discarded(lock, before.union(parts))
        try:
            return preflight(options, afresh=True)
        except SpecError:
            output.save_discarded(lock, before)
            raise


def survey(job: Preflight, destination: Destination, *, overwrite: bool, rechecks: bool = True) -> Resumption:
    """What this submit has to do. It holds for as long as the caller holds the lock."""
    options, chain, dataset, kept = job.options, job.chain, job.dataset, job.kept
    destination.accept(kept, chain.schema)
    fingerprint = chain.fingerprint | _keys_of("input", options.input, WHICH_ROWS)
    fingerprint |= _keys_of("output", options.output, {"path", "keep", "drop"})
    fingerprint |= {name: watch.record for name, watch in chain.watches.items() if watch.record}
    used = {*chain.kept, *chain.columns, *chain.required}
    plan = Plan(fingerprint, stamps_of(dataset, used), kept, chain.schema)
    if overwrite:
        return start_afresh(destination, plan, dataset)
    start = resume(destination, plan, dataset, used, chain.watches)
    if start.was_format_1 and rechecks:
        start.notes.extend(recheck(start, chain, job.reader))
    return start


def _keys_of(section: str, keys: Options, exclude: set[str]) -> dict[str, str]:
    given = keys.model_dump(exclude=exclude, exclude_defaults=True)
    return {f"{section}.{key}": repr(value) for key, value in given.items()}
