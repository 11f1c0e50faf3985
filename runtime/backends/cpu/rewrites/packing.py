"""No work on padding: run a stack of layers on rows packed end to end, each cut after its last token that matters.

A token matters if an output reads it, or a query can see it. The first is proved here from what reads the stack. The
second is worked out in each run from the biases that the graph computes and a bound on the scores that they must
outweigh, so it holds for any mask, however spelled.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ....analysis import along_last_axis, is_tokenwise, takes_first_token
from ....debug import is_switched_off
from ....editing import GraphBuilder, blaming
from ....ir import Dim, Graph, Node, Shape, Value
from ....operators import acts_on_last_axis, operator_of, shape_of, traits_of, trusted
from ....operators.networks.attention import LARGEST_SCORE
from .bounds import largest_score

ATTENTION = "FusedAttention"


@dataclass
class Stack:
    """Attention, and all the token-wise nodes that it is joined to."""

    tokens: Shape
    nodes: list[Node]

    @staticmethod
    def around(attention: Node, graph: Graph) -> "Stack":
        stack = Stack(shape_of(attention.inputs[1])[:2], [attention])
        found = {attention}
        for node in stack.nodes:
            for value in stack.token_values(node):
                for other in {value.producer, *value.consumers} - found:
                    if other and _is_layer(other) and value in stack.token_values(other):
                        found.add(other)
                        stack.nodes.append(other)
        stack.nodes = [node for node in graph.nodes if node in found]
        return stack

    def token_values(self, node: Node) -> list[Value]:
        values = [*node.inputs[: 3 if node.op == ATTENTION else None], *node.outputs]
        return [x for x in values if x.varies and x.rank == 3 and shape_of(x)[:2] == self.tokens]

    def entries(self) -> list[Value]:
        members, values = set(self.nodes), (x for node in self.nodes for x in self.token_values(node))
        return [x for x in dict.fromkeys(values) if x.producer not in members]

    def exits(self) -> dict[Value, list[Node]]:
        """The results that are kept or read outside the stack, with those readers."""
        members = set(self.nodes)
        outputs = (y for node in self.nodes for y in node.outputs if y in self.token_values(node))
        readers = {value: [node for node in value.consumers if node not in members] for value in outputs}
        return {value: outside for value, outside in readers.items() if outside or value.kept}


def _is_layer(node: Node) -> bool:
    masks = node.op == "Mul" and (_spread_mask(*node.inputs) or _spread_mask(*node.inputs[::-1]))
    by_row = node.op == "DynamicRange" and node.attributes["per_row"]
    return node.op == ATTENTION or by_row or (is_tokenwise(node) and not masks)


def pack_tokens(graph: Graph) -> list[str]:
    """Returns why any stack stays padded."""
    declined, seen = [], set()
    for node in graph.nodes:
        if node.op == ATTENTION and node not in seen and len(node.inputs) > 5 and not is_switched_off("pack_tokens"):
            with blaming(pack_tokens, node):
                stack = Stack.around(node, graph)
                seen.update(stack.nodes)
                if reason := _pack(graph, stack):
                    declined.append(f"pack_tokens at {node}: {reason}")
    return declined


def _pack(graph: Graph, stack: Stack) -> str | None:
    entries, exits, read = stack.entries(), stack.exits(), {}
    for value, readers in exits.items():
        read |= dict.fromkeys(_tokens_read(value, readers))
        if None in read:
            return f"the padded positions of {value.name!r} may reach an output"
    attentions = [node for node in stack.nodes if node.op == ATTENTION]
    biases = {tuple(node.inputs[5:]) for node in attentions}
    if not all(biases) or not entries or any(x not in stack.token_values(n) for n in attentions for x in n.inputs[1:3]):
        return "a layer has no mask, or attends to other tokens"
    if set(Graph(outputs=[*read, *entries, *(bias for group in biases for bias in group)]).nodes) & set(stack.nodes):
        return "a mask or an input of the layers depends on the layers"

    build = GraphBuilder(graph)
    starts = build.op("RowStarts", entries[0], *read, *_visible_keys(build, attentions))
    packed = {x: build.op("Pack", x, starts, tokens=Dim.named(starts.name)) for x in entries}
    for node in stack.nodes:
        packed |= zip(node.outputs, _rebuild(graph, node, packed, starts), strict=True)
        if packed[node.output].rank == 3:  # attention whose queries were not packed
            graph.replace(node.output, packed[node.output])
    for value in reversed(exits):
        graph.replace(value, build.op("Unpack", packed[value], starts, entries[0]))
    return None


def _visible_keys(build: GraphBuilder, attentions: list[Node]) -> list[Value]:
    """One mask for each way in which these layers bias their scores."""
    largest = min(LARGEST_SCORE, 1.01 * np.max([largest_score(node) for node in attentions]))  # with its rounding
    ways = dict.fromkeys((tuple(node.inputs[5:]), tuple(node.attributes["heads"].fills.items())) for node in attentions)
    return [build.op("VisibleKeys", *biases, fills=dict(fills), largest_score=largest) for biases, fills in ways]


def _rebuild(graph: Graph, node: Node, packed: dict[Value, Value], starts: Value) -> list[Value]:
    inputs: list = [packed.get(x, x) for x in node.inputs]
    if node.op == ATTENTION:
        inputs[3:5] = starts if inputs[0].rank == 2 else None, starts
    elif node.op == "DynamicRange":
        inputs.append(starts)
    else:
        inputs = [np.ravel(x.constant) if x.constant is not None and x.rank == 3 else x for x in inputs]
    return GraphBuilder(graph, node).ops(node.op, *inputs, outputs=len(node.outputs), **along_last_axis(node))


def _tokens_read(value: Value, readers: Iterable[Node]) -> Iterator[Value | None]:
    """[rows, length] masks of the tokens of `value` that can reach an output. None stands for all of them."""
    if value.kept:
        yield None
        return
    for node in dict.fromkeys(readers):
        is_subject = node.inputs[0] is value and value.rank == 3
        if node.pinned or operator_of(node) is None:
            yield None
        elif node.op in ("MeanPool", "Unpad") and node.inputs[1] is not value:
            yield node.inputs[1]
        elif is_subject and takes_first_token(node):
            continue  # which is always kept
        elif node.op == "Mul" and (mask := _spread_mask(node.inputs[node.inputs[0] is value], value)):
            yield mask
        elif (is_subject and acts_on_last_axis(node)) or is_tokenwise(node) or traits_of(node).casts:
            for output in node.outputs:
                yield from _tokens_read(output, output.consumers)
        else:
            yield None


def _spread_mask(factor: Value, x: Value) -> Value | None:
    """The [rows, length] tensor that `factor` repeats along the width of `x`, as exported mean pooling does."""
    while node := factor.made_by("Cast", "Expand"):
        factor = node.inputs[0]
    node, tokens = factor.producer, (x.shape or ())[:2]
    mask = node.inputs[0] if node and trusted(node).view else None
    return mask if mask and x.rank == 3 and (mask.shape, factor.shape) == (tokens, (*tokens, 1)) else None
