"""What a graph does with rows, tokens, nulls and categories, read from the graph without running it."""

from .lineage import Feature, trace_features
from .rows import why_rows_mix
from .tokens import along_last_axis, is_tokenwise, takes_first_token
from .values import columns_of, floats_behind, is_discrete, is_shaped_by_data, ops_behind, sizes, widest_row

__all__ = [
    "Feature", "along_last_axis", "columns_of", "floats_behind", "is_discrete", "is_shaped_by_data", "is_tokenwise",
    "ops_behind", "sizes", "takes_first_token", "trace_features", "why_rows_mix", "widest_row",
]  # fmt: skip
