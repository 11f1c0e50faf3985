"""The last step of a model of tables, whichever library made it: from a matrix of features to a prediction."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...ir import Value
from ...operators import shape_of
from ...operators.composite import Apply
from ...operators.tabular.ensemble import Ensemble

Function = Callable[[Apply, Value], Value]


class UnconvertibleError(Exception):
    """The model's own `predict` must run, as it has this."""


def identity(op: Apply, x: Value) -> Value:
    return x


def applying(name: str) -> Function:
    return lambda op, x: op(name, x)


def number(x: Value, value: Any) -> np.ndarray:
    return np.array(value, x.dtype)


def with_first_class(link: Function) -> Function:
    """For a link that gives the probability of the second of two."""

    def both(op: Apply, margin: Value) -> Value:
        second = link(op, margin)
        return op("Concat", op("Sub", number(second, 1), second), second, axis=1)

    return both


logistic = with_first_class(applying("Sigmoid"))


@dataclass
class Estimator:
    width: int
    names: list[str] | None = None
    classes: list[Any] | None = None
    threshold: float | None = None
    """The probability above which it predicts the second class, if it has been given one."""
    categories: dict[int, list[Any]] = field(default_factory=dict)
    """By feature, the values that it takes as their positions. Any other is missing, unless it is `strict`."""
    coders: dict[int, Callable[[Any], int]] = field(default_factory=dict)
    """By feature of text, what gives a value's position, where no list can."""
    strings: set[int] = field(default_factory=set)
    """Features that it takes as any text."""
    untyped: set[int] = field(default_factory=set)
    """Features that may be of any type."""
    strict: bool = False
    takes_nan: bool = True
    dtype: Any = np.float64
    prepare: Function = identity
    margin: Ensemble | Function = identity
    """Gives [rows, targets]."""
    scale: Function = identity
    """A linear function of the trees' sum that gives the margin, which SHAP values add up to."""
    link: Function = identity
    """From the margin to each class's probability, or else to the prediction."""
    notes: list[str] = field(default_factory=list)
    has_shap: bool = True
    """Whether its library gives SHAP values."""
    obstacle: str = ""
    """What it has that keeps it from being converted, if anything."""


def bits(words: Any) -> list[Any]:
    """The positions of those that are set, in words of 32."""
    return np.flatnonzero(np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little")).tolist()


def in_columns(op: Apply, x: Value, columns: set[int], condition: Value, new: Any) -> Value:
    """`new`, where the condition holds in one of these columns."""
    return op("Where", op("And", condition, np.isin(np.arange(shape_of(x)[1]), list(columns))), new, x)


def whole(op: Apply, x: Value, columns: set[int]) -> Value:
    """Codes of categories lose any fraction."""
    return in_columns(op, x, columns, op("Greater", x, number(x, 0)), op("Floor", x)) if columns else x
