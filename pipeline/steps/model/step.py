"""A model as a step of a job, on the driver: its graph, extended by what the job file asks for."""

import json
import reprlib
from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from .... import runtime
from ....runtime import PRECISIONS, Graph, ModelError, PreparedModel, Target, fix_traced_batch, sizes
from ...errors import SpecError
from ...rows.names import not_found
from ...storage import digest
from ..feeds import MAX_CALL_ROWS, Feeds, FeedSetup, feed_kinds
from ..step import BoundStep, Step, StepOptions, Types, step_kinds
from ..steward import Steward
from ..tolerance import Memory, Tabulator, Tuner, precisions_within
from ..user_code import import_plugin, import_users, importable
from .batching import batching, quantize_by_row
from .cached import CachedModel, outline
from .constants import fix_constants
from .locating import Commits, Located, key_implied_by
from .options import ModelKeys, OutputColumnOptions
from .original import as_original
from .output_setup import OutputBuilder, default_outputs, find_tensor
from .proof import Prover, rounding_of
from .runner import PreparedModelStep
from .tasks import chosen_columns, task_columns, with_feed


class ModelOptions(Located, StepOptions, ModelKeys):
    """A model, what it reads and what it writes."""

    key = "path"

    def load(self, folder: str) -> Step:
        options, commits = self.located()
        if key_implied_by(options.path) == "audio":
            if odd := self.model_fields_set - {"path", "outputs", "tolerance"}:
                raise SpecError(f"{self.path} transcribes audio, so it cannot have model.{min(odd)}.")
            outputs = self.outputs and {name: each.tensor for name, each in self.outputs.items()}
            keys = {"path": self.path, "outputs": outputs, "tolerance": self.tolerance}
            speech = next(kind for kind in step_kinds() if kind.key == "audio").model_validate(keys, context=str)
            return speech.resumed({"commits": commits}).load(folder)
        return ModelStep(options, folder, self.path, commits)


