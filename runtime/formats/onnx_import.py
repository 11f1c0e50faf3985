"""From an ONNX model to a Graph."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, external_data_helper, inliner, numpy_helper

from ..dims import Dim
from ..errors import ModelError
from ..graph import ABSENT, Graph, Node, Value
from ..inference import infer
from .onnx_types import read_type

WITH_SIDE_OUTPUTS = ("Dropout", "LayerNormalization", "MaxPool")
"""Exporters name their optional outputs even when nothing reads them."""


def import_onnx(source: "str | os.PathLike | bytes | onnx.ModelProto") -> Graph:
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
    try:
        model, files = _read(source)
        if not model.graph.output:
            raise ValueError("it has no outputs")
        graph = _import(inliner.inline_local_functions(model, convert_version=True) if model.functions else model)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename or label}: {error.strerror or error}") from error
    except (DecodeError, KeyError, TypeError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelError(f"{label} is not a valid ONNX model: {error}") from error
    graph.files = files
    return graph


def _read(source: "str | os.PathLike | bytes | onnx.ModelProto") -> tuple[onnx.ModelProto, list[Path]]:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    data = path.read_bytes() if path else source
    model = data if isinstance(data, onnx.ModelProto) else onnx.load_model_from_string(data)  # type: ignore[arg-type]
    external = [t for t in external_data_helper._get_all_tensors(model) if external_data_helper.uses_external_data(t)]
    if path is None:
        if external:
            raise ValueError("its weights are in other files, so it must be loaded by its path")
        return model, []
    names = sorted({external_data_helper.ExternalDataInfo(tensor).location for tensor in external})
    onnx.load_external_data_for_model(model, str(path.parent))  # refuses files outside the model's folder
    return model, [path, *(path.parent / name for name in names)]


def _import(model: onnx.ModelProto) -> Graph:
    graph, proto = Graph(), model.graph
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    declared = {info.name: read_type(info.type) for info in (*proto.value_info, *proto.output)}
    for tensor in proto.initializer:
        graph.add(Value.of(numpy_helper.to_array(tensor)), tensor.name)
    for sparse in proto.sparse_initializer:
        graph.add(Value.of(_dense(sparse)), sparse.values.name)
    graph.inputs = [graph.add(_input(info), info.name) for info in proto.input if info.name not in graph.values]

    nodes = list(_in_order(proto, set(graph.values)))
    read = {name for node, captured in nodes for name in (*node.input, *captured)} | {y.name for y in proto.output}
    for node, captured in nodes:
        attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
        if node.op_type == "Constant":
            (given,) = attributes.values()
            dtype = {"value_float": np.float32, "value_string": object, "value_strings": object}.get(*attributes)
            graph.add(Value.of(np.asarray(given, dtype)), node.output[0])
            continue
        inputs = [graph.values[name] if name else ABSENT for name in (*_trimmed(node.input), *captured)]
        only_first = node.op_type in WITH_SIDE_OUTPUTS and read.isdisjoint(node.output[1:])
        hints = [(name, declared.get(name, Value())) for name in _trimmed(node.output)[: 1 if only_first else None]]
        outputs = [graph.add(Value(hint.dtype, onnx_type=hint.onnx_type), name or "unused") for name, hint in hints]
        domain = _domain(node.domain)
        infer(
            Node(
                node.op_type,
                inputs,
                outputs,
                attributes,
                node.name or outputs[0].name,
                domain,
                opsets.get(domain, 1),
                captured,
            )
        )

    for info in proto.output:
        if info.name not in graph.values:
            raise ValueError(f"nothing computes its output {info.name!r}")
        graph.outputs.append(graph.values[info.name])
        _fill_in_shape(graph.outputs[-1], declared[info.name])
    return graph


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _trimmed(names: Any) -> list[str]:
    names = list(names)
    while names and not names[-1]:
        names.pop()
    return names


def _input(info: onnx.ValueInfoProto) -> Value:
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


def _fill_in_shape(value: Value, declared: Value) -> None:
    """Declared shapes are often wrong about the batch, so they only stand in for what cannot be inferred."""
    if value.shape is None and declared.shape:
        value.shape = (
            Dim.unknown(),
            *(size if isinstance(size, int) else Dim.unknown() for size in declared.shape[1:]),
        )


def _in_order(proto: onnx.GraphProto, known: set[str]) -> Iterator[tuple[onnx.NodeProto, tuple[str, ...]]]:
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


def _captured(node: onnx.NodeProto) -> set[str]:
    names = set()
    for graph in (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH):
        read = {name for inner in graph.node for name in (*inner.input, *_captured(inner))}
        own = {each.name for each in (*graph.input, *graph.initializer)} | {
            n for inner in graph.node for n in inner.output
        }
        names |= (read | {output.name for output in graph.output}) - own - {""}
    return names


def _attribute(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INTS:
            return np.array(attribute.ints, np.int64)
        case AttributeProto.FLOATS:
            return np.array(attribute.floats, np.float32)
        case AttributeProto.STRING:
            return attribute.s.decode()
        case AttributeProto.STRINGS:
            return list(map(bytes.decode, attribute.strings))
        case AttributeProto.TENSOR:
            return numpy_helper.to_array(attribute.t)
        case AttributeProto.SPARSE_TENSOR:
            return _dense(attribute.sparse_tensor)
    return onnx.helper.get_attribute_value(attribute)


def _dense(sparse: onnx.SparseTensorProto) -> np.ndarray:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return array
