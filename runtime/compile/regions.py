"""Group nodes into regions, and put what a back end makes of a region in its place."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from ..backends import Backend
from ..ir import Graph, Node, Value


def split(nodes: Iterable[Node], sides: Mapping[Node, Hashable]) -> list[list[Node]]:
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


def inputs_of(region: list[Node]) -> list[Value]:
    inside = set(region)
    return list(dict.fromkeys(x for node in region for x in node.inputs if x.varies and x.producer not in inside))


def lower_region(graph: Graph, region: list[Node], backend: Backend) -> None:
    """The back end gets the region as a graph of its own. What it gives back is pinned."""
    inside, inputs = set(region), inputs_of(region)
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
