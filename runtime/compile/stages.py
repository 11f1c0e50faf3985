"""The order in which a graph is rewritten and partitioned."""

from .. import backends
from ..backends.cpu import kernels  # noqa: F401
from ..backends.cpu.rewrites.bounds import bound_features
from ..backends.cpu.rewrites.channels_last import MOVE_CHANNELS
from ..backends.cpu.rewrites.columns import join_columns
from ..backends.cpu.rewrites.fuse import (
    chain_layers,
    fuse_bias,
    fuse_elementwise,
    fuse_epilogue,
    fuse_normalization,
    pack_matmul,
)
from ..backends.cpu.rewrites.operands import read_bytes, store_halves, transpose_before_quantizing
from ..backends.cpu.rewrites.packing import pack_tokens
from ..backends.cpu.rewrites.transposes import SINK, view_free_transpose
from ..backends.reference import encoders  # noqa: F401
from ..editing.driver import apply
from ..editing.simplify import (
    SIMPLIFY,
    absorb_padding,
    drop_identity,
    fold_into_normalization,
    merge_duplicates,
    merge_transposes,
)
from ..execute.kernel import scores
from ..execute.target import Target
from ..ir.graph import Graph
from .partition import delegate_runs
from .rewrites.activations import recognize_activation, recognize_layer_normalization
from .rewrites.attention import choose_before_expanding, recognize_attention, recognize_attention_by_head
from .rewrites.composites import expand_composites
from .rewrites.dynamic_quantization import lower_dynamic_quantization
from .rewrites.first_token import take_first_token_early
from .rewrites.halves import widen_halves
from .rewrites.lower import LOWER
from .rewrites.ml import impute_in_table, look_up_at_source, pick_columns
from .rewrites.projections import merge_projections
from .rewrites.quantized import (
    drop_requantization,
    keep_activation_quantized,
    multiply_as_floats,
    multiply_integers,
    pool_bytes_as_floats,
    transpose_quantized_weight,
)
from .rewrites.requantize import merge_scales, skip_bytes


def optimize_graph(graph: Graph, target: Target, delegate_device: str | None, optimize: bool) -> list[str]:
    """Returns the rewrites that nearly applied, and why they did not."""
    for node in graph.nodes:
        best = next(iter(scores(node, target)), None)
        node.pinned = best is not None and not best.__module__.startswith(backends.__name__)
    had_halves = optimize and widen_halves(graph)
    if optimize:
        _to_float_arithmetic(graph)
    if delegate_device:
        delegate_runs(graph, target, delegate_device, everything=not optimize)
    declined = _recognize_and_fuse(graph) if optimize else []
    if had_halves and "f16c" in target.features:
        store_halves(graph)
    return declined


def _to_float_arithmetic(graph: Graph) -> None:
    """These give standard operators, which the delegate can still take."""
    expand_composites(graph, leaving=("QuantizeLinear", "DequantizeLinear"))
    apply(graph, transpose_quantized_weight, keep_activation_quantized, drop_requantization)
    if any(node.op == "DequantizeLinear" for node in graph.nodes):
        apply(graph, absorb_padding)
    apply(graph, multiply_integers, multiply_as_floats, pool_bytes_as_floats)
    lower_dynamic_quantization(graph, per_row=False)
    expand_composites(graph)
    apply(graph, merge_scales)
    apply(graph, skip_bytes)


def _recognize_and_fuse(graph: Graph) -> list[str]:
    return [
        *apply(graph, *LOWER, *SIMPLIFY, choose_before_expanding),
        *apply(graph, pick_columns),
        *apply(graph, look_up_at_source, impute_in_table),
        *apply(graph, recognize_activation, recognize_layer_normalization, fold_into_normalization, *SIMPLIFY),
        *apply(graph, recognize_attention),
        *apply(graph, recognize_attention_by_head),
        *apply(graph, take_first_token_early, *SIMPLIFY),
        *apply(graph, merge_projections),
        *apply(graph, *MOVE_CHANNELS),
        *apply(graph, *SINK, merge_transposes, merge_duplicates, drop_identity, fold_into_normalization, forwards=True),
        *apply(graph, view_free_transpose, transpose_before_quantizing),
        *pack_tokens(graph),
        *apply(graph, pack_matmul),
        *apply(graph, bound_features),
        *apply(graph, read_bytes, fuse_bias),
        *apply(graph, fuse_elementwise),
        *apply(graph, fuse_epilogue, fuse_normalization),
        *apply(graph, chain_layers),
        *apply(graph, join_columns),
    ]
