"""Symbolic sizes, so that one shape rule serves both a rewrite's proof and a run's plan."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

Shape = tuple[Any, ...]
"""Each size is an int or a Dim. While a model runs, all are ints."""

_serial = itertools.count()


class UnknownError(Exception):
    """A shape depends on something that is not known yet."""


@dataclass(frozen=True)
class Dim:
    """`factor` times a product of symbols. Equal Dims are equal in every run; unequal ones may be too.

    Any other arithmetic makes a new symbol that is named for its expression, in parentheses.
    """

    symbols: tuple[str, ...]
    factor: int = 1

    @staticmethod
    def named(name: str) -> Dim:
        short = name if len(name) <= 80 else f"(#{hashlib.sha256(name.encode()).hexdigest()[:12]})"
        return Dim((short,))

    @staticmethod
    def unknown() -> Dim:
        return Dim((f"?{next(_serial)}",))

    @property
    def may_be_negative(self) -> bool:
        return self.factor < 0 or any(symbol.startswith("(") for symbol in self.symbols)

    def __mul__(self, other: Size) -> Size:
        other = _as_dim(other)
        return _product(Counter(self.symbols + other.symbols), self.factor * other.factor)

    def __floordiv__(self, other: Size) -> Size:
        divisor = _as_dim(other)
        mine, theirs = Counter(self.symbols), Counter(divisor.symbols)
        if divisor.factor and self.factor % divisor.factor == 0 and theirs <= mine:
            return _product(mine - theirs, self.factor // divisor.factor)
        return Dim.named(f"({self}//({other}))")

    def __add__(self, other: Size) -> Size:
        addend = _as_dim(other)
        if addend.symbols == self.symbols or addend.factor == 0:
            return _product(Counter(self.symbols), self.factor + addend.factor)
        return Dim.named(f"({self}+{other})".replace("+-", "-"))

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: int) -> Size:
        return self * -1 + other

    def __rfloordiv__(self, other: int) -> Size:
        return _as_dim(other) // self

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return "*".join(self.symbols if self.factor == 1 and self.symbols else (str(self.factor), *self.symbols))


Size = int | Dim


def _as_dim(size: Size) -> Dim:
    return size if isinstance(size, Dim) else Dim((), int(size))


def _product(symbols: Counter[str], factor: int) -> Size:
    return Dim(tuple(sorted(symbols.elements())), factor) if symbols and factor else factor


def count(shape: Shape) -> Size:
    """The number of elements."""
    total: Size = 1
    for size in shape:
        total = total * size
    return total


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are unequal in every run."""
    return not isinstance(a, Dim) and not isinstance(b, Dim) and a != b


def smaller(a: Size, b: Size) -> Size:
    if isinstance(a, Dim) or isinstance(b, Dim):
        return a if a == b else Dim.named(f"min({a},{b})" if isinstance(a, Dim) else f"min({b},{a})")
    return min(a, b)


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, as it turns out in every run where it succeeds."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(sizes) - {1}
        fixed = [size for size in distinct if not isinstance(size, Dim)]
        if len(fixed) > 1:
            raise ValueError(f"shapes {' and '.join(map(show, shapes))} do not broadcast")
        result.append(fixed[0] if fixed else _largest(distinct))
    return tuple(reversed(result))


def _largest(sizes: set[Size]) -> Size:
    # x broadcasts with min(x, limit) only when they are equal: a table of positions, sliced to the text's length.
    clipped = tuple(f"min({size}," for size in sizes)
    sizes = {size for size in sizes if not str(size).startswith(clipped)}
    if len(sizes) <= 1:
        return next(iter(sizes), 1)
    return Dim.named("|".join(sorted({part for size in sizes for part in str(size).split("|")})))


def show(shape: Shape | None) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"
