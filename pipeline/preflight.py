"""Everything that can be checked without Ray and without scoring a row."""

from dataclasses import dataclass

from .bindings import BoundRecipe, Recipe
from .errors import SpecError
from .options import JobOptions
from .output import Output
from .sources import Dataset, Reader, open_dataset


@dataclass(frozen=True)
class Preflight:
    dataset: Dataset
    recipe: BoundRecipe
    reader: Reader
    output: Output


def preflight(options: JobOptions) -> Preflight:
    """Load the models, list the input and bind the two. Writes nothing, and raises SpecError."""
    output = Output.at(options.output.path)
    recipe = Recipe(options.steps, options.output.keep, options.folder)
    ours = {options.output.path, str(output.folder), str(output.job)}
    dataset = open_dataset(options.input, recipe.wanted, exclude=sorted(ours))
    inside = tuple(f"{folder}/" for folder in ours)
    if named := next((file for file in dataset.files if str(file.location).startswith(inside)), None):
        raise SpecError(f"The input {named.location} lies in this job's own output. Choose another output.path.")
    bound = recipe.bind(dataset.schema)
    reader = dataset.reader(bound.columns, bound.numbers, bound.required, keeps_all=options.output.keep is None)
    return Preflight(dataset, bound, reader, output)
