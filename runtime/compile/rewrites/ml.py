"""Rewrites for tabular models: each string column is read once, and each matrix of features is written once."""

from collections.abc import Iterator

import numpy as np

from ...editing.driver import Op, Replacement, rewrite
from ...ir.dims import Dim
from ...ir.graph import Node, Value
from ...operators.define import FLOATS, INTEGERS, contents, operator_of, shape_of
from ...operators.tabular.encoders import Part, Table, lookup
from ...operators.tensors.indexing import slices
from ...operators.tensors.reshaping import VIEWS

JOINED_TYPES = (FLOATS | INTEGERS) - {np.dtype(np.float16)}
MOST_PARTS = 256
"""Each has its own loop in the machine code."""


def _columns_of(value: Value) -> list[Value] | None:
    """What a Concat along the last axis has joined, if their widths are known."""
    node = value.made_by("Concat")
    if not (node and operator_of(node) and value.shape and node.attributes["axis"] in (-1, len(value.shape) - 1)):
        return None
    return node.inputs if all(x.shape and not isinstance(x.shape[-1], Dim) for x in node.inputs) else None


@rewrite(Op("Gather|Slice", "x"))
def pick_columns(node: Node, x: Value) -> Replacement:
    """Some of the single columns that make up x -> those columns."""
    columns, operands = _columns_of(x) or [x], node.inputs[1:]
    if x.rank != 2 or any(shape_of(each)[1] != 1 for each in columns) or not operator_of(node):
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


@rewrite(Op("Lookup", Op("|".join(["Concat", *VIEWS]))), duplicates=True)
def look_up_at_source(node: Node) -> Replacement:
    """Lookup(moved strings) -> the lookups' results, moved. The strings then stay in Arrow's memory."""
    strings, table = node.inputs[0], node.attributes["table"]
    move = strings.producer
    if strings.dtype != object or not (move and operator_of(move)):
        return None
    inputs = (Op("Lookup", x, table=table) if x.dtype == object else x for x in move.inputs)
    return Op(move.op, *inputs, **move.attributes)


@rewrite(Op("Lookup", Op("Where", Op("Cast", "flags"), "fill", "x")), duplicates=True)
def impute_in_table(node: Node, flags: Value, fill: Value, x: Value) -> Replacement:
    """Lookup(x, with `fill` for some keys) -> one Lookup. This is how scikit-learn's exporter imputes strings."""
    test = flags.made_by("Lookup")
    if not test or test.inputs[0] is not x or fill.scalar is None or (fill.rank or 0) > (x.rank or 0):
        return None
    missing, table = test.attributes["table"], node.attributes["table"]
    if missing.default != 0:
        return None
    keys = np.concatenate([missing.keys, table.keys])
    at = table.positions(np.where(lookup(keys, table=missing), fill.scalar, keys))
    return Op("Lookup", x, table=Table(keys[at >= 0], table.values[at[at >= 0]], table.default))


@rewrite(Op("Concat|Reshape|Flatten|Squeeze"))
def join_columns(node: Node) -> Replacement:
    """Nested Concats of columns and one-hot vectors -> one JoinColumns."""
    matrix = node.output
    if matrix.rank != 2 or matrix.dtype not in JOINED_TYPES or isinstance(shape_of(matrix)[1], Dim):
        return None
    found = list(_parts(matrix, is_whole=True))
    inputs, parts = [x for x, _ in found], [part for _, part in found]
    if len(parts) > MOST_PARTS or any(x.quantization or 0 in shape_of(x) for x in inputs):
        return None
    return Op("JoinColumns", *inputs, parts=parts) if len(parts) > 1 or parts[0].one_hot else None


def _parts(value: Value, *, is_whole: bool = False) -> Iterator[tuple[Value, Part]]:
    width, node = shape_of(value)[-1], value.producer
    if node and value.made_by("Indicators"):
        yield node.inputs[0], Part(width, one_hot=True)
    elif not (is_whole or value.is_private):
        yield value, Part(width)
    elif node and value.made_by(*VIEWS) and operator_of(node) and (node.inputs[0].shape or ())[-1:] == (width,):
        yield from _parts(node.inputs[0])
    elif columns := _columns_of(value):
        for x in columns:
            yield from _parts(x)
    else:
        yield value, Part(width)
