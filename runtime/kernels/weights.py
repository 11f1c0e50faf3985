"""A product with a constant weight, in any precision: what dense layers and convolutions have in common."""

import math
from functools import partial

import numpy as np

from ..jit.function import Function
from ..jit.values import Expr, Index, Pointer
from ..memory import round_up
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
    """[groups, depth, width]. The left operand gives its depth in stretches of one length."""

    def __init__(self, f: Function, weight: np.ndarray, stretch: int, precision: str) -> None:
        self.f, self.width = f, weight.shape[2]
        self.blocks = None if precision == "float32" else Blocks.of(precision, stretch, f.lanes)
        self.scratch_floats = 0
        """For each row."""
        if self.blocks:
            words, scales = self.blocks.narrow_weight(weight[0])
            weight, self.scales, self.scratch_floats = words[None], f.constant(scales), len(words)
        self.depth, self.packed = weight.shape[1], f.constant(pack(weight, f.target))

    def multiply(self, rows: Expr, left: Left, store: Store, scratch: Pointer, group: Index = 0) -> None:
        f = self.f
        if self.blocks:
            left, store = (
                self._narrowed(self.blocks, rows, left, scratch.view(np.int32)),
                partial(self._rescaled, store),
            )
        weights = self.packed + group * (self.depth * round_up(self.width, f.lanes))
        for panel in panels(f, self.width):
            right = weights + panel.column * self.depth
            multiply(f, rows, left, right, panel, store, self.blocks and self.blocks.format, stream_depth=self.depth)

    def _narrowed(self, blocks: Blocks, rows: Expr, left: Left, scratch: Pointer) -> Left:
        """The rows are narrowed while they are in cache, once for all the panels."""
        f = self.f
        done = f.variable(0)
        for row in f.range(0, rows):
            for (start,), _ in left([row]):
                blocks.narrow_stretch(f, start, scratch + done.value)
                done.set(done.value + blocks.count * (blocks.words + 1))
        return partial(blocks.of_rows, f, scratch, self.depth // (blocks.words + 1))

    def _rescaled(self, store: Store, row: Expr, column: Index, sums: Expr, mask: Expr | None) -> None:
        store(row, column, sums * self.scales.load(column, mask), mask)
