"""Guesses the columns of an input, for `batchinfer init`."""

import re
from collections import defaultdict
from math import prod

import pyarrow as pa

from .....runtime import Value, sizes
from ....errors import SpecError
from ....rows.arrays import is_list, is_text
from ....rows.names import not_found
from .. import Sketch, flow_list, quoted
from .fields import column_for
from .nested import can_fit, shape_of

NOT_A_FEATURE = re.compile(r"(.*_)?id|index|label|target|class|y|unnamed.*|", re.IGNORECASE)


def draft_input(sketch: Sketch, value: Value) -> None:
    rows, key, shape = sketch.rows, f"  {quoted(value.name)}", (sizes(value) or (None, None))[1:]
    for field in rows.schema:
        if is_list(field.type) and can_fit(shape_of(field.type)[0], shape):
            return sketch.add(f"{key}: {quoted(field.name)}")
    holds = (lambda column: is_text(column.type)) if value.dtype == object else _holds_numbers
    fitting = [name for name in rows.column_names if holds(rows[name])]
    width = None if None in shape else prod(size or 1 for size in shape)
    columns = _choose_features(fitting, width)
    if width == 1 and len(sketch.graph.inputs) > 1:  # such inputs are named after their columns
        raise SpecError(not_found("The data has no column for the input", value.name, rows.column_names))
    if len(columns) < (width or 1):
        raise SpecError(
            f"The model's input {value} takes {width or 'some'} values a row, and the data has "
            f"{len(fitting)} columns of that kind. Its columns are: {flow_list(rows.column_names)}."
        )
    sketch.guess(f"{key}: {flow_list(columns)}", f"{value.name} must have the columns and order of training")


def draft_fields(sketch: Sketch) -> None:
    """For a model of tables."""
    fields, rows = sketch.graph.facts.fields, sketch.rows
    if fields and fields[0].name:
        for field in filter(lambda field: field.input, fields):
            column_for(str(field.name), rows.column_names)
        sketch.add(f"# its {sum(bool(field.input) for field in fields):,} features are found by their names")
    else:
        are_numbers = bool(fields) and all(field.kind == "number" for field in fields)
        fitting = [name for name in rows.column_names if not are_numbers or _holds_numbers(rows[name])]
        columns = _choose_features(fitting, len(fields) or 1)
        sketch.add("inputs:", "the model knows no names for its features")
        sketch.guess(f"  x: {flow_list(columns)}", "x must have the columns and order of training")
    if "contributions" in sketch.graph.facts.labels:
        sketch.add("# explain: 3", "each row's chief reasons, as SHAP values; or `all`")


def _choose_features(names: list[str], width: int | None) -> list[str]:
    """All if they fit, else a family such as f0..f9 that does, else the first that are no id or label."""
    families = defaultdict(list)
    for name in names:
        families[re.sub(r"\d+", "0", name)].append(name)
    likely = [name for name in names if not NOT_A_FEATURE.fullmatch(name)]
    families = [family for family in families.values() if len(family) > 1]
    return next((each for each in (names, likely, *families) if len(each) == width), likely[:width])


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    if not is_text(column.type):
        return pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()
    cells = [cell for cell in column.to_pylist() if cell]
    return sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*", cell)) for cell in cells) * 2 >= len(cells)