class ModelStep(BoundStep):
    def __init__(
        self, options: ModelOptions, folder: str, name: str, commits: Mapping[str, str], for_float32: bool = False
    ) -> None:
        """`name` is the path as the job has it."""
        self._again = partial(ModelStep, options, folder, name, commits)
        self.name, self._commits = name if "://" in name else Path(name).name, commits
        self._plugins = {module: import_plugin(module, folder) for module in options.plugins}
        with importable(folder):
            self._cached = CachedModel(options.path, for_float32)
        self.graph = graph = self._cached.graph
        self._plugins |= import_users(graph.facts.modules or (), folder)
        self.options = options = with_feed(options, graph, name)
        given = ((kind, getattr(options, kind.key)) for kind in feed_kinds())
        self._setups = [kind(keys, graph, options.path, folder) for kind, keys in given if keys is not None]
        _check_input_names(graph, self._setups, options.constants)
        fixed = (sizes(graph.value(name)) or [None] for name in options.constants)
        has_state = any(first and None in rest for first, *rest in fixed)  # a recurrent one, whose rows are not first
        self._constants = fix_constants(graph, options.constants)

        usual = task_columns(graph, options)
        if any(each.default_outputs() for each in self._setups) if usual else not options.outputs:
            usual = default_outputs(graph, self._setups)
        chosen = self._chosen = chosen_columns(options, usual, graph)
        tensors, classes = zip(*(find_tensor(graph, each.tensor) for each in chosen.values()), strict=True)
        graph.outputs = list(tensors)
        self.batch_size, self.one_row_because = self._batching()
        self.feeds = Feeds.claimed(self._setups, graph, self.batch_size)
        self._add_outputs(chosen, list(classes), has_state)
        self.feeds = self.feeds.pruned(graph)

        self.wanted = {name: feed.wanted for feed in self.feeds.feeds for name in feed.columns}
        self.gpus = int(options.device == "cuda")
        self.runs_users_code = bool(options.plugins) or graph.facts.modules is not None
        self._name_outputs(None)
        self._rounding = rounding_of(graph)
        self.leeway = self._rounding + 2 * (options.tolerance or 0)  # a tolerance is held on samples only

    def _batching(self) -> tuple[int | None, str | None]:
        """Finding out may take running the graph. One that we built ourselves keeps its rows apart."""
        graph, facts, self._quantizes_rows = self.graph, self.graph.facts, False
        if facts.task == "table" or (facts.task and not facts.original):
            return None, None
        key = f"{outline(graph)} {self._constants} {self.options.device}"
        if self._cached.once(f"traced {key}", lambda: fix_traced_batch(graph.copy())):
            fix_traced_batch(graph)
        self._quantizes_rows = self.options.device == "cpu" and quantize_by_row(graph)
        return self._cached.once(f"batching {key}", partial(batching, graph))

    def _name_outputs(self, schema: pa.Schema | None) -> None:
        labels = {tensor: names for setup in self._setups for tensor, names in setup.labels(schema).items()}
        self.outputs = [
            column.relabelled(labels[own.tensor])
            if own.tensor in labels and not own.labels and (column.structure or not own.apply)
            else column
            for column, own in zip(self.outputs, self._chosen.values(), strict=True)
        ]
        pieces = {name: type_ for feed in self.feeds.feeds for name, type_ in feed.writes.items()}
        if twice := pieces.keys() & self._chosen.keys():
            raise SpecError(
                f"model.text.chunk writes the column {min(twice)!r}. Choose another name under model.outputs."
            )
        self.writes = pieces | {column.name: column.type for column in self.outputs}
        self.cuts = tuple(name for feed in self.feeds.feeds if feed.writes for name in feed.columns)

    def _add_outputs(self, chosen: Mapping[str, OutputColumnOptions], classes: list[Any], has_state: bool) -> None:
        builder = OutputBuilder(self.graph, self._setups, self.feeds.feeds, self.batch_size, has_state)
        values, self.graph.outputs = self.graph.outputs, []
        self.outputs = list(map(builder.add, chosen, chosen.values(), values, classes))
        if odd := [column.name for column in self.outputs if column.first_axis == "other"]:
            self.one_row_because = self.one_row_because or f"the first axis of {odd[0]!r} is not the batch"
        groups = map(builder.add_measured, self.outputs, chosen.values(), values) if self.options.tolerance else []
        self._measured = [column for group in groups for column in group]
        if not self.one_row_because and any(each.first_axis == "other" for each in self._measured):
            self._measured = []  # no row's error can be told, so the model stays in float32

    def bind(self, schema: pa.Schema | None) -> "ModelStep":
        if schema is not None and not all(setup.fits(schema) for setup in self._setups):
            return self._again(for_float32=True).bind(schema)
        bound = copy(self)
        bound.feeds = self.feeds if schema is None else self.feeds.bind(schema)
        bound._name_outputs(schema)
        return bound

    def reads(self, schema: pa.Schema) -> Types:
        return self.feeds.reads(schema)

    def stewards(self, decided: Mapping[str, Any], *, thorough: bool) -> Mapping[str, Steward]:
        key, cached = self._key(), self._cached
        note = partial(cached.note_proof, key)
        stewards: dict[str, Steward] = {"commits": Commits(self._commits)}
        if self.graph.facts.modules is None:
            library = original.library if (original := self.graph.facts.original) else None
            stewards["proof"] = Prover(self._rounding, decided.get("proof"), note, thorough=thorough, library=library)
        if tolerance := self.options.tolerance:
            memory = Memory(partial(cached.recall, f"choice {key}"), partial(cached.remember, f"choice {key}"))
            stewards["tolerance"] = (Tabulator if thorough else Tuner)(tolerance, decided.get("tolerance"), memory)
        return stewards

    def fingerprint(self) -> dict[str, str]:
        parts = {"model": self._cached.digest, "device": self.options.device}
        for setup in self._setups:
            parts |= setup.fingerprint(self.feeds.feeds)
        if self.options.tolerance:
            parts["tolerance"] = repr(self.options.tolerance)
        if self._constants:
            parts["constants"] = digest(json.dumps(self._constants, sort_keys=True))
        parts |= {f"plugin {module}": code for module, code in self._plugins.items()}
        stated = self._chosen if self.graph.facts.task else self.options.outputs or {}
        chosen = {name: each.model_dump(exclude={"labels"}) for name, each in stated.items()}
        parts["outputs"] = json.dumps(chosen or {column.name: {} for column in self.outputs})
        labels = {column.name: column.labels.to_pylist() for column in self.outputs if column.labels is not None}
        labels |= {column.name: column.structure.labels for column in self.outputs if column.structure}
        if labels:
            parts["labels"] = digest(json.dumps(labels))
        return parts | {f"corrected: {name}": reason for name, reason in self.graph.corrections.items()}

    def explain(self) -> list[str]:
        lines = [*self.graph.facts.notes, *(f"{branch} is commit {commit}" for branch, commit in self._commits.items())]
        lines += [f"input {line}" for feed in self.feeds.feeds for line in feed.description]
        lines += [f"input {name}: no output depends on it" for name in sorted(self.feeds.unread)]
        lines += [f"input {name}: always {reprlib.repr(value)}" for name, value in self._constants.items()]
        lines += [line for setup in self._setups for line in setup.explain()]
        lines += [f"output {column.description}" for column in self.outputs]
        if self.one_row_because:
            return [*lines, f"one row a call, because {self.one_row_because}"]
        return [*lines, f"{self.batch_size} rows a call, the model's fixed batch size"] if self.batch_size else lines

    def prepare(self, target: Target, *, thorough: bool) -> PreparedModelStep:
        tolerance, device = self.options.tolerance if self._measured else None, self.options.device
        precisions = PRECISIONS if thorough and tolerance else precisions_within(tolerance)
        key = self._key()

        def prepare(graph: Graph, **options: Any) -> PreparedModel:
            return runtime.prepare(graph, target, device=device, **options)

        try:
            model = self._cached.once(
                f"prepared {key} {precisions} {target.identity}",
                partial(prepare, self.graph, precisions=precisions),
            )
        except ModelError as error:
            raise SpecError(f"{self.options.path}: {error}") from error
        try:
            is_proven = device == "cpu" and not thorough and self._cached.is_proven(key, target)
            plain = (
                None
                if is_proven or self.graph.facts.modules is not None
                else prepare(as_original(self.graph), optimize=False)
            )
        except ModelError as error:
            plain = ModelError(str(error))
        shows_padding = any(each.list_axes for each in (*self.outputs, *self._measured))
        # It would also count in a row's scale.
        shows_padding |= self._quantizes_rows and not any(step.op == "Pack" for step in model.steps)
        most = 1 if self.one_row_because else self.batch_size or MAX_CALL_ROWS
        return PreparedModelStep(
            model, plain, self.feeds, self.outputs, self._measured, most, self.batch_size, not shows_padding
        )

    def _key(self) -> str:
        return f"{outline(self.graph)} {self.fingerprint()}"


def _check_input_names(graph: Graph, setups: Sequence[FeedSetup], constants: Mapping[str, Any]) -> None:
    names, keys = [value.name for value in graph.inputs], {}
    for key, given in [*((setup.key, setup.named()) for setup in setups), ("constants", constants)]:
        for name in given:
            if name not in names:
                raise SpecError(f"{not_found('The model has no input', name, names)} Correct model.{key}.")
            if keys.setdefault(name, key) != key:
                raise SpecError(f"The input {name!r} is under both model.{keys[name]} and model.{key}. Remove one.")
