"""From an ONNX model to a Graph."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ...editing import infer
from ...errors import ModelError
from ...ir import ABSENT, ConstantBudget, Dim, Graph, LimitError, Node, Value
from ...ir.onnx_messages import array_of, messages, read_type
from ..define import ModelFiles
from .departures import mend_departures
from .skl2onnx import mend_skl2onnx, take_over_imputers

AttributeProto = messages.AttributeProto
Body = messages.GraphProto | messages.FunctionProto
WITH_SIDE_OUTPUTS = ("Dropout", "LayerNormalization", "MaxPool")
"""Exporters name their optional outputs even when nothing reads them."""
ALIASES = {"ai.onnx": ""}
READERS = {
    AttributeProto.INT: lambda given: given.i,
    AttributeProto.INTS: lambda given: np.array(given.ints, np.int64),
    AttributeProto.FLOAT: lambda given: given.f,
    AttributeProto.FLOATS: lambda given: np.array(given.floats, np.float32),
    AttributeProto.STRING: lambda given: given.s.decode(),
    AttributeProto.STRINGS: lambda given: list(map(bytes.decode, given.strings)),
    AttributeProto.TENSOR: lambda given: array_of(given.t),
}


def import_onnx(files: ModelFiles) -> Graph:
    try:
        model = files.source
        if isinstance(model, Path | bytes | bytearray | memoryview):
            model = messages.ModelProto.FromString(files.read())
        if not isinstance(model, messages.ModelProto):
            raise TypeError(f"it is a {type(model).__name__}, not a path, bytes or a ModelProto")
        if not model.graph.output:
            raise ValueError("it has no outputs")
        for tensor in (tensor for graph in (model.graph, *model.functions) for tensor in _tensors(graph)):
            if tensor.data_location == tensor.EXTERNAL:
                _load_external_data(tensor, files)
        return _import(_inlined(model))
    except (DecodeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"{files.name} is not a valid ONNX model: {error}") from error


def _tensors(graph: Body) -> Iterator[messages.TensorProto]:
    yield from getattr(graph, "initializer", ())
    sparse = [*getattr(graph, "sparse_initializer", ())]
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("g"):
            yield from _tensors(attribute.g)
        elif attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
    yield from (tensor for each in sparse for tensor in (each.values, each.indices))


def _load_external_data(tensor: messages.TensorProto, files: ModelFiles) -> None:
    where = {entry.key: entry.value for entry in tensor.external_data}
    path = files.beside(where.get("location", ""))
    size, start = path.stat().st_size, int(where.get("offset", 0))
    length = int(where.get("length", size - start))
    if not 0 <= start <= start + length <= size:
        raise ValueError(f"{tensor.name!r} is not within the {size:,} bytes of {where['location']}")
    with path.open("rb") as file:
        file.seek(start)
        tensor.raw_data, tensor.data_location = file.read(length), tensor.DEFAULT
    del tensor.external_data[:]


def _inlined(model: messages.ModelProto) -> messages.ModelProto:
    if not model.functions:
        return model
    from onnx import defs, inliner

    original, model = model, messages.ModelProto()
    model.CopyFrom(original)
    take_over_imputers(model)
    # To convert a function to the model's opset takes types that few exports state, and is seldom needed.
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for function in model.functions:
        for entry in function.opset_import:
            wanted = versions.get(entry.domain, entry.version)
            older, newer = sorted([entry.version, wanted])
            keys = {(node.op_type, newer, node.domain) for node in _nodes(function) if node.domain == entry.domain}
            if all(defs.has(*key) and defs.get_schema(*key).since_version <= older for key in keys):
                entry.version = wanted
    return inliner.inline_local_functions(model, convert_version=True)


def _nodes(graph: Body) -> Iterator[messages.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _import(model: messages.ModelProto) -> Graph:
    graph, proto = Graph(), model.graph
    opsets = {ALIASES.get(entry.domain, entry.domain): entry.version for entry in model.opset_import}
    _add_weights(graph, proto)
    graph.inputs = [graph.add(_input(info), info.name) for info in proto.input if info.name not in graph.values]
    _add_nodes(graph, proto, opsets)
    if model.producer_name == "skl2onnx":
        mend_skl2onnx(graph)
    mend_departures(graph)
    for info in proto.output:
        if info.name not in graph.values:
            raise ValueError(f"nothing computes its output {info.name!r}")
        graph.outputs.append(y := graph.values[info.name])
        if y.shape is None and (shape := read_type(info.type).shape):  # often wrong about the batch, so a last resort
            y.shape = (Dim.unknown(), *(size if isinstance(size, int) else Dim.unknown() for size in shape[1:]))
    return graph


def _add_weights(graph: Graph, proto: messages.GraphProto) -> None:
    for tensor in proto.initializer:
        graph.add(Value.of(array_of(tensor)), tensor.name)
    for sparse in proto.sparse_initializer:
        graph.add(Value.of(_dense(sparse, sparse.values.name, graph)), sparse.values.name)


def _add_nodes(graph: Graph, proto: messages.GraphProto, opsets: dict[str, int]) -> None:
    declared = {info.name: read_type(info.type) for info in (*proto.value_info, *proto.output)}
    nodes = list(_in_order(proto, set(graph.values)))
    read = {name for node, captured in nodes for name in (*node.input, *captured)} | {y.name for y in proto.output}
    for node, captured in nodes:
        attributes = {attribute.name: _attribute(attribute, node, graph) for attribute in node.attribute}
        if node.op_type == "Constant":
            (given,) = attributes.values()
            dtype = {"value_float": np.float32, "value_string": object, "value_strings": object}.get(*attributes)
            graph.add(Value.of(np.asarray(given, dtype)), node.output[0])
            continue
        inputs = [graph.values[name] if name else ABSENT for name in (*_trimmed(node.input), *captured)]
        only_first = node.op_type in WITH_SIDE_OUTPUTS and read.isdisjoint(node.output[1:])
        hints = [(name, declared.get(name, Value())) for name in _trimmed(node.output)[: 1 if only_first else None]]
        outputs = [graph.add(Value(hint.dtype, onnx_type=hint.onnx_type), name or "unused") for name, hint in hints]
        domain = ALIASES.get(node.domain, node.domain)
        name, opset = node.name or outputs[0].name, opsets.get(domain, 1)
        infer(Node(node.op_type, inputs, outputs, attributes, name, domain, opset, captured), graph.budget)
        for body in (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH):
            _count_constants(body, [graph.values[name] for name in captured], graph.budget, opsets)


def _count_constants(body: messages.GraphProto, outer: list[Value], budget: ConstantBudget, opsets: dict) -> None:
    """A subgraph goes to the delegate as it is. It is imported only so that its constants count."""
    for x in outer:
        if x.constant is not None:
            budget.count_weight(x.name, x.constant.nbytes)
    twins = {x.name: replace(x, producer=None, consumers=[]) for x in outer}
    graph = Graph(values=twins, budget=replace(budget, names=budget.names & twins.keys()))  # its names are its own
    graph.values |= {info.name: Value(read_type(info.type).dtype, name=info.name) for info in body.input}
    try:
        _add_weights(graph, body)
        _add_nodes(graph, body, opsets)
    except LimitError:
        raise
    except (ModelError, ValueError):  # a branch that is never taken need not fit its inputs
        pass
    budget.weight_bytes, budget.made_bytes = graph.budget.weight_bytes, graph.budget.made_bytes


def _trimmed(names: Any) -> list[str]:
    names = list(names)
    while names and not names[-1]:
        names.pop()
    return names


def _input(info: messages.ValueInfoProto) -> Value:
    """Exporters reuse names for sizes that differ, so only integer inputs (ids and masks) share theirs."""
    value = read_type(info.type)
    if value.shape is not None:
        shares = value.dtype is not None and value.dtype.kind in "iub"
        value.shape = tuple(
            size
            if not isinstance(size, Dim) or (shares and str(size).isidentifier() and value.shape.count(size) == 1)
            else Dim.named(f"{info.name}[{axis}]")
            for axis, size in enumerate(value.shape)
        )
    return value


def _in_order(proto: messages.GraphProto, known: set[str]) -> Iterator[tuple[messages.NodeProto, tuple[str, ...]]]:
    """Each node, with the outer names that its subgraphs read, once its inputs exist. Not all exporters sort them."""
    waiting = [(node, tuple(sorted(_captured(node)))) for node in proto.node]
    known.add("")
    while waiting:
        blocked = []
        for node, captured in waiting:
            if known.issuperset((*node.input, *captured)):
                if twice := known.intersection(node.output) - {""}:
                    raise ValueError(f"{min(twice)!r} is computed twice")
                known.update(node.output)
                yield node, captured
            else:
                blocked.append((node, captured))
        if len(blocked) == len(waiting):
            node, captured = blocked[0]
            name = min({*node.input, *captured} - known)
            raise ValueError(f"a {node.op_type} node reads {name!r}, which is missing or part of a cycle")
        waiting = blocked


def _captured(node: messages.NodeProto) -> set[str]:
    names = set()
    for graph in (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH):
        read = {name for inner in graph.node for name in (*inner.input, *_captured(inner))}
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names |= (read | {output.name for output in graph.output}) - own - {""}
    return names


def _attribute(attribute: AttributeProto, node: messages.NodeProto, graph: Graph) -> Any:
    if attribute.type in READERS:
        return READERS[attribute.type](attribute)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return _dense(attribute.sparse_tensor, node.output[0], graph)
    from onnx import helper

    return helper.get_attribute_value(attribute)


def _dense(sparse: messages.SparseTensorProto, name: str, graph: Graph) -> np.ndarray:
    values, indices = array_of(sparse.values), array_of(sparse.indices)
    graph.budget.spend(name, abs(math.prod(sparse.dims)) * values.itemsize, f"sparse tensor {name!r}")
    array = np.zeros(tuple(sparse.dims), values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return array
