"""Share a graph's nodes out among back ends, so that the estimated cost is least, hand-overs included."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cache

from ..backends import Backend
from ..ir import Graph, Node, Value

CLEARLY = 4
"""Estimates are rough, and a back end takes time to load. So a region needs a node that is this many times cheaper."""


def partition(graph: Graph, backends: list[Backend]) -> list[tuple[Backend, list[Node]]]:
    """The regions of the back ends that need a hand-over. All other nodes stay in the arena.

    Each such back end in turn takes the set of nodes that saves most over where they are so far.
    """
    outsiders = [backend for backend in backends if not backend.in_arena]
    nodes, owners = graph.nodes if outsiders else [], {}
    in_arena = {node: [each.cost(node) for each in backends if each.in_arena] for node in nodes}
    costs = {node: min((cost for cost in in_arena[node] if cost is not None), default=math.inf) for node in nodes}
    for backend in outsiders:
        offers = {node: cost for node in nodes if not node.pinned and (cost := backend.cost(node)) is not None}
        for node in _choose(backend, costs, offers):
            owners[node], costs[node] = backend, offers[node]
    regions = _split(nodes, {node: (backend, backend.dialect(node)) for node, backend in owners.items()})
    return [(owners[region[0]], region) for region in regions]


def _choose(backend: Backend, costs: dict[Node, float], offers: dict[Node, float]) -> set[Node]:
    """The nodes that it gets. Those that it does not confirm are taken out of `offers`."""
    while True:
        is_all_needed = all(costs[node] == math.inf for node in offers)
        chosen = set(offers) if is_all_needed else _worthwhile(backend, costs, offers)
        if not (refused := [node for node in chosen if not backend.confirms(node)]):
            return chosen
        for node in refused:
            del offers[node]


def _worthwhile(backend: Backend, costs: dict[Node, float], offers: dict[Node, float]) -> set[Node]:
    stack = [node for node, offer in offers.items() if costs[node] > CLEARLY * (offer + backend.hand_over(node.output))]
    savings = {node: cost - offers[node] if node in offers else -math.inf for node, cost in costs.items()}
    best, chosen = _best_set(savings, backend) if stack else set(), set()
    while stack:  # keep the parts of the best set that have such a node
        if (node := stack.pop()) in best and node not in chosen:
            chosen.add(node)
            stack += (other for other, _ in _neighbours(node))
    handed = (x for region in _split(costs, dict.fromkeys(chosen, backend)) for x in _inputs_of(region))
    # A value of unknown type cannot be handed from one region to another.
    return set(offers) if any(x.dtype is None and x.onnx_type is None for x in handed) else chosen


def _best_set(savings: dict[Node, float], backend: Backend) -> set[Node]:
    """The smallest set whose savings most exceed the hand-overs at its edge. That is a minimum cut.

    Each node that would save pays off the nearest that would lose, through no more than the hand-overs between them.
    If it has savings left and can reach no loser, it is worth taking with all that it can reach.
    """
    left = {node: round(saving, 0) for node, saving in savings.items()}  # whole numbers bound the number of payments

    @cache
    def spare(node: Node) -> dict[Node, float]:
        tolls: defaultdict[Node, float] = defaultdict(float)
        for other, value in _neighbours(node):
            if other in left:
                tolls[other] += round(backend.hand_over(value))
        return tolls

    chosen: set[Node] = set()
    for saver in savings:
        while left[saver] > 0 and saver not in chosen:
            paths: dict[Node, Node] = {saver: saver}
            queue = [saver]
            for node in queue:
                if left[node] < 0:
                    break
                new = [other for other, toll in spare(node).items() if toll and not (other in paths or other in chosen)]
                paths |= dict.fromkeys(new, node)
                queue += new
            else:
                chosen.update(queue)
                continue
            loser, steps = node, []
            while node is not saver:
                steps.append((paths[node], node))
                node = paths[node]
            paid = min(left[saver], -left[loser], *(spare(start)[end] for start, end in steps))
            left[saver], left[loser] = left[saver] - paid, left[loser] + paid
            for start, end in steps:
                spare(start)[end] -= paid
                spare(end)[start] += paid
    return chosen


def _neighbours(node: Node) -> Iterator[tuple[Node, Value]]:
    yield from ((x.producer, x) for x in node.inputs if x.producer)
    yield from ((reader, y) for y in node.outputs for reader in y.consumers)


def _split(nodes: Iterable[Node], sides: Mapping[Node, Hashable]) -> list[list[Node]]:
    """Nodes of one side share a region when equally many hand-overs lead up to them: no path leaves and comes back."""
    hand_overs: dict[Node, int] = {}
    regions = defaultdict(list)
    for node in nodes if sides else ():
        side, producers = sides.get(node), [value.producer for value in node.inputs if value.producer]
        counts = (hand_overs[each] + (sides.get(each, side) != side) for each in producers)
        hand_overs[node] = max(counts, default=0)
        if node in sides:
            regions[hand_overs[node], side].append(node)
    return list(regions.values())


def _inputs_of(region: list[Node]) -> list[Value]:
    inside = set(region)
    return list(dict.fromkeys(x for node in region for x in node.inputs if x.varies and x.producer not in inside))


def lower_region(graph: Graph, region: list[Node], backend: Backend) -> None:
    """The back end gets the region as a graph of its own. What it gives back is pinned."""
    inside, inputs = set(region), _inputs_of(region)
    outputs = [y for node in region for y in node.outputs if y.kept or not inside.issuperset(y.consumers)]
    producers = [x.producer for x in inputs]
    for x in inputs:
        x.producer = None  # so that the copy ends here
    own = Graph(inputs, outputs).copy()
    for x, producer in zip(inputs, producers, strict=True):
        x.producer = producer

    lowered = backend.lower(own).copy()
    for node in lowered.nodes:
        node.pinned = True
    for y in lowered.outputs:
        y.kept = False
    for inner, outer in zip(lowered.inputs, inputs, strict=True):
        lowered.replace(inner, outer)
    for outer, inner in zip(outputs, lowered.outputs, strict=True):
        graph.replace(outer, inner)
