"""Finds each output's tensor, appends what `apply` asks for, and decides the column's layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .... import runtime
from ....runtime import Dim, Graph, GraphBuilder, ModelError, Node, Value, sizes
from ...errors import SpecError
from ...rows.arrays import from_numpy
from ...rows.names import not_found
from ...storage import fetch, read_json, read_text
from ..feeds import MODES, POOLING, Feed, FeedSetup, Output, Pooler
from .options import Detections, Largest, Operation, OutputColumnOptions, TopK
from .outputs import OutputColumn
from .structures import Entities, Objects, Reasons, Structure


def default_outputs(graph: Graph, setups: Sequence[FeedSetup]) -> dict[str, OutputColumnOptions]:
    """Each under its own name. A sequence of tensors, as a model with several targets gives, has a column for each."""
    if own := {name: each for setup in setups for name, each in setup.default_outputs().items()}:
        return {name: OutputColumnOptions(**each) for name, each in own.items()}
    tensors = {}
    for value in graph.outputs:
        if (node := _maker(value)) and node.op == "SequenceConstruct":
            tensors |= {f"{value.name}_{i}": each.name for i, each in enumerate(node.inputs)}
        else:
            tensors[value.name] = value.name
    return {name: OutputColumnOptions(tensor=tensor) for name, tensor in tensors.items()}


def _maker(value: Value) -> Node | None:
    while value.producer and value.producer.op == "Identity":
        value = value.producer.inputs[0]
    return value.producer


def find_tensor(graph: Graph, name: str) -> tuple[Value, list[Any] | None]:
    """For a ZipMap, which would make a dictionary a row, the tensor before it and its classes."""
    if name not in graph.values:
        outputs = [value.name for value in graph.outputs]
        raise SpecError(f"{not_found('The model has no tensor', name, outputs)} Correct model.outputs in the job file.")
    value = graph.value(name)
    if (node := _maker(value)) and node.op == "ZipMap":
        classes = node.attributes.get("classlabels_strings") or node.attributes["classlabels_int64s"].tolist()
        scores = node.inputs[0]
        scores.shape = (scores.shape[0] if scores.shape else Dim.unknown(), len(classes))
        return scores, classes
    if value.dtype is None and value.onnx_type:
        raise SpecError(f"The model's output {name!r} is not a tensor. Choose others under model.outputs.")
    return value, graph.facts.labels.get(name)


class OutputBuilder:
    def __init__(
        self, graph: Graph, setups: Sequence[FeedSetup], feeds: Sequence[Feed], batch_size: int | None, has_state: bool
    ) -> None:
        self._build, self._setups = GraphBuilder(graph), setups
        self._keys = {setup.key for setup in setups}
        self._pooler = next((setup.pooler for setup in setups if setup.pooler), None) or Pooler(graph)
        firsts = [value.shape[0] for value in graph.inputs if value.shape]
        self._row_counts = {batch_size or 1, *(size for size in firsts if not isinstance(size, int))}
        self._is_batched = not has_state and all(feed.is_batched for feed in feeds)
        self._inputs_vary = any(feed.varies for feed in feeds)

    def add(self, name: str, options: OutputColumnOptions, value: Value, classes: list[Any] | None) -> OutputColumn:
        try:
            return self._add(name, options, value, classes)
        except (SpecError, ModelError) as error:
            raise SpecError(f"model.outputs.{name}: {error}") from error

    def _add(self, name: str, options: OutputColumnOptions, value: Value, classes: list[Any] | None) -> OutputColumn:
        begun = Output(options.tensor, options.apply, value, self._has_rows(value))
        for setup in self._setups:
            setup.begin_output(begun)
        first_axis = "tokens" if begun.mask else "rows" if begun.has_rows else "other"
        column, rest = OutputColumn(name, [], first_axis=first_axis, mask=begun.mask), options.apply[len(begun.done) :]
        values, source = [begun.value], begun.value
        last = rest[-1] if rest and _makes_records(rest[-1]) else None
        for operation in rest[:-1] if last else rest:
            # A quantized model's scores are bytes, which keep their order and nothing else.
            ranks_bytes = _only_ranks(operation) and values[0].dtype in (np.uint8, np.int8)
            if len(values) > 1 or not (values[0].dtype is None or _is_float(values[0]) or ranks_bytes):
                raise SpecError(f"{operation} needs a tensor of floats, and nothing can follow argmax or top_k.")
            source = values[0] if operation in POOLING else _flat(self._build, values[0], operation)
            values = self._apply(operation, source)
        is_bare = self._build.graph.facts.medium and not last and not any(map(_only_ranks, rest))  # plain scores
        classes = _read_labels(options.labels) if options.labels else None if is_bare or "max" in rest else classes
        if last:
            column.structure, values = self._structure(last, values[0], classes, begun)
        elif classes is not None:
            width = _last_size(source) if options.apply or _is_float(source) else None
            column.labels = _checked_labels(classes, values, width)
        shown = [*values, source] if "argmax" in options.apply else values
        names = [self._output(name, each) for each in shown]
        column.tensors, column.watched = names[: len(values)], names[-1 if "argmax" in options.apply else 0]
        column.is_discrete = runtime.is_discrete(values[0])
        _lay_out(column, values[:1] if last else values, self._inputs_vary or runtime.is_shaped_by_data(value))
        column.type = pa.list_(column.structure.record) if column.structure else column.type
        steps = [options.tensor, *begun.done, *map(str, rest)]
        steps += [f"{len(classes)} labels"] if classes else []
        column.description = f"{name}: {column.type or 'a type that the first row will tell'} from {', '.join(steps)}"
        return column

    def _output(self, name: str, value: Value) -> str:
        graph = self._build.graph
        if value.dtype is None and value.made_by("Foreign"):  # no node can take it, as only running it tells its type
            graph.outputs += [value] * (value not in graph.outputs)
            return value.name
        return self._build.output(name, value).outputs[-1].name

    def _structure(
        self, operation: Operation, x: Value, classes: list[Any] | None, begun: Output
    ) -> tuple[Structure, list[Value]]:
        labels, width, boxes = list(map(str, classes or ())), _last_size(x), self._build.graph.values.get("pred_boxes")
        if (
            not _is_float(x)
            or not labels
            or width not in (None, len(labels), len(labels) + isinstance(operation, Detections))
        ):
            raise SpecError(
                f"{operation} needs a tensor of scores and a label for each, not {x} and {len(labels):,} labels."
            )
        match operation:
            case Largest(reasons=count) if x.rank == 2:
                return Reasons(labels, count), [x]
            case Detections(objects=threshold) if x.rank == 3 and boxes and "image" in self._keys:
                return Objects(labels, threshold), [x, boxes]
            case "entities" if begun.mask and "text" in self._keys:
                return Entities(labels), [x]
        needs = {Largest: "[batch, values]", Detections: "model.image, [batch, queries, classes] and pred_boxes"}
        raise SpecError(f"{operation} needs {needs.get(type(operation), 'model.text and [batch, tokens, classes]')}.")

    def add_measured(self, column: OutputColumn, options: OutputColumnOptions, value: Value) -> list[OutputColumn]:
        """What a tolerance applies to: the column, or the floats before its discrete step."""
        smooth: list[Operation] = [each for each in options.apply if not (_only_ranks(each) or _makes_records(each))]
        sources = runtime.floats_behind(value)
        if sources == [value] and not (column.is_discrete or column.structure):
            return [column]
        options = OutputColumnOptions(tensor=options.tensor, apply=smooth if sources == [value] else [])
        return [self.add(column.name, options, source, None) for source in sources]

    def _has_rows(self, value: Value) -> bool:
        if value.shape is None or (value.shape and value.shape[0] in self._row_counts):
            return True
        first, *rest = sizes(value) or [0]
        # Where inference has lost track of the rows, it is likely that they are still first. Each call checks it.
        return first is None and (self._is_batched or None not in rest) and not runtime.is_shaped_by_data(value)

    def _apply(self, operation: Operation, x: Value) -> list[Value]:
        if operation in POOLING and x.rank not in (3, None):
            raise SpecError(f"{operation} needs a tensor of [batch, tokens, features], not {x}.")
        if operation in ("softmax", "argmax") and _last_size(x) == 1:
            raise SpecError(f"{operation} of {x}, one value a row, is always the same. Did you mean sigmoid?")
        match operation:
            case "mean_pool" | "cls_pool" | "max_pool" | "last_pool":
                return [self._pooler.pool(x, MODES[operation])]
            case "embed":
                raise SpecError("embed must be the first operation on the token vectors that a text model gives.")
            case "normalize":
                return [self._build.op("LpNormalization", x, axis=-1, p=2)]
            case "softmax":
                return [self._build.op("Softmax", x, axis=-1)]
            case "sigmoid":
                return [self._build.op("Sigmoid", x)]
            case "argmax":
                return [self._build.op("ArgMax", x, axis=-1, keepdims=0)]
            case "max":
                return [self._build.op("ReduceMax", x, [-1], keepdims=0)]
            case TopK(top_k=k):
                return self._build.ops("TopK", x, [min(k, _last_size(x) or k)], outputs=2, axis=-1)
        raise SpecError(f"nothing can follow {operation}.")


def _makes_records(operation: Operation) -> bool:
    return operation == "entities" or isinstance(operation, Detections | Largest)


def _only_ranks(operation: Operation) -> bool:
    return operation == "argmax" or isinstance(operation, TopK)


def _flat(builder: GraphBuilder, x: Value, operation: Operation) -> Value:
    """Operations work along the last axis, which must therefore be that of the classes or features."""
    shape = sizes(x)
    if shape is None or operation == "sigmoid" or len(shape) in (2, 3):
        return x
    if len(shape) == 4 and shape[2:] == (1, 1):
        return builder.op("Flatten", x)
    raise SpecError(f"{operation} needs a tensor of [batch, values] or [batch, tokens, values], not {x}.")


def _lay_out(column: OutputColumn, values: list[Value], varies: bool) -> None:
    shape = sizes(values[0])
    if shape is None:
        column.list_axes = np.iinfo(np.int8).max if varies else 0
        return
    shape = shape if column.first_axis == "other" else shape[1:]
    if varies:
        column.list_axes = max((axis + 1 for axis, size in enumerate(shape) if size is None), default=0)
    if None in shape[column.list_axes :] or any(value.dtype is None for value in values):
        return
    known = [size or len(column.labels or "?") for size in shape]
    cell = column.cells([np.empty((0, *known), value.dtype) for value in values]).type
    column.type = pa.list_(cell) if column.first_axis == "tokens" else cell


def _checked_labels(classes: list[Any], values: list[Value], width: int | None) -> pa.Array:
    if values[0].dtype is not None and values[0].dtype.kind not in "fiu":
        raise SpecError(f"labels need class numbers or scores, not {values[0]}.")
    if width is not None and width != len(classes):
        raise SpecError(f"There are {len(classes):,} labels for {width:,} classes.")
    names_scores = len(values) == 1 and _is_float(values[0])
    if names_scores and (values[0].rank == 1 or len(set(classes)) < len(classes)):
        raise SpecError("To name every score, labels must be distinct and one for each. Apply argmax or top_k.")
    return from_numpy(np.array(classes, object if isinstance(classes[0], str) else None))


def _read_labels(labels: str | list[str]) -> list[str]:
    if isinstance(labels, list):
        return labels
    path = fetch(labels)
    if not labels.lower().endswith(".json"):
        return [line.strip() for line in read_text(path).rstrip().split("\n")]
    content = read_json(path)
    names = content.get("id2label", content) if isinstance(content, dict) else content
    try:
        return [str(names[i] if isinstance(names, list) else names[str(i)]) for i in range(len(names))]
    except (KeyError, TypeError) as error:
        raise SpecError(f"{labels} should hold a list of labels, or an id2label that counts from 0.") from error


def _is_float(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind == "f"


def _last_size(value: Value) -> int | None:
    return (sizes(value) or [None])[-1]
