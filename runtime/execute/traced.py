"""Run a shape rule once, and learn both its result as an expression and the range of sizes for which that holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import add, eq, floordiv, ge, gt, index, le, lt, mod, mul, sub
from typing import Any

from ..ir import Dim, Size, evaluate
from ..ir.dims import may_be_negative

Answers = dict[tuple[Dim, Callable[[int, int], bool]], bool]
"""How each of some sizes compared with 0."""


@dataclass
class Trace:
    symbols: Mapping[str, int]
    """Their values in this run."""
    answers: Answers = field(default_factory=dict)

    def traced(self, size: Size) -> Any:
        return Traced(size, self) if isinstance(size, Dim) else size

    def ask(self, size: Size, compare: Callable[[int, int], bool]) -> bool:
        answer = compare(evaluate(size, self.symbols), 0)
        if isinstance(size, Dim) and (compare not in (lt, ge) or may_be_negative(size)):
            self.answers[size, compare] = answer
        return answer


def still_hold(answers: Answers, symbols: Mapping[str, int]) -> bool:
    return all(compare(evaluate(size, symbols), 0) == answer for (size, compare), answer in answers.items())


def untraced(size: Any) -> Size:
    return size.expression if isinstance(size, Traced) else index(size)


def _arithmetic(combine: Callable[[Any, Any], Any], *, swap: bool = False) -> Any:
    def method(self: "Traced", other: Any) -> Any:
        a, b = (untraced(other), self.expression) if swap else (self.expression, untraced(other))
        if combine in (floordiv, mod) and self.trace.ask(b, eq):
            raise ZeroDivisionError
        return self.trace.traced(combine(a, b))

    return method


def _comparison(compare: Callable[[int, int], bool]) -> Any:
    return lambda self, other: self.trace.ask(self.expression - untraced(other), compare)


class Traced:
    """A size that passes for an int, so that a rule makes all the checks that it makes on ints, and each is noted.

    Whatever would take the number itself, such as `range`, `float` or a set, raises TypeError.
    """

    __class__ = int  # type: ignore[assignment]

    def __init__(self, expression: Dim, trace: Trace) -> None:
        self.expression, self.trace = expression, trace

    __add__ = __radd__ = _arithmetic(add)
    __mul__ = __rmul__ = _arithmetic(mul)
    __sub__, __rsub__ = _arithmetic(sub), _arithmetic(sub, swap=True)
    __floordiv__, __rfloordiv__ = _arithmetic(floordiv), _arithmetic(floordiv, swap=True)
    __mod__, __rmod__ = _arithmetic(mod), _arithmetic(mod, swap=True)
    __eq__, __lt__, __le__, __gt__, __ge__ = map(_comparison, (eq, lt, le, gt, ge))

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return self != 0
