"""The order of the rewrites that every back end wants: one spelling for each thing, and what can be recognised."""

from ..editing import apply
from ..editing.simplify import SIMPLIFY, absorb_padding, fold_into_normalization
from ..ir import Graph
from .rewrites.activations import recognize_activation, recognize_layer_normalization
from .rewrites.attention import (
    choose_before_expanding,
    merge_projections,
    recognize_attention,
    recognize_attention_by_head,
    take_first_token_early,
)
from .rewrites.lower import LOWER, expand_composites
from .rewrites.ml import impute_in_table, look_up_at_source, pick_columns
from .rewrites.quantized import (
    drop_requantization,
    keep_activation_quantized,
    lower_dynamic_quantization,
    merge_scales,
    multiply_as_floats,
    multiply_integers,
    pool_bytes_as_floats,
    skip_bytes,
    transpose_quantized_weight,
)


def make_canonical(graph: Graph) -> list[str]:
    """Returns the rewrites that nearly applied, and why they did not."""
    _to_float_arithmetic(graph)
    return [
        *apply(graph, *LOWER, *SIMPLIFY, choose_before_expanding),
        *apply(graph, pick_columns),
        *apply(graph, look_up_at_source, impute_in_table),
        *apply(graph, recognize_activation, recognize_layer_normalization, fold_into_normalization, *SIMPLIFY),
        *apply(graph, recognize_attention),
        *apply(graph, recognize_attention_by_head),
        *apply(graph, take_first_token_early, *SIMPLIFY),
        *apply(graph, merge_projections),
    ]


def _to_float_arithmetic(graph: Graph) -> None:
    expand_composites(graph, leaving=("QuantizeLinear", "DequantizeLinear"))
    apply(graph, transpose_quantized_weight, keep_activation_quantized, drop_requantization)
    if any(node.op == "DequantizeLinear" for node in graph.nodes):
        apply(graph, absorb_padding)
    apply(graph, multiply_integers, multiply_as_floats, pool_bytes_as_floats)
    lower_dynamic_quantization(graph, per_row=False)
    expand_composites(graph)
    apply(graph, merge_scales)
    apply(graph, skip_bytes)
