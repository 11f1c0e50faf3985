"""A model as a step of a job, on the driver: its graph, extended by what the job file asks for."""

import json
import reprlib
from collections.abc import Mapping
from copy import copy
from math import isnan, prod
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from ....runtime import (
    PRECISIONS,
    Feature,
    Graph,
    GraphBuilder,
    ModelError,
    Target,
    Value,
    fix_traced_batch,
    lower_dynamic_quantization,
    mixes_rows,
    prepare,
    sizes,
    trace_features,
    widest_row,
)
from ...errors import SpecError
from ...keys import Names
from ...rows.arrays import arrow_type
from ...rows.names import listed, not_found
from ...storage.hub import pin
from ...storage.model_files import digest, digest_files, load_model
from ..feeds.calls import MAX_CALL_ROWS
from ..feeds.columns.feed import Port
from ..feeds.columns.ports import OpenPort
from ..feeds.image.options import ImageOptions
from ..feeds.image.setup import set_up_image
from ..feeds.inputs import Feeds
from ..feeds.text.options import TextOptions
from ..feeds.text.sentence_model import SentenceModel
from ..feeds.text.setup import find_role, set_up_text
from ..python.user_code import import_plugin
from ..step import BoundStep, StepOptions, Types
from ..steward import Steward
from ..tolerance.precisions import precisions_within
from ..tolerance.tuner import Tabulator, Tuner
from .constants import fix_constants, typed_constants
from .options import ColumnOptions, Constant, OutputColumnOptions
from .output_setup import OutputBuilder, default_outputs, find_tensor
from .outputs import OutputColumn
from .proof import Prover, rounding_of
from .runner import PreparedModelStep

CALL_VALUES = 6_500_000
"""The most values in any one tensor of a call."""
MAX_TRACED_FEATURES = 20_000


class ModelOptions(StepOptions):
    """A model, what it reads and what it writes."""

    key = "path"

    path: str
    """An ONNX or TFLite file; local, `s3://`, `gs://` or `hf://OWNER/REPOSITORY/FILE`."""
    inputs: dict[str, Names] = Field(default_factory=dict)
    """Model input to its column, or its columns in order; `f*` is a pattern. Default: the column of the same name."""
    constants: dict[str, Constant] = Field(default_factory=dict)
    """Model input to a value that is the same for every row. A single number fills a whole tensor."""
    text: TextOptions | None = None
    """Feed the model tokenized text."""
    image: ImageOptions | None = None
    """Feed the model decoded images."""
    outputs: Annotated[dict[str, ColumnOptions], Field(min_length=1)] | None = None
    """Output column to its tensor. Default: a sentence-transformers model's `embedding`, else every output."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The relative error to accept in each row, for speed. Default: none, the model's own precision."""
    plugins: Names = Field(default_factory=list)
    """Python modules that register operators or kernels, imported before the model is loaded."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the model runs. `cuda` gives each worker a GPU, and never falls back to the CPU."""

    def load(self, folder: str) -> "ModelStep":
        return ModelStep(self, folder)


