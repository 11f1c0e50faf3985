"""From a lowered graph to a program: choose and construct kernels, and number the tensors."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..backends.cpu.kernels.vectors.layout import transposer
from ..backends.reference import Reference
from ..editing import GraphBuilder
from ..errors import ModelError
from ..execute import PRECISIONS, Kernel, PreparedModel, Step, Target, Weight, scores, type_of
from ..ir import ABSENT, FLOAT, FLOAT16, Graph, Node, Value


def _offers(node: Node, target: Target, tuned: bool) -> dict[type[Kernel], int]:
    offers = scores(node, target)
    if not offers:
        inputs = ", ".join(str(value) for value in node.inputs if value is not ABSENT)
        raise ModelError(f"No kernel takes {node} at opset {node.opset} with inputs ({inputs}).")
    plain = {kernel: offers[kernel] for kernel in offers if Reference in kernel.__mro__}
    return offers if tuned else plain or offers


def _choose_kernels(graph: Graph, target: Target, tuned: bool) -> dict[Node, dict[type[Kernel], int]]:
    chosen = {node: _offers(node, target, tuned) for node in graph.nodes}
    for node, offers in chosen.items():
        if next(iter(offers)).float16:
            _retype_to_float16(graph, node)
    return {node: chosen.get(node) or _offers(node, target, tuned) for node in graph.nodes}


def _retype_to_float16(graph: Graph, node: Node) -> None:
    """Other kernels, and the caller, still get float32, through a Cast."""
    build = GraphBuilder(graph)
    for at, value in enumerate(node.inputs):
        if value.dtype == np.float32:
            widening = value.made_by("Cast")
            source = widening.inputs[0] if widening else value
            node.inputs[at] = source if source.dtype == np.float16 else build.op("Cast", value, to=FLOAT16)
    for at, value in enumerate(node.outputs):
        if value.dtype == np.float32:
            node.outputs[at] = graph.add(Value(np.dtype(np.float16), value.shape, producer=node), value.name)
            Node("Cast", [node.outputs[at]], [value], {"to": FLOAT}, value.name)


def lay_out(graph: Graph, target: Target, precisions: Sequence[str], names: list[str], tuned: bool) -> PreparedModel:
    offers = _choose_kernels(graph, target, tuned)
    values = [ABSENT, *graph.inputs, *(x for node in offers for x in (*node.inputs, *node.outputs)), *graph.outputs]
    slots = {value: slot for slot, value in enumerate(dict.fromkeys(values))}
    steps, read, seen = [], list(graph.outputs), Counter[str]()
    references = Counter(value for node in offers for value in node.inputs)
    for node, offered in offers.items():
        variants = _construct(next(iter(offered)), node, target, precisions)
        kernel = next(iter(variants.values()))
        read += [] if kernel.embeds_constants else node.inputs
        references.subtract(node.inputs)
        dead = [x for x in dict.fromkeys((*node.inputs, *node.outputs)) if x.producer and not (references[x] or x.kept)]
        inputs, outputs, last_reads = ([slots[value] for value in each] for each in (node.inputs, node.outputs, dead))
        seen[node.name] += 1
        name = node.name if seen[node.name] == 1 else f"{node.name} #{seen[node.name]}"
        by_name = {kind.__name__: score for kind, score in offered.items()}
        steps.append(Step(name, node.op, kernel, inputs, outputs, by_name, last_reads, _detail(node), variants))
    weights = {slots[value]: Weight(value.constant) for value in set(read) if value.constant is not None}
    inputs = {value.name: slots[value] for value in graph.inputs}
    kept = {name: slots[value] for name, value in zip(names, graph.outputs, strict=True)}
    takes_table = any(x.dtype == np.float32 and x.rank == 2 and x.shape[1:] != (1,) for x in graph.inputs if x.shape)
    transpose = transposer(target) if takes_table and tuned else None
    return PreparedModel(target, list(map(type_of, slots)), weights, steps, inputs, kept, kept, transpose, [])


def _construct(kernel: type[Kernel], node: Node, target: Target, precisions: Sequence[str]) -> dict[str, Kernel]:
    """A precision that the kernel gains nothing from gives way to the next wider one."""
    variants = {}
    for wanted in precisions:
        wider = PRECISIONS[PRECISIONS.index(wanted) : 0 : -1]
        node.precision = next((each for each in wider if kernel.narrows(node, target, each)), "float32")
        try:
            variants[node.precision] = variants.get(node.precision) or kernel(node, target)
        except (LookupError, ValueError) as error:
            raise ModelError(f"Kernel {kernel.__name__} cannot prepare {node}: {error}") from error
    return variants


def _detail(node: Node) -> str:
    given = node.attributes
    parts = given.get("summary") or [f"product {layer}".strip() for layer in given.get("layers", ())]
    return "; ".join(parts) or str(given.get("formula", ""))
