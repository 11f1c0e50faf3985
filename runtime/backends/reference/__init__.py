"""Any operator that has a NumPy definition."""

import math

from ...execute import CAN_DO
from ...ir import Graph, Node
from ...operators.define import traits_of
from ..define import Backend, backend, estimate
from . import encoders
from .kernels import Reference


@backend
class ReferenceBackend(Backend):
    in_arena = True

    def cost(self, node: Node) -> float | None:
        score = Reference.score(node, self.request.target)
        if not score:
            return None
        if not self.request.rewrites:
            return math.inf
        if score == CAN_DO:
            return estimate(node, overhead=100, ns_per_element=5, ns_per_operation=0.1)
        return estimate(node, overhead=5, ns_per_element=0.2 if traits_of(node).joins else 0.6, ns_per_operation=0)

    def lower(self, region: Graph) -> Graph:
        return region