class ModelStep(BoundStep):
    def __init__(self, options: ModelOptions, folder: str) -> None:
        self.options = options = with_files_pinned(options)
        self._plugins = {module: import_plugin(module, folder) for module in options.plugins}
        self.graph = graph = load_model(options.path)
        _check_input_names(options, graph)
        declared = list(graph.inputs)
        self._constants = typed_constants(graph, options.constants)
        fix_constants(graph, self._constants)
        self._sentence = SentenceModel(options.text, options.path, graph) if options.text else None
        chosen = options.outputs or default_outputs(graph, self._sentence)
        found = {name: find_tensor(graph, each.tensor) for name, each in chosen.items()}
        graph.outputs = [value for value, _ in found.values()]
        fix_traced_batch(graph)
        self._quantizes_rows = options.device == "cpu" and _quantize_by_row(graph)
        found = {name: (value, found[name][1]) for name, value in zip(found, graph.outputs, strict=True)}

        self.batch_size, self.one_row_because = _batching(graph)
        self.inputs = self._set_up_inputs(folder)
        builder = self._output_builder(declared)
        graph.outputs = []
        self.outputs = [_add_output(builder, name, chosen[name], *found[name]) for name in chosen]
        for column in self.outputs:
            if column.first_axis == "other":
                self.one_row_because = self.one_row_because or f"the first axis of {column.name!r} is not the batch"
        self._measured = [
            each
            for column in (self.outputs if options.tolerance else [])
            for each in builder.add_measured(column, chosen[column.name], found[column.name][0])
        ]
        if not self.one_row_because and any(each.first_axis == "other" for each in self._measured):
            self._measured = []  # no row's error can be told, so the model stays in float32
        self.wanted = self._wanted()
        self.writes = {column.name: column.type for column in self.outputs}
        self.needs_gpu, self.runs_users_code = options.device == "cuda", bool(options.plugins)

    def bind(self, schema: pa.Schema | None) -> Self:
        bound = copy(self)
        bound.inputs = self.inputs if schema is None else self.inputs.bind(schema)
        return bound

    def reads(self, schema: pa.Schema) -> Types:
        return self.inputs.reads(schema)

    def stewards(self, decided: Mapping[str, Any], *, thorough: bool) -> Mapping[str, Steward]:
        stewards: dict[str, Steward] = {
            "proof": Prover(rounding_of(self.graph), decided.get("proof"), thorough=thorough)
        }
        if self.options.tolerance:
            stewards["tolerance"] = (Tabulator if thorough else Tuner)(self.options.tolerance, decided.get("tolerance"))
        return stewards

    def _set_up_inputs(self, folder: str) -> Feeds:
        options, graph, sentence = self.options, self.graph, self._sentence
        free = [value for value in graph.inputs if value.name not in options.inputs]
        plain = list(graph.inputs)
        image = set_up_image(options.image, options.path, graph, free, folder) if options.image else None
        free = [value for value in free if value in graph.inputs]
        text = set_up_text(options.text, options.path, graph, free, sentence) if options.text and sentence else None
        tokens = [name for name, _ in text.inputs.values()] if text else []
        plain = [value for value in plain if value in graph.inputs and value.name not in tokens]
        return Feeds(self._open_ports(plain), text, image)

    def _open_ports(self, values: list[Value]) -> list[OpenPort]:
        capacity, ports = CALL_VALUES / widest_row(self.graph), []
        for value in values:
            if value.dtype is None:
                raise SpecError(f"The model's input {value.name!r} is not a tensor, so columns cannot fill it.")
            shape = sizes(value)
            shape = (None, None) if shape is None else shape
            batched = bool(shape) and shape[0] in (None, self.batch_size or 1)
            ports.append(Port(value.name, value.dtype, value.dtype, shape[1:] if batched else shape, batched, capacity))
        widths = {port.name: prod(size or 0 for size in port.row_shape) for port in ports}
        features = trace_features(
            self.graph, {name: w if w <= MAX_TRACED_FEATURES else 0 for name, w in widths.items()}
        )
        for value, port in zip(values, ports, strict=True):
            _make_room_for_missing(value, port, features[port.name])
        is_only = len(self.graph.inputs) == 1
        return [
            OpenPort(port, value.shape is not None, self.options.inputs.get(port.name), features[port.name], is_only)
            for value, port in zip(values, ports, strict=True)
        ]

    def _output_builder(self, declared: list[Value]) -> OutputBuilder:
        graph, text, image = self.graph, self.inputs.text, self.inputs.image
        if text and text.padding.is_required and "mask" not in text.inputs:  # the graph needs none, but pooling does
            shape = graph.value(text.inputs["ids"][0]).shape or ()
            text.inputs["mask"] = GraphBuilder(graph).input("attention_mask", np.int64, shape).name, np.dtype(np.int64)
        mask = (
            graph.value(text.inputs["mask"][0]) if text and "mask" in text.inputs else find_role("mask", graph.inputs)
        )
        varying = [text and not text.fixed_length, image and not image.transform.size]
        varying += [None in each.port.row_shape for each in self.inputs.ports]
        firsts = [value.shape[0] for value in graph.inputs if value.shape]
        row_counts = {self.batch_size or 1, *(size for size in firsts if not isinstance(size, int))}
        is_batched = all(each.port.batched for each in self.inputs.ports)
        states = (sizes(value) or [None] for value in declared if value.name in self.options.constants)
        is_batched &= not any(first and None in rest for first, *rest in states)  # as a recurrent state is not
        return OutputBuilder(graph, row_counts, is_batched, any(varying), mask, text, self._sentence)

    def _wanted(self) -> dict[str, pa.DataType | None]:
        wanted: dict[str, pa.DataType | None] = {}
        for each in self.inputs.ports:
            wanted |= dict.fromkeys(each.names or [each.port.name], arrow_type(each.port.dtype))
        wanted |= dict.fromkeys(self.inputs.text.columns if self.inputs.text else [], pa.string())
        return wanted | dict.fromkeys(self.inputs.image.columns if self.inputs.image else [])

    def fingerprint(self) -> dict[str, str]:
        inputs = self.inputs
        parts = {"model": digest_files(self.graph.files), "device": self.options.device}
        columns = {feed.port.name: feed.columns for feed in inputs.bound} if inputs.bound else self.options.inputs
        parts["inputs"] = json.dumps(columns, sort_keys=True)
        if self.options.tolerance:
            parts["tolerance"] = repr(self.options.tolerance)
        if self._constants:
            parts["constants"] = digest(json.dumps(self._constants, sort_keys=True))
        parts |= {f"plugin {module}": code for module, code in self._plugins.items()}
        for each in filter(None, (self.inputs.text, self._sentence)):
            parts |= each.fingerprint
        if image := self.inputs.image:
            parts["image"] = f"{json.dumps(image.columns)}, {image.transform}"
        chosen = self.options.outputs or {}
        parts["outputs"] = json.dumps(
            {
                column.name: chosen[column.name].model_dump(exclude={"labels"}) if chosen else {}
                for column in self.outputs
            }
        )
        if labels := {column.name: column.labels.to_pylist() for column in self.outputs if column.labels is not None}:
            parts["labels"] = digest(json.dumps(labels))
        return parts | {f"corrected: {name}": reason for name, reason in self._corrections.items()}

    @property
    def _corrections(self) -> dict[str, str]:
        """Why this job's results differ from those that the first release gave."""
        parts = filter(None, (self.graph, self.inputs.image, self._sentence))
        return {name: reason for each in parts for name, reason in each.corrections.items()}

    def explain(self) -> list[str]:
        inputs = self.inputs
        lines = [f"input {line}" for feed in inputs.feeds for line in feed.explain()]
        if inputs.bound is None:
            lines += [f"input {each.port.name}: from {listed(each.names or [each.port.name])}" for each in inputs.ports]
        lines += [f"input {name}: always {reprlib.repr(value)}" for name, value in self._constants.items()]
        lines += self._sentence.explain() if self._sentence else []
        lines += [f"output {column.description}" for column in self.outputs]
        if self.one_row_because:
            return [*lines, f"one row a call, because {self.one_row_because}"]
        return [*lines, f"{self.batch_size} rows a call, the model's fixed batch size"] if self.batch_size else lines

    def prepare(self, target: Target, *, thorough: bool) -> PreparedModelStep:
        tolerance, device = self.options.tolerance if self._measured else None, self.options.device
        precisions = PRECISIONS if thorough and tolerance else precisions_within(tolerance)
        try:
            model = prepare(self.graph, target, device=device, precisions=precisions)
        except ModelError as error:
            raise SpecError(f"{self.options.path}: {error}") from error
        try:
            plain = prepare(self.graph, target, device=device, optimize=False)
        except ModelError as error:
            plain = ModelError(str(error))
        shows_padding = any(each.list_axes for each in (*self.outputs, *self._measured))
        # It would also count in a row's scale.
        shows_padding |= self._quantizes_rows and not any(step.op == "Pack" for step in model.steps)
        most = 1 if self.one_row_because else self.batch_size or MAX_CALL_ROWS
        return PreparedModelStep(
            model, plain, self.inputs, self.outputs, self._measured, most, self.batch_size, not shows_padding
        )


