"""What a graph does with rows, tokens, nulls and categories, read from the graph without running it."""

from .lineage import trace_features
from .tokens import along_last_axis, is_tokenwise, takes_first_token
from .values import columns_of, floats_behind, is_discrete, is_shaped_by_data, ops_behind, sizes, widest_row
