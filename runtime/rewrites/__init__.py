"""Graph rewrites, and the order in which they run."""

from ..graph import Graph
from .activations import fold_into_normalization, recognize_activation, recognize_layer_normalization
from .attention import choose_before_expanding, merge_projections, recognize_attention
from .channels_last import MOVE_CHANNELS
from .driver import apply
from .first_token import take_first_token_early
from .fuse import chain_layers, fuse_bias, fuse_elementwise, fuse_epilogue, fuse_normalization, pack_matmul
from .lower import LOWER
from .ml import impute_in_table, join_columns, look_up_at_source, pick_columns
from .packing import pack_tokens
from .quantized import read_bytes
from .requantize import transpose_before_quantizing
from .simplify import SIMPLIFY, drop_identity, merge_duplicates, merge_transposes
from .transposes import SINK, view_free_transpose


def optimize_graph(graph: Graph) -> list[str]:
    """Returns the rewrites that nearly applied, and why they did not."""
    return [
        *apply(graph, *LOWER, *SIMPLIFY, choose_before_expanding),
        *apply(graph, pick_columns),
        *apply(graph, look_up_at_source, impute_in_table),
        *apply(graph, recognize_activation, recognize_layer_normalization, fold_into_normalization, *SIMPLIFY),
        *apply(graph, recognize_attention),
        *apply(graph, take_first_token_early, *SIMPLIFY),
        *apply(graph, merge_projections),
        *apply(graph, *MOVE_CHANNELS),
        *apply(graph, *SINK, merge_transposes, merge_duplicates, drop_identity, fold_into_normalization, forwards=True),
        *apply(graph, view_free_transpose, transpose_before_quantizing),
        *pack_tokens(graph),
        *apply(graph, pack_matmul),
        *apply(graph, read_bytes, fuse_bias),
        *apply(graph, fuse_elementwise),
        *apply(graph, fuse_epilogue, fuse_normalization),
        *apply(graph, chain_layers),
        *apply(graph, join_columns),
    ]
