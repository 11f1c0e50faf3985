"""A job's steps on the driver: loaded, bound to the input's columns, and prepared for the actors."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from ...runtime import Target
from ..errors import SpecError
from ..rows.arrays import is_bytes, is_list, is_text
from ..rows.names import expand, listed
from ..sources.reader import ORIGIN
from .feeds.inputs import Inputs
from .model.options import ModelOptions
from .model.step import ModelStep
from .python.options import PythonOptions
from .python.step import PythonStep
from .scorer import PreparedRecipe

PLACES = ("_file", "_row")


class Recipe:
    """Loads the models and imports the Python steps. Nothing is compiled yet."""

    def __init__(self, steps: Sequence[ModelOptions | PythonOptions], keep: Sequence[str] | None, folder: str) -> None:
        if not steps:
            raise SpecError("The job has no model and no steps.")
        self.keep, self.folder = keep, folder
        self.steps = [
            ModelStep(step, folder) if isinstance(step, ModelOptions) else PythonStep.load(step, folder)
            for step in steps
        ]

    @property
    def wanted(self) -> dict[str, pa.DataType | None]:
        """The columns and patterns that must come from the input, with the types that the models take."""
        wanted, made = {}, set()
        for step in self.steps:
            if isinstance(step, PythonStep):
                break
            wanted |= {name: type_ for name, type_ in step.wanted.items() if name not in made}
            made |= {column.name for column in step.outputs}
        return dict.fromkeys(name for name in self.keep or [] if name not in PLACES) | wanted

    def bind(self, schema: pa.Schema) -> "BoundRecipe":
        return BoundRecipe(self, schema)


@dataclass
class BoundModel:
    step: ModelStep
    inputs: Inputs


class BoundRecipe:
    def __init__(self, recipe: Recipe, schema: pa.Schema) -> None:
        self._folder, self._input = recipe.folder, schema
        self._steps: list[BoundModel | PythonStep] = []
        if len(set(schema.names)) < len(schema):
            twice = next(name for name in schema.names if schema.names.count(name) > 1)
            raise SpecError(f"The data has two columns named {twice!r}.")
        self._bind_steps(recipe.steps)
        self.kept = self._choose_kept(recipe.keep)
        self._check_output_names()
        uses = self._uses()
        self.required = list(uses)
        """The input's columns that feed a model."""
        self.numbers = {
            name: type_
            for name, (type_, *others) in uses.items()
            if type_ is not None and not others and is_text(schema.field(name).type)
        }
        """Those of text that the reader should parse."""
        needed = {*self.kept, *(uses.keys() - self.numbers.keys())}
        self.columns = [name for name in schema.names if self._has_python or name in needed]
        """Those that it should hand over as they are."""

    def _bind_steps(self, steps: list[ModelStep | PythonStep]) -> None:
        """A model is bound here as long as the columns before it are known, and later by its first batch."""
        visible: dict[str, pa.DataType | None] | None = {field.name: field.type for field in self._input}
        for step in steps:
            if isinstance(step, PythonStep):
                self._steps.append(step)
                visible = None
            elif visible is None or None in visible.values():
                self._steps.append(BoundModel(step, step.inputs))
            else:
                self._steps.append(BoundModel(step, step.inputs.bind(pa.schema(visible))))
                visible |= {column.name: column.type for column in step.outputs}

    def _uses(self) -> dict[str, set[pa.DataType | None]]:
        """For each input column that a model reads: the types of number that it is taken as, or None for as it is."""
        uses, unchanged = defaultdict(set), dict.fromkeys(self._input.names)
        for model in self._steps:
            if isinstance(model, PythonStep):
                break
            for name, type_ in model.inputs.uses(list(unchanged)):
                if name in unchanged:
                    uses[name].add(type_)
            for column in model.step.outputs:
                unchanged.pop(column.name, None)
        return uses

    def _choose_kept(self, keep: Sequence[str] | None) -> list[str]:
        names = self._input.names
        if keep is None:
            fed = {name for model in self._models for name, _ in model.inputs.uses(names)}
            return [field.name for field in self._input if not (field.name in fed and _is_bulky(field.type))]
        groups = ([name] if name in PLACES else expand([name], names, "output.keep") for name in keep)
        return list(dict.fromkeys(name for group in groups for name in group))

    def _check_output_names(self) -> None:
        taken = dict.fromkeys(self.kept, "a kept column") | dict.fromkeys(ORIGIN.names, "one of ours")
        for column in (column for model in self._models for column in model.step.outputs):
            if column.name in taken:
                raise SpecError(
                    f"The output column {column.name!r} has the name of {taken[column.name]}. Rename it under "
                    f"model.outputs, as in `outputs: {{predicted: {column.name}}}`, or leave it out of output.keep."
                )
            taken[column.name] = "an earlier step's output"

    @property
    def _models(self) -> list[BoundModel]:
        return [step for step in self._steps if isinstance(step, BoundModel)]

    @property
    def _has_python(self) -> bool:
        return len(self._models) < len(self._steps)

    @property
    def needs_gpu(self) -> bool:
        return any(model.step.options.device == "cuda" for model in self._models)

    @property
    def tolerances(self) -> dict[int, float]:
        """Of the models that have one, by their place among the steps."""
        models = {place: each.step.options for place, each in enumerate(self._steps) if isinstance(each, BoundModel)}
        return {place: options.tolerance for place, options in models.items() if options.tolerance}

    @property
    def schema(self) -> pa.Schema | None:
        """The output's, unless only scoring can tell it."""
        outputs = [column for model in self._models for column in model.step.outputs]
        if self._has_python or any(column.type is None for column in outputs):
            return None
        kept = [(ORIGIN if name in PLACES else self._input).field(name) for name in self.kept]
        return pa.schema([*kept, *(pa.field(column.name, column.type) for column in outputs)])

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Everything here that changes results, part by part."""
        parts = {}
        for number, step in enumerate(self._steps, 1):
            own = step.fingerprint(self._folder) if isinstance(step, PythonStep) else step.step.fingerprint(step.inputs)
            parts |= {f"step {number} {name}" if len(self._steps) > 1 else name: part for name, part in own.items()}
        return parts | {"kept columns": json.dumps(self.kept)}

    def explain(self) -> list[str]:
        lines = []
        for number, step in enumerate(self._steps, 1):
            own = [f"Python: {step.name}"] if isinstance(step, PythonStep) else step.step.explain(step.inputs)
            lines += [f"step {number}: {line}" for line in own] if len(self._steps) > 1 else own
        return [*lines, f"kept: {listed(self.kept) or 'nothing'}"]

    def prepare(
        self, target: Target | None = None, optimize: bool = True, every_precision: bool = False
    ) -> PreparedRecipe:
        """With `optimize` off, the models run on stock ONNX Runtime, with the same feeds and outputs.

        With `every_precision`, a model that has a tolerance also gets the precisions that cannot meet it.
        """
        settings = target or Target.host(), optimize, every_precision
        steps = [
            step if isinstance(step, PythonStep) else step.step.prepare(step.inputs, *settings) for step in self._steps
        ]
        return PreparedRecipe(steps, self.columns, self.kept)


def _is_bulky(type_: pa.DataType) -> bool:
    return is_bytes(type_) or is_list(type_) or pa.types.is_struct(type_)
