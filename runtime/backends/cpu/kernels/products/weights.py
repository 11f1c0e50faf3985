"""A product with a constant weight, in any precision: what dense layers and convolutions have in common."""

import math
from collections.abc import Iterator

import numpy as np

from .....execute import round_up
from .....operators.networks.fused import from_bfloat16
from ...jit import Expr, Function, Index, Pointer
from ..tuned import Compact, as_floats
from .narrow import Blocks, PairedBlocks, UnsaturatedBytes, WholeRow, has_vnni
from .paired import Paired, has_spare_adders, pairs_pay
from .product import PLAIN, ROW_MULTIPLE, Arithmetic, Left, Store, multiply, pack, panels

CACHED_WEIGHT_BYTES = 512 << 10
LEAST_NARROWED = 48
"""With less depth or width than this, narrowing the rows costs more than the product saves."""


def block_rows_for(weight_bytes: int) -> int:
    """Weights that must stream from memory are used for many rows on each pass."""
    return 48 if weight_bytes <= CACHED_WEIGHT_BYTES else 240


def even_blocks(rows: int, largest: int, threads: int, tile_rows: int = ROW_MULTIPLE) -> int:
    """A block size that gives each thread the same work, in whole tiles."""
    blocks = round_up(math.ceil(rows / largest), threads)
    return round_up(math.ceil(rows / blocks), tile_rows) if rows else 1


def can_narrow(weight: np.ndarray) -> bool:
    return min(weight.shape[-2:]) >= LEAST_NARROWED and bool(np.isfinite(from_bfloat16(weight)).all())


class PackedWeight:
    """[groups, depth, width]. The left operand is read through pointers like `x`, in stretches of one length."""

    def __init__(
        self,
        f: Function,
        x: Pointer,
        weight: np.ndarray,
        stretch: int,
        precision: str,
        sizes: np.ndarray | None = None,
        *,
        of_pixels: bool = False,
    ) -> None:
        self.f, groups = f, len(weight)
        how = self.arithmetic = _arithmetic_for(f, x, weight, stretch, precision, sizes, of_pixels) or PLAIN
        weight = weight if how is PLAIN else how.weight.reshape(len(how.weight), groups, -1).swapaxes(0, 1)
        _, self.depth, self.width = weight.shape
        self.packed = as_floats(f.constant(pack(weight, f.target, how.vectors)))
        self.scales = None if how.scales is None else f.constant(how.scales)
        stretches = self.depth // (how.depth + how.panel_extra) if how.prepares_rows else 0
        self.row_floats = stretches and stretches * (how.depth + how.row_extra)
        """Of scratch, for each row."""

    def multiply(self, rows: Expr, left: Left, store: Store, scratch: Pointer, group: Index = 0) -> None:
        f, how = self.f, self.arithmetic
        if how.prepares_rows:
            left = self._prepared(rows, left, scratch)

        def rescale(row: Expr, column: Index, sums: Expr, mask: Expr | None) -> Expr:
            scaled = sums * self.scales.load(group * self.width + column, mask) if self.scales else sums
            return store.finish(row, column, scaled, mask)

        rescaled = store._replace(finish=rescale)
        weights = self.packed + group * (self.depth * round_up(self.width, f.lanes))
        for panel in panels(f, self.width, how.vectors):
            multiply(f, rows, left, weights + panel.column * self.depth, panel, rescaled, how, stream_depth=self.depth)

    def _prepared(self, rows: Expr, left: Left, scratch: Pointer) -> Left:
        """The rows are prepared while they are in cache, once for all the panels."""
        f, how, stride = self.f, self.arithmetic, self.row_floats
        for row in f.range(0, rows):
            how.prepare_row(f, left([row]), scratch + row * stride)
        for row in f.range(rows, (rows + ROW_MULTIPLE - 1) // ROW_MULTIPLE * ROW_MULTIPLE):  # tiles repeat the last
            for i, mask in f.vectors(stride):
                scratch.store(row * stride + i, scratch.load((rows - 1) * stride + i, mask), mask)

        def stretches(tile: list[Expr]) -> Iterator[tuple[list[Pointer], Index]]:
            for at in f.range(0, stride, how.depth + how.row_extra):
                first = scratch + tile[0] * stride + at
                yield [first + i * stride for i in range(len(tile))], how.depth

        return stretches


def _arithmetic_for(
    f: Function, x: Pointer, weight: np.ndarray, stretch: int, precision: str, sizes: np.ndarray | None, of_pixels: bool
) -> Arithmetic | None:
    """To it, the groups are one matrix, side by side."""

    def matrix() -> np.ndarray:
        return from_bfloat16(weight.swapaxes(0, 1).reshape(weight.shape[1], -1))

    if isinstance(x, Compact):
        return WholeRow.of(weight[0], x.dtype, x.zero_point, stretch, f.target) if len(weight) == 1 else None
    if precision != "float32" and can_narrow(weight):
        if precision == "int16" and has_spare_adders(f.target) and f.target.name == "avx512":
            return PairedBlocks(matrix(), stretch, f.lanes)
        if precision == "int8" and not has_vnni(f.target):
            return UnsaturatedBytes(matrix(), stretch, f.lanes)
        return Blocks(precision, matrix(), stretch, f.lanes)
    is_bfloat16 = weight.dtype == np.uint16
    may_pair = is_bfloat16 or (weight.dtype == np.float32 and (sizes is not None or of_pixels))
    if may_pair and pairs_pay(weight, stretch, f.target):
        paired = Paired.of(f, matrix(), sizes)
        return paired.in_bfloat16() if paired and is_bfloat16 else paired
    return None
