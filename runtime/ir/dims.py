"""Sizes as expressions, so that one shape rule serves both a rewrite's proof and a run's plan."""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

Shape = tuple[Any, ...]
"""Each size is an int or a Dim. While a model runs, all are ints."""

LONGEST_NAME, LONGEST_SIZE, MOST_TERMS = 80, 256, 16
"""An expression can double at every node, so one with more characters or terms is known only by its digest."""

_serial = itertools.count()


class UnknownError(Exception):
    """A shape depends on something that is not known yet."""


class Part(NamedTuple):
    """A symbol, or a function of sizes that is no polynomial."""

    name: str
    symbols: frozenset[str]
    may_be_negative: bool = False
    function: Callable[..., int] | None = None
    operands: tuple[Any, ...] = ()


Terms = Iterable[tuple[tuple[Part, ...], int]]


@dataclass(frozen=True)
class Dim:
    """A polynomial in symbols, which are never negative. Equal Dims are equal in every run; unequal ones may be too.

    Arithmetic gives an int where the symbols cancel.
    """

    terms: tuple[tuple[tuple[Part, ...], int], ...]
    """Products with their coefficients, by falling degree and then by name."""
    text: str = field(compare=False)

    @staticmethod
    def named(name: str) -> Dim:
        name = name if len(name) <= LONGEST_NAME else _digest(name)
        return _alone(Part(name, frozenset([name])))

    @staticmethod
    def unknown() -> Dim:
        """A size that only running can tell."""
        return Dim.named(f"?{next(_serial)}")

    @property
    def parts(self) -> list[Part]:
        return [part for product, _ in self.terms for part in product]

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Size) -> Size:
        return _sum(_times(self.terms, _terms(other)))

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divided(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floor_divided(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return self.text


Size = int | Dim


def skip_unknowns_to(latest: Dim) -> None:
    """So that no new size gets the name of one in a graph that another process has made."""
    while next(_serial) < int(str(latest)[1:]):
        pass


def _digest(text: str) -> str:
    return f"#{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def _alone(part: Part) -> Dim:
    return Dim((((part,), 1),), part.name)


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else [((), operator.index(size))]


def _times(left: Terms, right: Terms) -> Terms:
    return [(tuple(sorted(a + b, key=lambda part: part.name)), m * n) for a, m in left for b, n in right]


def _collected(terms: Terms) -> Terms:
    totals: dict[tuple[Part, ...], int] = {}
    for product, coefficient in terms:
        totals[product] = totals.get(product, 0) + coefficient
    kept = (term for term in totals.items() if term[1])
    return sorted(kept, key=lambda term: (-len(term[0]), [part.name for part in term[0]]))


def _sum(terms: Terms) -> Size:
    terms = tuple(_collected(terms))
    if not terms or not terms[0][0]:
        return sum(coefficient for _, coefficient in terms)
    products = ("*".join([str(n)] * (n != 1 or not parts) + [part.name for part in parts]) for parts, n in terms)
    text = "".join(f"+{each}" for each in products).replace("+-1*", "-").replace("+-", "-")
    size = Dim(terms, text.removeprefix("+"))
    if len(size.text) > LONGEST_SIZE or len(terms) > MOST_TERMS:
        return _alone(Part(_digest(size.text), symbols_of([size]), may_be_negative(size)))
    return size


def _applied(name: str, function: Callable[..., int], operands: Iterable[Any], negative: bool = False) -> Size:
    operands = tuple(operands)
    return _sum([((Part(name, symbols_of(operands), negative, function, operands),), 1)])


def derived(function: Callable[..., Any], *operands: Any) -> Size:
    """A size that no arithmetic here can express. `function` must pickle, and is called once the operands are known."""
    if not any(isinstance(operand, Dim) for operand in operands):
        return function(*operands)
    return _applied(f"{function.__name__.strip('_')}({','.join(map(str, operands))})", function, operands)


def _floor_divided(a: Size, b: Size) -> Size:
    whole: Size = 0
    if isinstance(b, Dim):
        if (exact := _exactly_divided(a, b)) is not None:
            return exact
    elif b < 0:
        return -a // -b
    else:  # whole multiples come out, and a common factor cancels, so that (2n + 5) // 4 is n // 2 + 1
        whole, a = _sum((p, n // b) for p, n in _terms(a)), _sum((p, n % b) for p, n in _terms(a))
        if not isinstance(a, Dim):
            return whole
        common = math.gcd(b, *(n for product, n in a.terms if product))
        a, b = _sum((product, n // common) for product, n in a.terms), b // common
    name = "//".join(str(size) if str(size).isalnum() else f"({size})" for size in (a, b))
    return whole + _applied(f"({name})", operator.floordiv, (a, b), may_be_negative(a) or may_be_negative(b))


def _exactly_divided(a: Size, b: Dim) -> Size | None:
    """By long division."""
    rest, result = list(_collected(_terms(a))), []
    leading, divisor = b.terms[0]
    while rest and len(result) < MOST_TERMS:
        product, coefficient = list(rest[0][0]), rest[0][1]
        if coefficient % divisor or any(product.count(part) < leading.count(part) for part in leading):
            return None
        for part in leading:
            product.remove(part)
        result.append((tuple(product), coefficient // divisor))
        rest = list(_collected([*rest, *_times([(tuple(product), -coefficient // divisor)], b.terms)]))
    return None if rest else _sum(result)


def quotient(a: Size, b: Size) -> Size:
    """a / b rounded toward zero, as ONNX divides integers."""
    if not (may_be_negative(a) or may_be_negative(b)):
        return a // b
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return a // b if (a < 0) == (b < 0) else -(-a // b)
    return a // b if a // b * b == a else _applied(f"quotient({a},{b})", quotient, (a, b), True)  # type: ignore[arg-type]


def smaller(a: Size, b: Size) -> Size:
    return _extreme(min, a, b, may_be_negative(a) or may_be_negative(b))


def larger(a: Size, b: Size) -> Size:
    return _extreme(max, a, b, may_be_negative(a) and may_be_negative(b))


def head(stop: Size, size: Size) -> Size:
    """The length of `x[:stop]`."""
    if not may_be_negative(stop):
        return smaller(stop, size)
    return larger(size + stop, 0) if not may_be_negative(-stop - 1) else derived(head, stop, size)


def _extreme(pick: Callable[..., int], a: Size, b: Size, negative: bool) -> Size:
    for low, high in ((a, b), (b, a)):
        if not may_be_negative(high - low):
            return low if pick is min else high
    a, b = sorted((a, b), key=lambda size: (not isinstance(size, Dim), str(size)))
    return _applied(f"{pick.__name__}({a},{b})", pick, (a, b), negative)


def evaluate(size: Any, values: Mapping[str, int]) -> int:
    """Given each symbol's value by name. A part that is named there is not worked out."""
    if not isinstance(size, Dim):
        return size
    total = 0
    for product, term in size.terms:
        for part in product:
            if part.name in values:
                term *= values[part.name]
            elif part.function:
                term *= part.function(*[evaluate(operand, values) for operand in part.operands])
            else:
                raise UnknownError
        total += term
    return total


def may_be_negative(size: Size) -> bool:
    if not isinstance(size, Dim):
        return size < 0
    return any(n < 0 or any(part.may_be_negative for part in product) for product, n in size.terms)


def symbols_of(sizes: Iterable[Any]) -> frozenset[str]:
    return frozenset().union(*(part.symbols for size in sizes if isinstance(size, Dim) for part in size.parts))


def mentions(sizes: Iterable[Any], other: Size) -> bool:
    """Whether any of these sizes is computed from a symbol of the other."""
    return not symbols_of(sizes).isdisjoint(symbols_of([other]))


def is_multiple(size: Size, other: Dim) -> bool:
    return isinstance(size, Dim) and _exactly_divided(size, other) is not None


def has_unknown(sizes: Iterable[Any]) -> bool:
    return any(name.startswith("?") for name in symbols_of(sizes))


def count(shape: Shape) -> Size:
    """The number of elements."""
    return math.prod(shape)


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are unequal numbers. What a Dim is cannot be checked before a run."""
    return not isinstance(a, Dim) and not isinstance(b, Dim) and a != b


def equal(a: Size, b: Size) -> bool | None:
    """None if it depends on the run."""
    if a == b:
        return True
    return None if may_be_negative(a - b - 1) and may_be_negative(b - a - 1) else False


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, as it turns out in every run where it succeeds."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size = reduce(_stretched, sizes)
        if any(differ(size, other) and other != 1 for other in sizes):
            raise ValueError(f"shapes {' and '.join(map(show, shapes))} do not broadcast")
        result.append(size)
    return tuple(reversed(result))


def _stretched(a: Size, b: Size) -> Size:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if not isinstance(a, Dim) or not isinstance(b, Dim):
        return b if isinstance(a, Dim) else a
    sizes = {*_operands(a, _not_one), *_operands(b, _not_one)}
    # x broadcasts with min(x, limit) as x does: a table of positions, sliced to the text's length.
    sizes = sorted((size for size in sizes if sizes.isdisjoint(set(_operands(size, min, head)) - {size})), key=str)
    return sizes[0] if len(sizes) == 1 else _applied(f"({'|'.join(map(str, sizes))})", _not_one, sizes)


def _not_one(*sizes: int) -> int:
    return next((size for size in sizes if size != 1), 1)


def _operands(size: Dim, *functions: Callable[..., Any]) -> tuple[Any, ...]:
    """What the size is one of these functions of, or else just the size."""
    part = size.parts[0]
    return part.operands if part.function in functions and size == _alone(part) else (size,)


def show(shape: Shape | None) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"
