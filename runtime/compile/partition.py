"""Decide what ONNX Runtime runs, and merge it into as few nodes as the graph allows."""

from collections import defaultdict

from ..backends.onnxruntime.session import loads
from ..execute.kernel import DELEGATE, scores
from ..execute.target import Target
from ..importers.onnx.departures import avoid_saturation
from ..ir.graph import ABSENT, Graph, Node, Value
from ..operators.define import OURS
from .rewrites.lower import lowered_nodes

WORTH_A_HAND_OVER = ("Attention", "Conv", "Forest", "Gemm", "MatMul")
LEAST_WEIGHTS = 1024


def delegate_runs(graph: Graph, target: Target, device: str, *, everything: bool) -> None:
    """Replace each run of nodes that we have no fast kernel for by one Delegate node."""
    nodes = graph.nodes
    possible = {node for node in nodes if _can_delegate(node)}
    chosen = possible if everything else _worth_delegating(graph, possible, target)
    if not chosen:
        return
    possible -= _refused(possible, target)
    chosen &= possible
    if device == "cpu":
        avoid_saturation(graph, chosen, target)
    runs = _runs(nodes, chosen)
    if any(value.dtype is None and value.onnx_type is None for run in runs for value in _inputs(run)):
        runs = _runs(nodes, possible)  # a value of unknown type cannot be handed from one run to another
    for run in runs:
        _merge(run, device)


def _worth_delegating(graph: Graph, possible: set[Node], target: Target) -> set[Node]:
    nodes, lowered = graph.nodes, lowered_nodes(graph)
    chosen: set[Node] = set()
    for node in nodes:
        is_fast = node in lowered or max(scores(node, target).values(), default=0) > DELEGATE
        if node in possible and (_follows(node, chosen) or not is_fast):
            chosen.add(node)
    return possible if chosen and not any(map(_repays_hand_overs, set(nodes) - chosen)) else chosen


def _refused(nodes: set[Node], target: Target) -> set[Node]:
    """Those that we can run, and that ONNX Runtime will not load. One of each kind is tried, with no weights."""
    from ..backends.onnxruntime.export import export_alone

    kinds = defaultdict(list)
    for node in (node for node in nodes if scores(node, target)):
        texts = [(name, given if isinstance(given, str) else None) for name, given in node.attributes.items()]
        kinds[node.domain, node.op, node.opset, *texts, *(str(x.dtype) for x in (*node.inputs, *node.outputs))].append(
            node
        )
    return {node for alike in kinds.values() if not loads(export_alone(alike[0])) for node in alike}


def _repays_hand_overs(node: Node) -> bool:
    """Without such a node, a graph that needs the delegate at all is faster on the delegate alone."""
    is_small = any(x.constant is not None and 1 < x.constant.size < LEAST_WEIGHTS for x in node.inputs[1:2])
    return (node.op in WORTH_A_HAND_OVER and not is_small) or any(x.dtype == object for x in node.inputs)


def _follows(node: Node, chosen: set[Node]) -> bool:
    """Light nodes stay with the delegated nodes that feed them, which saves a hand-over."""
    is_size = node.output.symbolic is not None
    data = [x for x in node.inputs if x.constant is None and x is not ABSENT and (is_size or x.symbolic is None)]
    return node.op not in WORTH_A_HAND_OVER and bool(data) and all(value.producer in chosen for value in data)


def _can_delegate(node: Node) -> bool:
    is_ours = node.pinned or node.domain == OURS or any(value.quantization for value in node.inputs)
    return node.delegable and not is_ours


def _runs(nodes: list[Node], chosen: set[Node]) -> list[list[Node]]:
    """Nodes share a run when equally many hand-overs lead up to them, so that no path leaves a run and comes back."""
    opsets: dict[str, set[int]] = defaultdict(set)
    for node in chosen:
        opsets[node.domain].add(node.opset)

    def side(node: Node) -> int | None:
        """One model has one opset, so nodes that were added at a later one than the file's make runs of their own."""
        return None if node not in chosen else 0 if node.opset == min(opsets[node.domain]) else node.opset

    hand_overs: dict[Node, int] = {}
    runs = defaultdict(list)
    for node in nodes:
        producers = [value.producer for value in node.inputs if value.producer]
        counts = (hand_overs[each] + (each in chosen and side(each) != side(node)) for each in producers)
        hand_overs[node] = max(counts, default=0)
        if node in chosen:
            runs[hand_overs[node], side(node)].append(node)
    return list(runs.values())


def _inputs(run: list[Node]) -> list[Value]:
    inside = set(run)
    read = dict.fromkeys(value for node in run for value in node.inputs)
    return [value for value in read if value.producer not in inside and value.constant is None and value is not ABSENT]


def _merge(run: list[Node], device: str) -> None:
    inside, inputs = set(run), _inputs(run)
    outputs = [y for node in run for y in node.outputs if y.kept or not inside.issuperset(y.consumers)]
    for value in {value for node in run for value in node.inputs}:
        value.consumers = [consumer for consumer in value.consumers if consumer not in inside]
    from ..backends.onnxruntime.export import export_onnx

    model, weights = export_onnx(run, inputs, outputs)
    summary = sorted(
        {f"{node.op}({', '.join(sorted({str(x.dtype) for x in node.inputs if x.dtype}))})" for node in run}
    )
    attributes = {"model": model, "weights": weights, "device": device, "summary": summary}
    attributes |= {"input_names": [x.name for x in inputs], "output_names": [y.name for y in outputs]}
    Node("Delegate", inputs, outputs, attributes, run[0].name, OURS)
