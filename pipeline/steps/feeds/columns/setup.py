"""Reads from the graph what each input takes, finds its columns, and checks that they fit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan, prod
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.types import is_boolean, is_date32, is_decimal, is_floating, is_integer, is_null
from pydantic import Field

from .....runtime import Feature, Value, sizes, trace_features, widest_row
from ....errors import SpecError
from ....keys import Names
from ....rows.arrays import arrow_type, is_bytes, is_list, is_text
from ....rows.names import expand, listed, matches, namesake
from ...step import Types
from .. import Feed, FeedSetup, Sketch, feed_kinds
from .draft import draft_fields, draft_input
from .feed import ColumnFeed, TensorFeed
from .fields import FieldPort, FrameFeed, Naming
from .nested import can_fit, shape_of, show
from .values import Port

CALL_VALUES = 6_500_000
"""The most values in any one tensor of a call."""
MAX_TRACED_FEATURES = 20_000
AS_STRINGS = is_text, is_null, is_integer, is_bytes, is_date32
AS_NUMBERS = is_text, is_null, is_integer, is_floating, is_boolean, is_decimal
MEANING = "Model input to its column, or its columns in order; `f*` is a pattern. Default: the column of the same name."


class ColumnsSetup(FeedSetup[dict[str, list[str]]]):
    key, rank = "inputs", 0
    option = dict[str, Names], Field(default_factory=dict, description=MEANING)

    def named(self) -> Sequence[str]:
        return [] if self._naming else list(self.options)

    @cached_property
    def _naming(self) -> Naming | None:
        if self.graph.facts.task != "table":
            return None
        if odd := self.options.keys() - {"x"}:
            raise SpecError(
                f"The model has no input {min(odd)!r}. Its features are one list: `inputs: {{x: [a, b, ...]}}`."
            )
        return Naming(self.graph.facts.fields, self.options.get("x"))

    def fits(self, schema: pa.Schema) -> bool:
        return not (self._naming and self._naming.lacks_float64(schema))

    def labels(self, schema: pa.Schema | None) -> dict[str, list[str]]:
        return {"contributions": names} if (names := self._naming and self._naming.labels(schema)) else {}

    def _field_port(self, port: Port, naming: Naming) -> Feed:
        name, columns = port.name, naming.sought(port.name)
        fields = [field for field in naming.fields if field.input == name]
        common: Any = {"inputs": [name], "columns": columns, "description": [f"{name}: from {listed(columns)}"]}
        if self.graph.facts.modules is not None:
            return FieldPort(naming, FrameFeed(fields, **common), **common)
        wanted = None if naming.given and len(self.graph.inputs) > 1 else arrow_type(port.dtype)
        open_port = OpenPort(port, [*fields], is_named=True, is_declared=True, is_only_input=True, **common)
        return FieldPort(naming, open_port, wanted=wanted, **common)

    def claim(self, free: Sequence[Value], batch_size: int | None) -> list[Feed]:
        capacity = CALL_VALUES / widest_row(self.graph)
        ports = {value: _port(value, batch_size, capacity) for value in free}
        if self._naming:
            return [self._field_port(port, self._naming) for port in ports.values()]
        widths = {port.name: prod(size or 0 for size in port.row_shape) for port in ports.values()}
        traced = {name: width if width <= MAX_TRACED_FEATURES else 0 for name, width in widths.items()}
        features = trace_features(self.graph, traced)
        return [self._feed(value, port, features[port.name]) for value, port in ports.items()]

    def _feed(self, value: Value, port: Port, features: list[Feature]) -> Feed:
        _make_room_for_missing(value, port, features)
        names = self.options.get(port.name)
        return OpenPort(
            port,
            features,
            is_named=bool(names),
            is_declared=value.shape is not None,
            is_only_input=len(self.graph.inputs) == 1,
            inputs=[port.name],
            columns=names or [port.name],
            description=[f"{port.name}: from {listed(names or [port.name])}"],
            wanted=arrow_type(port.dtype),
            varies=None in port.row_shape,
            is_batched=port.batched,
        )

    def fingerprint(self, feeds: Sequence[Feed]) -> dict[str, str]:
        bound = {
            feed.inputs[0]: feed.columns for feed in feeds if isinstance(feed, ColumnFeed | TensorFeed | FrameFeed)
        }
        return {"inputs": json.dumps(bound or self.options, sort_keys=True)}

    @classmethod
    def draft(cls, sketch: Sketch) -> None:
        if sketch.graph.facts.task == "table":
            return draft_fields(sketch)
        if sketch.free:
            sketch.add("inputs:", "model input: its columns, in the order of training")
        for value in sketch.free:
            draft_input(sketch, value)


def _port(value: Value, batch_size: int | None, capacity: float) -> Port:
    if value.dtype is None:
        raise SpecError(f"The model's input {value.name!r} is not a tensor, so columns cannot fill it.")
    shape = (None, None) if (shape := sizes(value)) is None else shape
    batched = bool(shape) and shape[0] in (None, batch_size or 1)
    return Port(value.name, value.dtype, value.dtype, shape[1:] if batched else shape, batched, capacity)


def _make_room_for_missing(value: Value, port: Port, features: list[Feature]) -> None:
    """An integer cannot be NaN. Where the graph begins by casting one to a float, we feed it the float."""
    takes_nan = [each for each in features if isinstance(each.missing, float) and isnan(each.missing)]
    if not takes_nan or port.dtype.kind == "f":
        return
    targets = {node.output.dtype if node.op == "Cast" else None for node in value.consumers}
    if len(targets) == 1 and (target := targets.pop()) is not None and target.kind == "f" and port.dtype.kind != "O":
        value.dtype = port.carrier = target
    else:
        for feature in takes_nan:
            feature.missing = None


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

    def bind(self, schema: pa.Schema) -> Feed:
        key = f"model.inputs.{self.port.name}"
        columns = expand(self.columns, schema.names, key) if self.is_named else [self._default_column(schema)]
        types = [schema.field(column).type for column in columns]
        for at, type_ in enumerate(types):
            if not at or type_ != types[at - 1]:
                self._check_type(columns[at], type_)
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
        tensors = [each.name for each in schema if is_list(each.type) and can_fit(shape_of(each.type)[0], wanted)]
        if self.is_only_input and len(tensors) == 1:
            return tensors[0]
        raise SpecError(
            f"The model's input {name!r} takes {show(wanted)} a row, and the data has no column of that name "
            f"(it has: {listed(schema.names)}). {self._advice()}"
        )

    def _advice(self) -> str:
        name = self.port.name
        if not self.port.batched:
            return f"If it is the same for every row, give it in the job file: `constants: {{{name}: VALUE}}`."
        plain = f"List its columns in the job file, in the order of training: `inputs: {{{name}: [a, b, ...]}}`."
        return next(filter(None, (kind.advice(name, self.port.row_shape) for kind in reversed(feed_kinds()))), plain)

    def _check_type(self, column: str, type_: pa.DataType) -> None:
        kinds = AS_STRINGS if self.port.dtype.kind == "O" else AS_NUMBERS
        order = list(getattr(type_, "permutation", None) or [])
        if not any(is_kind(shape_of(type_)[1]) for is_kind in kinds) or order != sorted(order):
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
    leaves = [shape_of(type_)[1] for type_ in types]
    if narrowed := [(c, leaf) for c, leaf in zip(columns, leaves, strict=True) if _is_narrowed(leaf, port.dtype)]:
        kinds = " and ".join(sorted({str(leaf) for _, leaf in narrowed})).replace("double", "float64")
        lines.append(f"{port.name}: {kinds} is narrowed to {port.dtype}, rounding {listed(c for c, _ in narrowed)}")
    if nullable := [c for c, group in zip(columns, groups, strict=True) if all(f.missing is not None for f in group)]:
        where = "" if nullable == columns else f" in {listed(nullable)}"
        lines[0] += f"; a null{where} is the model's own missing value"
    return lines


def _is_narrowed(type_: pa.DataType, dtype: np.dtype) -> bool:
    is_wider = (is_floating(type_) or is_integer(type_)) and type_.byte_width > dtype.itemsize
    return dtype.kind == "f" and (is_wider or is_decimal(type_))
