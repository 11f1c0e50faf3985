"""Rewrites for tabular models: each string column is read once."""

import numpy as np

from ...analysis import columns_of
from ...editing import Op, Replacement, rewrite
from ...ir import Node, Value
from ...operators import contents, shape_of
from ...operators.tabular.encoders import Table, lookup
from ...operators.tensors.indexing import slices


@rewrite(Op("Gather|Slice", "x"))
def pick_columns(node: Node, x: Value) -> Replacement:
    """Some of the single columns that make up x -> those columns."""
    columns, operands = columns_of(x) or [x], node.inputs[1:]
    if x.rank != 2 or any(shape_of(each)[1] != 1 for each in columns):
        return None
    if node.output.rank not in (1, 2) or any(each.constant is None for each in operands):
        return None
    if node.op == "Slice":
        rows, wanted = slices(2, *operands, **node.attributes)
        picked = columns[wanted] if rows == slices(2, [], [])[0] and wanted.step > 0 else []
    else:
        at = contents(operands[0])
        fits = node.attributes.get("axis") in (1, -1) and all(-len(columns) <= each < len(columns) for each in at)
        picked = [columns[each] for each in at] if fits else []
    if len(picked) != 1:
        return Op("Concat", *picked, axis=1) if picked else None
    return picked[0] if node.output.rank == 2 else Op("Squeeze", picked[0], [1])


@rewrite(Op("Lookup", Op(lambda traits: traits.view or traits.joins, named="move")), duplicates=True)
def look_up_at_source(node: Node, move: Node) -> Replacement:
    """Lookup(moved strings) -> the lookups' results, moved. The strings then stay in Arrow's memory."""
    inputs = (Op("Lookup", x, **node.attributes) if x.dtype == object else x for x in move.inputs)
    return Op(move.op, *inputs, **move.attributes) if move.output.dtype == object else None


@rewrite(Op("Lookup", Op("Where", Op("Cast", Op("Lookup", "x", named="test")), "fill", "x")), duplicates=True)
def impute_in_table(node: Node, test: Node, fill: Value, x: Value) -> Replacement:
    """Lookup(x, with `fill` for some keys) -> one Lookup. This is how scikit-learn's exporter imputes strings."""
    if fill.scalar is None or (fill.rank or 0) > (x.rank or 0):
        return None
    missing, table = test.attributes["table"], node.attributes["table"]
    if missing.default != 0:
        return None
    keys = np.concatenate([missing.keys, table.keys])
    at = table.positions(np.where(lookup(keys, table=missing), fill.scalar, keys))
    return Op("Lookup", x, table=Table(keys[at >= 0], table.values[at[at >= 0]], table.default))
