"""The order of the rewrites that every back end wants: one spelling for each thing, and what can be recognised."""

from ..backends import Backend
from ..editing import apply
from ..editing.simplify import SIMPLIFY, absorb_padding, fold_into_normalization
from ..ir import Graph
from .rewrites import attention, ml, quantized
from .rewrites.activations import recognize_activation, recognize_layer_normalization
from .rewrites.lower import LOWER, expand_composites


def make_canonical(graph: Graph, backends: list[Backend]) -> list[str]:
    """Returns the rewrites that nearly applied, and why they did not."""
    _to_float_arithmetic(graph)
    fuses = all(backend.wants_attention() for backend in backends)
    return [
        *apply(graph, *LOWER, *SIMPLIFY, attention.choose_before_expanding),
        *apply(graph, ml.pick_columns),
        *apply(graph, ml.look_up_at_source, ml.impute_in_table),
        *apply(graph, recognize_activation, recognize_layer_normalization, fold_into_normalization, *SIMPLIFY),
        *(apply(graph, attention.recognize_attention) if fuses else ()),
        *(apply(graph, attention.recognize_attention_by_head) if fuses else ()),
        *apply(graph, attention.take_first_token_early, *SIMPLIFY),
        *apply(graph, attention.merge_projections),
    ]


def _to_float_arithmetic(graph: Graph) -> None:
    expand_composites(graph, leaving=("QuantizeLinear", "DequantizeLinear"))
    apply(
        graph, quantized.transpose_quantized_weight, quantized.keep_activation_quantized, quantized.drop_requantization
    )
    if any(node.op == "DequantizeLinear" for node in graph.nodes):
        apply(graph, absorb_padding)
    apply(graph, quantized.multiply_integers, quantized.multiply_as_floats, quantized.pool_bytes_as_floats)
    quantized.lower_dynamic_quantization(graph, per_row=False)
    expand_composites(graph)
    apply(graph, quantized.merge_scales)
    apply(graph, quantized.skip_bytes)
