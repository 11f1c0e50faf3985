"""Patterns, and the driver that applies rewrites."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..debug import dump, is_switched_off
from ..ir import Graph, LimitError, Node, UnknownError, Value
from ..operators import Traits, is_understood, traits_of
from .builder import GraphBuilder

Names = dict[str, Any]
"""The values and nodes that a pattern has named."""


class Op:
    """A tree of operators: a pattern to match, or a replacement to build.

    In a pattern, a string names whatever is there, a number matches an equal constant, `a|b` is either operator, a
    function chooses operators by their traits, and `named=` names the node.
    """

    def __init__(self, op: str | Callable[[Traits], bool], /, *inputs: Any, **attributes: Any) -> None:
        self.op: Any = op
        self.inputs, self.attributes = inputs, attributes

    def accepts(self, node: Node) -> bool:
        return node.op in self.op.split("|") if isinstance(self.op, str) else self.op(traits_of(node))

    def matches(self, value: Value, found: Names) -> Iterator[tuple[Names, list[Node]]]:
        """Each way to read the value as this pattern: what the names stand for, and the nodes matched."""
        node = value.producer
        if node is None or node.pinned or not self.accepts(node) or len(node.inputs) < len(self.inputs):
            return
        found = found | {self.attributes["named"]: node} if self.attributes else found
        either_way = self.inputs and len(node.inputs) == 2 and traits_of(node).commutative
        for inputs in [node.inputs, node.inputs[::-1]] if either_way else [node.inputs]:
            for names, nodes in _match_all(self.inputs, inputs, found):
                if is_understood(node):
                    yield names, [node, *nodes]

    def match(self, value: Value, **found: Value) -> Names | None:
        return next((names for names, _ in self.matches(value, found)), None)

    def build(self, builder: GraphBuilder, built: "dict[Op, Value]") -> Value:
        """An Op that stands in several places is built once."""
        if self not in built:
            inputs = [each.build(builder, built) if isinstance(each, Op) else each for each in self.inputs]
            built[self] = builder.op(self.op, *inputs, **self.attributes)
        return built[self]


def _match_all(patterns: Sequence[Any], values: Sequence[Value], found: Names) -> Iterator[tuple[Names, list[Node]]]:
    if not patterns:
        yield found, []
        return
    pattern, value = patterns[0], values[0]
    if isinstance(pattern, Op):
        firsts = pattern.matches(value, found)
    elif isinstance(pattern, str):
        firsts = [(found | {pattern: value}, [])] if found.get(pattern, value) is value else []
    else:
        firsts = [(found, [])] if value.scalar == pattern else []
    for names, nodes in firsts:
        for all_names, more_nodes in _match_all(patterns[1:], values[1:], names):
            yield all_names, nodes + more_nodes


@contextmanager
def blaming(rule: Callable[..., Any], node: Node) -> Iterator[None]:
    """Rewrites take a valid graph for granted, so on one, whatever they raise is our bug."""
    try:
        yield
    except (LimitError, MemoryError):
        raise
    except Exception as error:
        raise RuntimeError(f"Rewrite {rule.__name__} crashed at {node}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Declined:
    """A near miss, which `inspect` reports."""

    reason: str


Replacement = Op | Value | list[Op] | Declined | None
"""A list has an Op for each of a node's outputs."""


@dataclass(frozen=True)
class Rewrite:
    patterns: Sequence[Op]
    function: Callable[..., Replacement]
    parameters: frozenset[str]
    duplicates: bool

    def replacement(self, node: Node, graph: Graph) -> Replacement:
        outcome = None
        for pattern in self.patterns:
            for names, nodes in pattern.matches(node.output, {}):
                offered = names | {"node": node, "graph": graph}
                arguments = {name: offered[name] for name in self.parameters & offered.keys()}
                try:
                    outcome = self.function(**arguments) or outcome
                except UnknownError:
                    continue
                except Exception:  # entering a context for each attempt would cost as much as most attempts
                    with blaming(self.function, node):
                        raise
                if isinstance(outcome, Op | Value | list):
                    inner = (value for each in nodes[1:] for value in each.outputs)
                    shared = [value for value in inner if value.kept or not set(value.consumers) <= set(nodes)]
                    if self.duplicates or not shared:
                        return outcome
                    outcome = Declined(f"{shared[0].name!r} is also read elsewhere")
        return outcome


def rewrite(*patterns: Op, duplicates: bool = False) -> Callable[[Callable[..., Replacement]], Rewrite]:
    """Define a rewrite. It takes what the pattern names, and may also ask for `node` and `graph`.

    It does not apply where it asks for a shape that is not known. Nor where an inner result is read elsewhere, unless
    it says that `duplicates` of that work are fine.
    """
    return lambda function: Rewrite(patterns, function, frozenset(inspect.signature(function).parameters), duplicates)


def apply(graph: Graph, *rewrites: Rewrite, forwards: bool = False) -> list[str]:
    """Apply these rewrites, from the outputs backwards unless `forwards`, until none fits. Returns the near misses."""
    active = [rule for rule in rewrites if not is_switched_off(rule.function.__name__)]
    by_operator: dict[tuple[str, str, int], list[Rewrite]] = {}

    def rules_for(node: Node) -> list[Rewrite]:
        if (key := (node.domain, node.op, node.opset)) not in by_operator:
            by_operator[key] = [rule for rule in active if any(pattern.accepts(node) for pattern in rule.patterns)]
        return by_operator[key]

    while True:
        declined: list[str] = []
        nodes = graph.nodes if forwards else graph.nodes[::-1]
        changes = [_apply_first(rules, node, graph, declined) for node in nodes if (rules := rules_for(node))]
        if not any(changes):
            dump(f"{rewrites[0].function.__name__}.txt", lambda: str(graph))
            return declined


def _apply_first(rewrites: Sequence[Rewrite], node: Node, graph: Graph, declined: list[str]) -> bool:
    for rule in rewrites if node.inputs else ():  # a node that was replaced has given up its inputs
        outcome = rule.replacement(node, graph)
        if isinstance(outcome, Declined):
            declined.append(f"{rule.function.__name__} at {node}: {outcome.reason}")
        elif outcome is not None:
            with blaming(rule.function, node):
                for old, new in zip(node.outputs, outcome if isinstance(outcome, list) else [outcome], strict=False):
                    if isinstance(new, Op) and (new := new.build(GraphBuilder(graph, node), {})).producer:
                        new.name, new.quantization = old.name, new.quantization or old.quantization
                    graph.replace(old, new)
            return True
    return False
