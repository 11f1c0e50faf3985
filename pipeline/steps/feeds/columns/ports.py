"""Finds the columns for a model's inputs, and checks that they fit."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pyarrow as pa

from .....runtime import Feature
from ....errors import SpecError
from ....rows.arrays import arrow_type, is_bytes, is_list, is_text, value_type
from ....rows.names import expand, listed, matches, namesake
from .feed import ColumnFeed, Port, TensorFeed
from .nested import can_fit, shape_of, show
from .numbers import holds_numbers


@dataclass
class OpenPort:
    """An input that is yet to be given its columns. It needs no graph, so an actor can do that."""

    port: Port
    declared: bool
    """Whether the model gives the input's shape. If not, the columns do."""
    names: list[str] | None
    """The columns and patterns in the job file."""
    features: list[Feature]
    """Empty if the width of a row is not known."""
    is_only_input: bool

    def bind(self, schema: pa.Schema) -> ColumnFeed | TensorFeed:
        key = f"model.inputs.{self.port.name}"
        columns = expand(self.names, schema.names, key) if self.names else [self._default_column(schema)]
        types = [schema.field(column).type for column in columns]
        for column, type_ in zip(columns, types, strict=True):
            self._check_type(column, type_)
        if len(columns) == 1 and is_list(types[0]):
            return self._bind_tensor(columns[0], types[0])
        return self._bind_side_by_side(columns, types)

    def candidates(self, columns: list[str]) -> list[str]:
        """Those of some columns that `bind` would take, were they among the rest."""
        if self.names:
            return [column for name in self.names for column in matches(name, columns)]
        return list(filter(None, [namesake(self.port.name, columns)]))

    def _default_column(self, schema: pa.Schema) -> str:
        name, wanted = self.port.name, self.port.row_shape
        if column := namesake(name, schema.names):
            return column
        if self.is_only_input:
            tensors = [each.name for each in schema if is_list(each.type) and can_fit(shape_of(each.type)[0], wanted)]
            if len(tensors) == 1:
                return tensors[0]
        if len(wanted) == 3 and self.port.batched:
            advice = "If it takes images, set model.image in the job file; otherwise set model.inputs."
        elif not self.port.batched:
            advice = f"If it is the same for every row, give it in the job file: `constants: {{{name}: VALUE}}`."
        elif name == "input_ids":
            advice = "To feed it text, set model.text in the job file, as in `text: {column: body}`."
        else:
            advice = f"List its columns in the job file, in the order of training: `inputs: {{{name}: [a, b, ...]}}`."
        raise SpecError(
            f"The model's input {name!r} takes {show(wanted)} a row, and the data has no column of that name "
            f"(it has: {listed(schema.names)}). {advice}"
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
        port = self.port if self.declared else replace(self.port, row_shape=given)
        if not can_fit(given, port.row_shape):
            raise self._misfit(f"column {column!r} has shape {show(given)}")
        features = self.features or [Feature()]
        return TensorFeed(port, [column], features, self._describe(port, [column], [type_], [features]))

    def _bind_side_by_side(self, columns: list[str], types: list[pa.DataType]) -> ColumnFeed:
        shapes = [shape_of(type_)[0] for type_ in types]
        widths = [None if None in shape else prod(size or 1 for size in shape) for shape in shapes]
        if widths.count(None) == 1 and self.features:
            widths[widths.index(None)] = max(1, len(self.features) - sum(width or 0 for width in widths))
        total, wanted = sum(width or 0 for width in widths), self.port.row_shape if self.declared else (None,)
        if None in widths or any(len(shape) > 1 for shape in shapes):
            raise self._misfit("only flat lists of known length can stand beside other columns")
        if not can_fit((total,), wanted):
            raise self._misfit(f"it is given {total:,}: {listed(columns)}")
        rest = total // prod(size or 1 for size in wanted)
        port = replace(self.port, row_shape=tuple(size or rest for size in wanted), capacity=self.port.capacity / rest)
        features = iter(self.features)
        groups = [[next(features, Feature()) for _ in range(width or 0)] for width in widths]
        return ColumnFeed(port, columns, groups, self._describe(port, columns, types, groups))

    def _misfit(self, found: str) -> SpecError:
        return SpecError(
            f"The model's input {self.port.name!r} takes {show(self.port.row_shape)} a row, but {found}. "
            "Correct model.inputs in the job file."
        )

    @staticmethod
    def _describe(port: Port, columns: list[str], types: list[pa.DataType], groups: list[list[Feature]]) -> list[str]:
        lines = [f"{port.name}: {arrow_type(port.dtype)} {show(port.row_shape)} from {listed(columns, len(columns))}"]
        leaves = [value_type(shape_of(type_)[1]) for type_ in types]
        narrowed = [c for c, leaf in zip(columns, leaves, strict=True) if _is_narrowed(leaf, port.dtype)]
        if narrowed:
            sources = sorted({str(leaf) for leaf in leaves if _is_narrowed(leaf, port.dtype)})
            kinds = " and ".join(sources).replace("double", "float64")
            lines.append(f"{port.name}: {kinds} is narrowed to {port.dtype}, rounding {listed(narrowed)}")
        nullable = [c for c, group in zip(columns, groups, strict=True) if all(f.missing is not None for f in group)]
        if nullable:
            where = "" if nullable == columns else f" in {listed(nullable)}"
            lines[0] += f"; a null{where} is the model's own missing value"
        return lines


def _is_narrowed(type_: pa.DataType, dtype: np.dtype) -> bool:
    if dtype.kind != "f" or not (pa.types.is_floating(type_) or pa.types.is_integer(type_)):
        return pa.types.is_decimal(type_) and dtype.kind == "f"
    return type_.byte_width > dtype.itemsize
