"""What a graph does with rows, tokens, nulls and categories, read from the graph without running it."""

from .lineage import Feature, trace_features
from .rows import along_last_axis, is_tokenwise, takes_first_token, why_rows_mix
from .values import columns_of, floats_behind, is_discrete, is_shaped_by_data, ops_behind, sizes, widest_row
