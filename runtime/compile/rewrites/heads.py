"""Prove what a chain of Reshape, Transpose, Split and the like does, by running it on numbered elements."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Dim, Node, Shape, Value, evaluate
from ...operators import operator_of, shape_of, trusted

PRIMES = (3, 5, 7, 11, 13, 17)


@dataclass(frozen=True)
class Origin:
    """A tensor is `scale` times a rearrangement of `source`."""

    source: Value
    scale: float
    steps: tuple[tuple[Node, Value], ...]

    def numbered(self) -> tuple[np.ndarray, np.ndarray] | None:
        """An example of the source with its elements numbered, and where the steps take them.

        Each symbolic size becomes a different prime, so no two of them can be mistaken for each other.
        """
        symbols: dict[str, int] = {}
        try:
            shape = _example(shape_of(self.source), symbols)
            first = last = np.arange(math.prod(shape)).reshape(shape)
            for node, result in self.steps:
                operator: Any = operator_of(node)
                if not operator.view:
                    if any(value.varies for value in node.inputs[1:]):
                        return None
                    operands = [last, *(value.constant for value in node.inputs[1:])]
                    last = operator.run(operands, operator.keywords(node))[node.outputs.index(result)]
                last = last.reshape(_example(shape_of(result), symbols))
        except (ValueError, IndexError, TypeError):
            return None
        return first, last


def origins(value: Value) -> Iterator[Origin]:
    """The value itself, then each earlier tensor of which it is a scaled rearrangement."""
    origin = Origin(value, 1.0, ())
    while origin.source.shape is not None:
        yield origin
        value = origin.source
        if (node := value.producer) and trusted(node).rearranges and node.inputs[0].varies:
            origin = Origin(node.inputs[0], origin.scale, ((node, value), *origin.steps))
        elif scaling := scaled(value):
            origin = Origin(scaling[0], origin.scale * scaling[1], origin.steps)
        else:
            return


def scaled(value: Value) -> tuple[Value, float] | None:
    """If the value is a constant multiple of another: that one, and the factor."""
    if node := value.made_by("Mul", "Div"):
        for x, factor in [node.inputs, node.inputs[::-1]] if node.op == "Mul" else [node.inputs]:
            if factor.scalar and x.shape == value.shape:
                return x, factor.scalar if node.op == "Mul" else 1 / factor.scalar
    return None


def _example(shape: Shape, symbols: dict[str, int]) -> Shape:
    def size(dim: Dim) -> int:
        for part in dim.parts:
            symbols.setdefault(part.name, PRIMES[len(symbols)])
        if (number := evaluate(dim, symbols)) < 2:
            raise ValueError(f"{dim} is too small in this example to show where its elements go")
        return number

    return tuple(size(each) if isinstance(each, Dim) else each for each in shape)


def by_head(tokens: np.ndarray, heads: int) -> np.ndarray:
    """[rows, length, heads * depth] -> [rows, heads, length, depth]"""
    return tokens.reshape(*tokens.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def is_same_order(a: np.ndarray, b: np.ndarray) -> bool:
    """Exporters hold the rows and the heads on two axes, or on one."""
    return a.shape[-2:] == b.shape[-2:] and np.array_equal(a.ravel(), b.ravel())


def split_from(value: Value, heads: int, *, transposed: bool = False) -> tuple[Origin, int] | None:
    """The earliest [rows, length, width] tensor whose columns the value holds by head, and the first such column."""
    depth = shape_of(value)[-2 if transposed else -1]
    for origin in reversed(list(origins(value))):
        if origin.source.rank == 3 and isinstance(shape_of(origin.source)[2], int) and (example := origin.numbered()):
            first, last = example
            offset = int(last.flat[0])
            columns = first[..., offset : offset + heads * depth]
            held = last.swapaxes(-1, -2) if transposed else last
            if columns.shape[2] == heads * depth and is_same_order(by_head(columns, heads), held):
                return origin, offset
    return None