def _check_input_names(options: ModelOptions, graph: Graph) -> None:
    names = [value.name for value in graph.inputs]
    for key, given in (("inputs", options.inputs), ("constants", options.constants)):
        if unknown := [name for name in given if name not in names]:
            raise SpecError(f"{not_found('The model has no input', unknown[0], names)} Correct model.{key}.")
    if both := options.inputs.keys() & options.constants.keys():
        raise SpecError(f"The input {min(both)!r} is under both model.inputs and model.constants. Remove one.")


def _quantize_by_row(graph: Graph) -> bool:
    """Dynamic quantization gets a scale for each row, provided that the first axis of what it scales is the rows."""
    rows = {value.shape[0] if value.shape else None for value in graph.inputs}
    scaled = [node.inputs[0] for node in graph.nodes if node.op == "DynamicQuantizeLinear"]
    by_row = scaled and all(value.shape and value.shape[0] in rows for value in scaled)
    return bool(by_row) and _share_a_batch_axis(graph) and lower_dynamic_quantization(graph, per_row=True)


def _first_sizes(graph: Graph) -> set[int | None]:
    """0 for a scalar."""
    return {None if (shape := sizes(value)) is None else shape[0] if shape else 0 for value in graph.inputs}


def _share_a_batch_axis(graph: Graph) -> bool:
    firsts = _first_sizes(graph)
    are_vectors = all(value.rank == 1 for value in graph.inputs)
    return len(firsts) == 1 and firsts != {0} and (firsts == {None} or not are_vectors)


