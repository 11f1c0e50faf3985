"""What the driver finds out before any worker starts: whether the job can run, and what is left of it."""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from .errors import SpecError
from .keys import Options
from .options import JobOptions
from .output.destinations import Destination, OutputOptions
from .output.folders import Output
from .output.plan import Plan
from .output.recheck import recheck
from .output.resume import Resumption, resume, start_afresh
from .output.stamps import stamps_of
from .output.writer import open_writer
from .sources import Dataset, Reader, Request, open_dataset
from .steps import BoundChain, Chain, Decisions, OwnFiles


@dataclass(frozen=True)
class Preflight:
    options: JobOptions
    dataset: Dataset
    chain: BoundChain
    reader: Reader


def preflight(options: JobOptions, *, afresh: bool = False) -> Preflight:
    """Load the models, list the input and bind the two. Writes nothing, and raises SpecError."""
    output = Output.at(options.output.path).with_state_apart()
    decided = {} if afresh else _decisions(Output.at(options.output.path))
    steps = [step.resumed(decided.get(str(place), {})) for place, step in enumerate(options.steps)]
    chain = Chain(steps, options.folder, options.output.keep, options.output.drop)
    ours = {options.output.path, *map(str, (output.folder, output.states, output.with_state_beside().job))}
    dataset = open_dataset(options.input, chain.wanted, exclude=sorted(ours))
    inside = tuple(f"{folder}/" for folder in ours)
    if named := next((file for file in dataset.files if str(file.location).startswith(inside)), None):
        raise SpecError(f"The input {named.location} lies in this job's own output. Choose another output.path.")
    bound = chain.bind(dataset.schema)
    keeps_all = options.output.keep is None
    request = Request(bound.columns, bound.numbers, bound.required, bound.kept, keeps_all, bound.parses_late)
    return Preflight(options, dataset, bound, dataset.reader(request))


def _decisions(output: Output) -> Decisions:
    """Whatever is wrong with the plan is for `survey` to say."""
    with suppress(SpecError, OSError):
        return plan.decisions if (plan := Plan.load(output)) else {}
    return {}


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
    options, chain, dataset, output = job.options, job.chain, job.dataset, destination.output
    kept = pa.schema([job.reader.schema.field(name) for name in chain.kept])
    try:
        open_writer(pa.MockOutputStream(), pa.Table.from_batches([], kept)).close()
    except pa.ArrowException as error:
        raise SpecError(
            f"Parquet cannot hold one of the kept columns ({error}). Leave it out of output.keep."
        ) from error
    watches = chain.watches(OwnFiles(output.folder, output.states, dataset.files))
    fingerprint = chain.fingerprint | _keys_of("input", options.input, {"path", "allow_missing"})
    fingerprint |= _keys_of("output", options.output, set(OutputOptions.model_fields))
    fingerprint |= {name: watch.record for name, watch in watches.items() if watch.record}
    plan = Plan(fingerprint, stamps_of(dataset.files), kept, chain.schema)
    if overwrite:
        return start_afresh(destination, plan, dataset.files)
    used = {*chain.kept, *chain.columns, *chain.required}
    start = resume(destination, plan, dataset, used, watches, allow_missing=options.input.allow_missing)
    if start.was_format_1 and rechecks:
        start.notes.extend(recheck(start, chain, job.reader))
    return start


def _keys_of(section: str, keys: Options, exclude: set[str]) -> dict[str, str]:
    given = keys.model_dump(exclude=exclude, exclude_defaults=True)
    return {f"{section}.{key}": repr(value) for key, value in given.items()}
