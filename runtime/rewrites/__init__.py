"""Graph rewrites, and the order in which they run."""

from ..graph import Graph
from .driver import apply
from .fuse import chain_layers, fuse_bias, fuse_elementwise, fuse_epilogue, fuse_normalization, pack_matmul
from .simplify import SIMPLIFY

STAGES = [
    SIMPLIFY,
    (pack_matmul, fuse_bias),
    (fuse_elementwise,),
    (fuse_epilogue, fuse_normalization),
    (chain_layers,),
]


def optimize_graph(graph: Graph) -> list[str]:
    """Returns the rewrites that nearly applied, and why they did not."""
    return [reason for stage in STAGES for reason in apply(graph, *stage)]
