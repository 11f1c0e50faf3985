"""Everything that can be checked without Ray and without scoring a row."""

from dataclasses import dataclass

from .errors import SpecError
from .options import JobOptions
from .output.folders import Output
from .output.lock import holding
from .output.plan import read_discarded, save_discarded
from .output.resume import check_folder
from .sources import Dataset, Reader, Request, open_dataset
from .steps.chain import BoundChain, Chain


@dataclass(frozen=True)
class Preflight:
    dataset: Dataset
    chain: BoundChain
    reader: Reader
    output: Output


def preflight(options: JobOptions) -> Preflight:
    """Load the models, list the input and bind the two. Writes nothing, and raises SpecError."""
    output = Output.at(options.output.path).with_state_apart()
    chain = Chain(options.steps, options.folder, options.output.keep, options.output.drop)
    ours = {options.output.path, *map(str, (output.folder, output.states, output.with_state_beside().job))}
    dataset = open_dataset(options.input, chain.wanted, exclude=sorted(ours))
    inside = tuple(f"{folder}/" for folder in ours)
    if named := next((file for file in dataset.files if str(file.location).startswith(inside)), None):
        raise SpecError(f"The input {named.location} lies in this job's own output. Choose another output.path.")
    bound = chain.bind(dataset.schema)
    keeps_all = options.output.keep is None
    request = Request(bound.columns, bound.numbers, bound.required, bound.kept, keeps_all, bound.parses_late)
    reader = dataset.reader(request)
    return Preflight(dataset, bound, reader, output)


def preflight_overwrite(options: JobOptions) -> Preflight:
    """The overwrite goes on record first, since the checks can take minutes. Refusing the job takes it back."""
    output = Output.at(options.output.path).with_state_apart()
    try:
        if parts := check_folder(output):
            with holding(output) as lock:
                before = read_discarded(output)
                save_discarded(lock, before.union(parts))
                try:
                    return preflight(options)
                except SpecError:
                    save_discarded(lock, before)
                    raise
    except OSError as error:
        raise SpecError(f"Cannot use {output.folder} as the output: {error}") from error
    return preflight(options)
