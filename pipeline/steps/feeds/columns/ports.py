"""Finds the columns for a model's inputs, and checks that they fit."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pyarrow as pa

from .....runtime import Feature
from ....errors import SpecError
from ....rows.arrays import arrow_type, is_bytes, is_list, is_text, value_type
from ....rows.names import expand, listed, matches, namesake
from ...step import Types
from ..feed import Feed
from .feed import ColumnFeed, Port, TensorFeed
from .nested import can_fit, shape_of, show
from .numbers import holds_numbers


@dataclass
class OpenPort(Feed):
    """An input that is yet to be given its columns. It needs no graph, so an actor can do that."""

    port: Port
    features: list[Feature]
    """Empty if the width of a row is not known."""
    is_named: bool
    """Whether the job file gives its columns."""
    is_declared: bool
    """Whether the model gives the input's shape. If not, the columns do."""
    is_only_input: bool
    advice: str
    """For when no column is found."""

    def bind(self, schema: pa.Schema) -> Feed:
        key = f"model.inputs.{self.port.name}"
        columns = expand(self.columns, schema.names, key) if self.is_named else [self._default_column(schema)]
        types = [schema.field(column).type for column in columns]
        for column, type_ in zip(columns, types, strict=True):
            self._check_type(column, type_)
        if len(columns) == 1 and is_list(types[0]):
            return self._bind_tensor(columns[0], types[0])
        return self._bind_side_by_side(columns, types)

    def reads(self, schema: pa.Schema) -> Types:
        """Those that `bind` would take, were they among the rest."""
        if self.is_named:
            return {column: None for name in self.columns for column in matches(name, schema.names)}
        return {column: None} if (column := namesake(self.port.name, schema.names)) else {}

    def _default_column(self, schema: pa.Schema) -> str:
        name, wanted = self.port.name, self.port.row_shape
        if column := namesake(name, schema.names):
            return column
        if self.is_only_input:
            tensors = [each.name for each in schema if is_list(each.type) and can_fit(shape_of(each.type)[0], wanted)]
            if len(tensors) == 1:
                return tensors[0]
        raise SpecError(
            f"The model's input {name!r} takes {show(wanted)} a row, and the data has no column of that name "
            f"(it has: {listed(schema.names)}). {self.advice}"
        )

    def _check_type(self, column: str, type_: pa.DataType) -> None:
        leaf = shape_of(type_)[1]
        if self.port.dtype.kind == "O":
            fits = is_text(leaf) or is_bytes(leaf) or pa.types.is_integer(leaf) or leaf in (pa.null(), pa.date32())
        else:
            fits = holds_numbers(leaf)
        order = list(getattr(type_, "permutation", None) or [])
        if not fits or order != sorted(order):
            raise SpecError(
                f"Column {column!r} is {type_}, but the model's input {self.port.name!r} takes "
                f"{arrow_type(self.port.dtype)}. Convert it as it was converted for training, in a Python step."
            )

    def _bind_tensor(self, column: str, type_: pa.DataType) -> TensorFeed:
        given = shape_of(type_)[0]
        port = self.port if self.is_declared else replace(self.port, row_shape=given)
        if not can_fit(given, port.row_shape):
            raise self._misfit(f"column {column!r} has shape {show(given)}")
        features = self.features or [Feature()]
        lines = _describe(port, [column], [type_], [features])
        return TensorFeed(port, features, inputs=self.inputs, columns=[column], description=lines)

    def _bind_side_by_side(self, columns: list[str], types: list[pa.DataType]) -> ColumnFeed:
        shapes = [shape_of(type_)[0] for type_ in types]
        widths = [None if None in shape else prod(size or 1 for size in shape) for shape in shapes]
        if widths.count(None) == 1 and self.features:
            widths[widths.index(None)] = max(1, len(self.features) - sum(width or 0 for width in widths))
        total, wanted = sum(width or 0 for width in widths), self.port.row_shape if self.is_declared else (None,)
        if None in widths or any(len(shape) > 1 for shape in shapes):
            raise self._misfit("only flat lists of known length can stand beside other columns")
        if not can_fit((total,), wanted):
            raise self._misfit(f"it is given {total:,}: {listed(columns)}")
        rest = total // prod(size or 1 for size in wanted)
        port = replace(self.port, row_shape=tuple(size or rest for size in wanted), capacity=self.port.capacity / rest)
        features = iter(self.features)
        groups = [[next(features, Feature()) for _ in range(width or 0)] for width in widths]
        lines = _describe(port, columns, types, groups)
        return ColumnFeed(port, groups, inputs=self.inputs, columns=columns, description=lines)

    def _misfit(self, found: str) -> SpecError:
        return SpecError(
            f"The model's input {self.port.name!r} takes {show(self.port.row_shape)} a row, but {found}. "
            "Correct model.inputs in the job file."
        )


def _describe(port: Port, columns: list[str], types: list[pa.DataType], groups: list[list[Feature]]) -> list[str]:
    lines = [f"{port.name}: {arrow_type(port.dtype)} {show(port.row_shape)} from {listed(columns, len(columns))}"]
    leaves = [value_type(shape_of(type_)[1]) for type_ in types]
    if narrowed := [(c, leaf) for c, leaf in zip(columns, leaves, strict=True) if _is_narrowed(leaf, port.dtype)]:
        kinds = " and ".join(sorted({str(leaf) for _, leaf in narrowed})).replace("double", "float64")
        lines.append(f"{port.name}: {kinds} is narrowed to {port.dtype}, rounding {listed(c for c, _ in narrowed)}")
    if nullable := [c for c, group in zip(columns, groups, strict=True) if all(f.missing is not None for f in group)]:
        where = "" if nullable == columns else f" in {listed(nullable)}"
        lines[0] += f"; a null{where} is the model's own missing value"
    return lines


def _is_narrowed(type_: pa.DataType, dtype: np.dtype) -> bool:
    if dtype.kind != "f" or not (pa.types.is_floating(type_) or pa.types.is_integer(type_)):
        return pa.types.is_decimal(type_) and dtype.kind == "f"
    return type_.byte_width > dtype.itemsize
