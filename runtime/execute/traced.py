"""Run a shape rule once, and learn both its result as an expression and the range of sizes for which that holds."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..ir import Dim, Size, evaluate, may_be_negative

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
        if isinstance(size, Dim) and (compare is operator.eq or may_be_negative(size)):
            self.answers[size, compare] = answer
        return answer


def still_hold(answers: Answers, symbols: Mapping[str, int]) -> bool:
    return all(compare(evaluate(size, symbols), 0) == answer for (size, compare), answer in answers.items())


def untraced(size: Any) -> Size:
    return size.expression if isinstance(size, Traced) else operator.index(size)


def _arithmetic(combine: Callable[[Any, Any], Any], *, swap: bool = False) -> Any:
    def method(self: "Traced", other: Any) -> Any:
        a, b = (untraced(other), self.expression) if swap else (self.expression, untraced(other))
        if combine in (operator.floordiv, operator.mod) and self.trace.ask(b, operator.eq):
            raise ZeroDivisionError
        return self.trace.traced(combine(a, b))

    return method


class Traced:
    """A size that passes for an int, so that a rule makes all the checks that it makes on ints, and each is noted.

    Whatever would take the number itself, such as `range`, `float` or a set, raises TypeError.
    """

    __class__ = int  # type: ignore[assignment]

    def __init__(self, expression: Dim, trace: Trace) -> None:
        self.expression, self.trace = expression, trace

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swap=True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, swap=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swap=True)

    def __neg__(self) -> Any:
        return self * -1

    def __eq__(self, other: Any) -> bool:
        return self.trace.ask(self.expression - untraced(other), operator.eq)

    def __lt__(self, other: Any) -> bool:
        return self.trace.ask(self.expression - untraced(other), operator.lt)

    def __gt__(self, other: Any) -> bool:
        return self.trace.ask(untraced(other) - self.expression, operator.lt)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0
