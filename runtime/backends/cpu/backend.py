"""What the CPU's kernels cost, and the order in which a canonical graph is rewritten for them."""

from functools import cached_property

import numpy as np

from ...editing import Op, apply
from ...editing.simplify import SIMPLIFY, drop_identity, fold_into_normalization, merge_duplicates, merge_transposes
from ...execute import GLUE, scores
from ...ir import Graph, Node
from ..define import Backend, Request, backend, estimate
from .rewrites import fuse
from .rewrites.bounds import bound_features
from .rewrites.expansions import EXPAND, join_columns
from .rewrites.fuse import read_bytes, store_halves
from .rewrites.packing import pack_tokens
from .rewrites.transposes import MOVE_CHANNELS, SINK, transpose_before_quantizing, view_free_transpose

MAKE_TUNED = (*EXPAND, *MOVE_CHANNELS, join_columns)
"""These put nodes that have a tuned kernel in the place of one that has none."""

UNTUNED = 30
"""What a product's cost is multiplied by to leave it to the delegate, which is tuned for every CPU. No measurement."""


@backend
class CpuBackend(Backend):
    in_arena = True

    def __init__(self, graph: Graph, request: Request) -> None:
        super().__init__(graph, request)
        self.serves, self._graph = request.rewrites, graph
        self._had_halves = any(x.dtype == np.float16 for node in graph.nodes for x in (*node.inputs, *node.outputs))

    def cost(self, node: Node) -> float | None:
        has_kernel = max(scores(node, self.request.target).values(), default=0) > GLUE
        if has_kernel or any(isinstance(rule.replacement(node, self._graph), Op) for rule in MAKE_TUNED):
            sweeps = 5 if node.op == "InstanceNormalization" else 1
            cost = estimate(node, overhead=4, ns_per_element=0.1 * sweeps, ns_per_operation=0.007)
            is_left = self._leaves_products and (_is_large_product(node) or _is_like_attention(node))
            return UNTUNED * cost if is_left else cost
        return None

    def wants_attention(self) -> bool:
        """The delegate can only run it in pieces."""
        return not self._leaves_products

    @cached_property
    def _leaves_products(self) -> bool:
        """It is first read once quantized products have become plain ones."""
        may_leave = self.request.delegate and not self.request.target.is_tuned
        return may_leave and any(map(_is_large_product, self._graph.nodes))

    def lower(self, region: Graph) -> Graph:
        tidy = merge_transposes, merge_duplicates, drop_identity, fold_into_normalization
        self.declined += [
            *apply(region, *EXPAND, *SIMPLIFY),
            *apply(region, *MOVE_CHANNELS),
            *apply(region, *SINK, *tidy, forwards=True),
            *apply(region, view_free_transpose, transpose_before_quantizing),
            *pack_tokens(region),
            *apply(region, fuse.pack_matmul),
            *apply(region, bound_features),
            *apply(region, read_bytes, fuse.fuse_bias),
            *apply(region, fuse.fuse_elementwise),
            *apply(region, fuse.fuse_epilogue, fuse.fuse_normalization),
            *apply(region, fuse.chain_layers),
            *apply(region, join_columns),
        ]
        if self._had_halves and "f16c" in self.request.target.features:
            store_halves(region)
        return region


def _is_large_product(node: Node) -> bool:
    """Over 4 million operations a call, plus 128 for each element that it sweeps: weights of more than 64 by 64."""
    operations = estimate(node, overhead=0, ns_per_element=0, ns_per_operation=1)
    return operations > estimate(node, overhead=4000, ns_per_element=128, ns_per_operation=0)


def _is_like_attention(node: Node) -> bool:
    """Its work grows with the square of an open size, so it goes with the large products around it."""
    return node.op == "MatMul" and all(x.varies for x in node.inputs)
