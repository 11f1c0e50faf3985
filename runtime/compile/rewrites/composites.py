"""Put the operators that define a composite in its place."""

from collections.abc import Callable, Collection
from typing import Any

from ...editing import GraphBuilder, blaming, infer
from ...ir import Graph, Node, Value
from ...operators import operator_of
from ...operators.composite import DEFINITIONS


def expand_composites(graph: Graph, leaving: Collection[str] = ()) -> None:
    """It is no Rewrite, since a definition builds its nodes one by one, to see their types.

    leaving: operators to keep, unless they only make a constant scalar or vector.
    """
    for node in graph.nodes:
        operator = operator_of(node)
        is_left = node.op in leaving and (node.inputs[0].varies or len(node.output.shape or ()) > 1)
        if operator and operator.compute in DEFINITIONS and not node.pinned and not is_left:
            _expand(graph, node, DEFINITIONS[operator.compute])
        elif node.inputs and not any(value.varies for value in node.inputs):
            infer(node, graph.budget)  # an expansion may just have made its inputs constants


def _expand(graph: Graph, node: Node, definition: Callable[..., Any]) -> None:
    def op(name: str, /, *inputs: Any, **attributes: Any) -> Value:
        value = GraphBuilder(graph).op(name, *inputs, **attributes)
        if value.producer:
            value.producer.name = node.name
        return value

    with blaming(definition, node):
        made = definition(op, *node.inputs, **node.attributes)
    results = made if isinstance(made, list) else [made]
    for old, new in zip(node.outputs, results, strict=False):
        graph.replace(old, new)
    for new in results:
        graph.discard(new)