def _batching(graph: Graph) -> tuple[int | None, str | None]:
    """The fixed batch size, if any, and why rows must be scored one by one, if they must."""
    firsts = _first_sizes(graph)
    if firsts == {1}:
        return 1, "that is the model's fixed batch size"
    if not _share_a_batch_axis(graph):
        return None, "the model's inputs have no batch axis in common"
    return firsts.pop(), mixes_rows(graph)


def _make_room_for_missing(value: Value, port: Port, features: list[Feature]) -> None:
    """An integer cannot be NaN. Where the graph begins by casting one to a float, we feed it the float."""
    takes_nan = [each for each in features if isinstance(each.missing, float) and isnan(each.missing)]
    if not takes_nan or port.dtype.kind == "f":
        return
    targets = {node.output.dtype if node.op == "Cast" else None for node in value.consumers}
    if len(targets) == 1 and (target := targets.pop()) is not None and target.kind == "f" and port.dtype.kind != "O":
        value.dtype = port.carrier = target
    else:
        for feature in takes_nan:
            feature.missing = None


def _add_output(
    builder: OutputBuilder, name: str, options: OutputColumnOptions, value: Value, classes: list | None
) -> OutputColumn:
    try:
        return builder.add(name, options, value, classes)
    except (SpecError, ModelError) as error:
        raise SpecError(f"model.outputs.{name}: {error}") from error


def with_files_pinned(options: ModelOptions) -> ModelOptions:
    """The same model, with all that it names on the hub taken from one commit."""
    fields = options.model_dump(exclude_unset=True, exclude={"constants"})
    places = [(fields, "path"), (fields.get("text"), "tokenizer"), (fields.get("image"), "preprocessor")]
    places += [(column, "labels") for column in (fields.get("outputs") or {}).values()]
    places = [(section, key) for section, key in places if section and isinstance(section.get(key), str)]
    pinned = pin(section[key] for section, key in places)
    for section, key in places:
        section[key] = pinned[section[key]]
    return ModelOptions(**fields, constants=options.constants)
