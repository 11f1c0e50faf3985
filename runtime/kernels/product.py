"""The one matrix-product loop nest. Kernels tell it where the operands are, and what to do with each result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..jit.function import Function
from ..jit.target import Target
from ..jit.values import Expr, Index, Pointer, fma, maximum, minimum
from ..memory import aligned_empty, round_up
from .narrow import Format

Left = Callable[[list[Expr]], Iterable[tuple[list[Pointer], Index]]]
"""Given a tile's rows: for each stretch of the depth, where it starts in each row, and its length."""
Store = Callable[[Expr, Index, Expr, Expr | None], None]
"""Takes a row, a column, the vector of sums that starts there, and its mask. It may get the last row more than once."""

FETCHED_PANEL_BYTES = 16 << 10
ROW_MULTIPLE = 24
"""Whole tiles of every height fit this many rows."""


def panel_vectors(target: Target) -> int:
    """With six rows, the sums fill three quarters of the registers."""
    return target.registers // 8


def pack(weight: np.ndarray, target: Target) -> np.ndarray:
    """[..., depth, width] as panels of columns, each [depth, its columns] and padded to whole vectors."""
    *leading, depth, width = weight.shape
    step, padded = panel_vectors(target) * target.lanes, round_up(width, target.lanes)
    packed = aligned_empty((*leading, depth * padded), weight.dtype)
    for start in range(0, width, step):
        stop = min(start + step, padded)
        panel = packed[..., start * depth : stop * depth].reshape(*leading, depth, stop - start, copy=False)
        panel[..., : width - start], panel[..., width - start :] = weight[..., start:stop], 0
    return packed


@dataclass(frozen=True)
class Panel:
    column: Index
    masks: list[Expr | None]
    """One for each vector of columns."""


def panels(f: Function, width: Index, vectors: int | None = None) -> Iterator[Panel]:
    """A loop over the panels. The last is narrower if the width is known, and masked if not."""
    vectors = vectors or panel_vectors(f.target)
    step = vectors * f.lanes
    if isinstance(width, Expr):
        for column in f.range(0, width, step):
            yield Panel(column, [f.first(minimum(width - column, step) - j) for j in range(0, step, f.lanes)])
        return
    whole = width // step * step
    for column in f.range(0, whole, step) if whole else ():
        yield Panel(column, [None] * vectors)
    if whole < width:
        yield Panel(whole, [f.first(width - column) for column in range(whole, width, f.lanes)])


def rows_of(matrix: Pointer, stride: Index, depth: Index) -> Left:
    return lambda rows: [([matrix + row * stride for row in rows], depth)]


# for each tile of rows:                          (past the last row, a tile repeats it)
#     sums[i][j] = 0
#     for d in the depth, in order:               (so that a row's result is the same in any tile)
#         sums[i][j] += left[row + i][d] * panel[d][vector j]
#     store each of sums
def multiply(
    f: Function,
    rows: Expr,
    left: Left,
    right: Pointer,
    panel: Panel,
    store: Store,
    narrow: Format | None = None,
    stream_depth: int = 0,
) -> None:
    """All the rows times one packed panel, which starts at `right`.

    narrow: each stretch is a block of integers. It is summed apart, then scaled and added to the float sums.
    stream_depth: the panel's depth, if another follows it in memory. That one is fetched while this one is used.
    """
    vectors = len(panel.masks)
    height, step = min(8, f.target.registers * 3 // 4 // vectors), vectors * f.lanes
    accumulate = narrow.accumulate if narrow else fma
    fetched, fetch_step = f.variable(stream_depth * step), minimum((rows + step * height - 1) // maximum(rows, 1), 16)
    for first in f.range(0, rows, height):
        tile = [first, *(minimum(first + i, rows - 1) for i in range(1, height))]
        sums = [[f.variable(0.0) for _ in range(vectors)] for _ in tile]
        done = f.variable(0)
        for starts, depth in left(tile):
            weights, totals = right + done.value * step, sums
            if narrow:
                totals = [[f.variable(weights.load(depth * step + j * f.lanes)) for j in range(vectors)] for _ in tile]
            for d in f.range(0, depth):
                columns = [weights.load(d * step + j * f.lanes) for j in range(vectors)]
                for start, row in zip(starts, totals, strict=True):
                    element = start[d].splat(f.lanes)
                    for column, total in zip(columns, row, strict=True):
                        total.set(accumulate(element, column, total.value))
                if stream_depth * step * 4 >= FETCHED_PANEL_BYTES:
                    right.prefetch(fetched.value)
                    fetched.set(fetched.value + fetch_step)
            for start, row, exact in zip(starts, sums, totals, strict=True) if narrow else ():
                scale = start.view(np.float32)[depth]
                for total, block in zip(row, exact, strict=True):
                    total.set(fma(block.value.to(np.float32), scale, total.value))
            done.set(done.value + depth + bool(narrow))
        for index, row in zip(tile, sums, strict=True):
            for j, (total, mask) in enumerate(zip(row, panel.masks, strict=True)):
                store(index, panel.column + j * f.lanes, total.value, mask)


def into(matrix: Pointer, stride: Index) -> Store:
    return lambda row, column, sums, mask: matrix.store(row * stride + column, sums, mask)


def copy_panel(f: Function, matrix: Pointer, stride: Index, depth: Index, panel: Panel, packed: Pointer) -> Pointer:
    """Pack a panel of a matrix that is only known at run time."""
    for d in f.range(0, depth):
        for j, mask in enumerate(panel.masks):
            packed.store(
                (d * len(panel.masks) + j) * f.lanes, matrix.load(d * stride + panel.column + j * f.lanes, mask)
            )
    return packed
