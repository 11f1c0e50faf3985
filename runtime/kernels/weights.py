"""A product with a constant weight, in any precision: what dense layers and convolutions have in common."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..jit.values import Expr, Index, Pointer
from ..memory import round_up
from .compact import Compact, as_floats
from .integers import WholeRow
from .narrow import Blocks
from .product import ROW_MULTIPLE, Left, Store, multiply, pack, panels

CACHED_WEIGHT_BYTES = 512 << 10
LEAST_NARROWED = 48
"""With less depth or width than this, narrowing the rows costs more than the product saves."""


def block_rows_for(weight_bytes: int) -> int:
    """Weights that must stream from memory are used for many rows on each pass."""
    return 48 if weight_bytes <= CACHED_WEIGHT_BYTES else 240


def even_blocks(rows: int, largest: int, threads: int) -> int:
    """A block size that gives each thread the same work, in whole tiles."""
    blocks = round_up(math.ceil(rows / largest), threads)
    return round_up(math.ceil(rows / blocks), ROW_MULTIPLE) if rows else 1


def can_narrow(weight: np.ndarray) -> bool:
    return min(weight.shape[-2:]) >= LEAST_NARROWED and bool(np.isfinite(weight).all())


class PackedWeight:
    """[groups, depth, width]. The left operand is read through pointers like `x`, in stretches of one length."""

    def __init__(self, x: Pointer, weight: np.ndarray, stretch: int, precision: str) -> None:
        self.f, self.width = x.f, weight.shape[2]
        self.words, self.scales = _words_for(x, weight, stretch, precision), None
        if self.words:
            narrowed, scales = self.words.narrow_weight(weight[0].astype(np.float32))
            weight, self.scales = narrowed[None], None if scales is None else x.f.constant(scales)
        self.depth, self.packed = weight.shape[1], as_floats(x.f.constant(pack(weight, x.f.target)))
        self.scratch_floats = self.depth if self.words else 0
        """For each row."""

    def multiply(self, rows: Expr, left: Left, store: Store, scratch: Pointer, group: Index = 0) -> None:
        f = self.f
        if self.words:
            left = self._narrowed(self.words, rows, left, scratch.view(np.int32))
        if self.scales:
            store = partial(_rescaled, self.scales, store)
        weights = self.packed + group * (self.depth * round_up(self.width, f.lanes))
        for panel in panels(f, self.width):
            right = weights + panel.column * self.depth
            multiply(f, rows, left, right, panel, store, self.words and self.words.format, stream_depth=self.depth)

    def _narrowed(self, words: Blocks | WholeRow, rows: Expr, left: Left, scratch: Pointer) -> Left:
        """The rows are narrowed while they are in cache, once for all the panels."""
        for row in self.f.range(0, rows):
            words.narrow_row(self.f, left([row]), scratch + row * self.depth)

        def blocks(tile: list[Expr]) -> Iterator[tuple[list[Pointer], Index]]:
            for at in self.f.range(0, self.depth, words.words + 1):
                yield [scratch + row * self.depth + at for row in tile], words.words

        return blocks


def _words_for(x: Pointer, weight: np.ndarray, stretch: int, precision: str) -> Blocks | WholeRow | None:
    if len(weight) > 1:
        return None
    if isinstance(x, Compact) and x.dtype != np.float16:
        return WholeRow.of(weight[0], x.dtype, x.zero_point, x.f.target)
    return Blocks.of(precision, stretch, x.f.lanes) if precision != "float32" and can_narrow(weight) else None


def _rescaled(scales: Pointer, store: Store, row: Expr, column: Index, sums: Expr, mask: Expr | None) -> None:
    store(row, column, sums * scales.load(column, mask), mask)
