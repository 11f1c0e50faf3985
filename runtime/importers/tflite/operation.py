"""A TFLite operator while it is being converted, and the ways between its bytes and floats.

A quantized tensor has three forms: its bytes; its steps, which are those less the zero point, as floats; and the real
numbers that it stands for, which are the steps times the scale.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...editing import GraphBuilder
from ...ir import ABSENT, Size, Value, evaluate
from ...ir.dims import symbols_of
from ...operators.composite import cast
from ...operators.define import F, shape_of
from ...operators.networks.fixed_point import Multiplier, round_half_away

ACTIVATIONS = {0: (-math.inf, math.inf), 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
"""The bounds of each fused activation, by its number in the schema."""


class UnsupportedError(Exception):
    """The file is valid, but needs something that we lack."""


class UnbatchableError(Exception):
    """The model uses its first axis for more than the batch."""


@dataclass(frozen=True)
class Tensor:
    """A scale and a zero point are scalars, or are shaped to broadcast over a constant."""

    name: str
    dtype: np.dtype
    scale: Any = None
    zero_point: Any = 0
    value: Value = ABSENT

    @property
    def shape(self) -> tuple[int, ...]:
        """With a batch of 1."""
        return tuple(map(for_one_row, shape_of(self.value)))

    @property
    def constant(self) -> np.ndarray:
        if self.value.constant is None:
            raise UnsupportedError(f"{self.name!r} is computed, where only a constant is supported")
        return self.value.constant


class Operation:
    def __init__(self, build: GraphBuilder, options: Any, outputs: list[Tensor]) -> None:
        self.build, self.op, self.options = build, build.op, options
        self.outputs, self.output = outputs, outputs[0]
        self.activation = self.option("FusedActivationFunction")

    def option(self, name: str) -> Any:
        """As in TFLite, options that were left out are 0."""
        return getattr(self.options, name, lambda: 0)()

    def floats(self, x: Tensor) -> Value:
        return cast(self.op, x.value, np.float32)

    def steps(self, x: Tensor) -> Value:
        return self.op("Sub", self.floats(x), np.float32(x.zero_point)) if np.any(x.zero_point) else self.floats(x)

    def real(self, x: Tensor) -> Value:
        return x.value if x.scale is None else self.op("Mul", self.steps(x), x.scale)

    def from_real(self, x: Value) -> Value:
        """The output, with the fused activation applied, as by all the methods below."""
        if self.output.scale is not None:
            return self.from_steps(self.op("RoundHalfAway", self.op("Div", x, self.output.scale)))
        bounds = [None if math.isinf(bound) else np.array(bound, x.dtype) for bound in self._activation()]
        return x if all(bound is None for bound in bounds) else self.op("Clip", x, *bounds)

    def from_steps(self, x: Value) -> Value:
        return self.from_floats(self.op("Add", x, np.float32(self.output.zero_point)))

    def from_floats(self, x: Value) -> Value:
        return cast(self.op, self.op("Clip", x, *self._limits()), self.output.dtype)

    def rescaled(self, x: Value, by: Multiplier, *, twice: bool = True) -> Value:
        """The output whose steps are x times the multiplier, rounded twice as `Multiplier` says, or once."""
        high, middle = np.float32(by.factor), self.output.zero_point + 0.5
        offset = np.float32(middle + by.nudge * twice)
        if twice and self._limits()[0] < self.output.zero_point:  # or else all that is negative is clipped anyway
            offset = self.op("Where", self.op("Less", x, np.float32(0)), np.float32(middle - by.nudge), offset)
        return self.from_floats(self.op("FloorMulAdd", x, high, np.float32(by.factor - high), offset))

    def _activation(self) -> tuple[float, float]:
        if self.activation not in ACTIVATIONS:
            raise UnsupportedError(f"fused activation {self.activation} is not supported")
        return ACTIVATIONS[self.activation]

    def _limits(self) -> np.ndarray:
        steps = round_half_away(np.array(self._activation(), np.float32) / self.output.scale)
        whole = np.iinfo(self.output.dtype)
        return np.clip(steps + self.output.zero_point, whole.min, whole.max).astype(np.float32)


CONVERTERS: dict[str, Callable[..., Value | list[Value]]] = {}
"""By TFLite's names. Each takes an Operation and its input Tensors, of which an optional one may be None."""


def converts(name: str, **keywords: Any) -> Callable[[F], F]:
    """The keywords go to the converter, so that one can serve several operators."""

    def register(converter: F) -> F:
        CONVERTERS[name] = partial(converter, **keywords)
        return converter

    return register


def for_one_row(size: Size) -> int:
    return evaluate(size, dict.fromkeys(symbols_of([size]), 1))
