"""Reads from the graph what each input takes: its shape, its missing value and its categories."""

import json
from collections.abc import Sequence
from math import isnan, prod

from pydantic import Field

from .....runtime import Feature, Value, sizes, trace_features, widest_row
from ....errors import SpecError
from ....keys import Names
from ....rows.arrays import arrow_type
from ....rows.names import listed
from ..feed import Feed, FeedSetup, Model, feed_kinds
from ..sketch import Sketch
from .draft import draft_input
from .feed import Port
from .ports import OpenPort

CALL_VALUES = 6_500_000
"""The most values in any one tensor of a call."""
MAX_TRACED_FEATURES = 20_000
MEANING = "Model input to its column, or its columns in order; `f*` is a pattern. Default: the column of the same name."


class ColumnsSetup(FeedSetup[dict[str, list[str]]]):
    key, rank = "inputs", 0
    option = dict[str, Names], Field(default_factory=dict, description=MEANING)

    def __init__(self, options: dict[str, list[str]], model: Model) -> None:
        super().__init__(options, model)
        self.named = list(options)

    def claim(self, free: Sequence[Value], batch_size: int | None) -> list[Feed]:
        capacity = CALL_VALUES / widest_row(self.model.graph)
        ports = {value: _port(value, batch_size, capacity) for value in free}
        widths = {port.name: prod(size or 0 for size in port.row_shape) for port in ports.values()}
        traced = {name: width if width <= MAX_TRACED_FEATURES else 0 for name, width in widths.items()}
        features, kinds = trace_features(self.model.graph, traced), feed_kinds()
        return [self._feed(value, port, features[port.name], kinds) for value, port in ports.items()]

    def _feed(self, value: Value, port: Port, features: list[Feature], kinds: list[type[FeedSetup]]) -> OpenPort:
        _make_room_for_missing(value, port, features)
        names = self.options.get(port.name)
        return OpenPort(
            port,
            features,
            is_named=bool(names),
            is_declared=value.shape is not None,
            is_only_input=len(self.model.graph.inputs) == 1,
            advice=_advice(port, kinds),
            inputs=[port.name],
            columns=names or [port.name],
            description=[f"{port.name}: from {listed(names or [port.name])}"],
            wanted=arrow_type(port.dtype),
            varies=None in port.row_shape,
            is_batched=port.batched,
        )

    def fingerprint(self, feeds: Sequence[Feed]) -> dict[str, str]:
        bound = {feed.inputs[0]: feed.columns for feed in feeds if not isinstance(feed, OpenPort)}
        return {"inputs": json.dumps(bound or self.options, sort_keys=True)}

    @classmethod
    def draft(cls, sketch: Sketch) -> None:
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


def _advice(port: Port, kinds: list[type[FeedSetup]]) -> str:
    if not port.batched:
        return f"If it is the same for every row, give it in the job file: `constants: {{{port.name}: VALUE}}`."
    plain = f"List its columns in the job file, in the order of training: `inputs: {{{port.name}: [a, b, ...]}}`."
    return next(filter(None, (kind.advice(port.name, port.row_shape) for kind in reversed(kinds))), plain)
