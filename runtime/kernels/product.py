"""The one matrix-product loop nest. Kernels tell it where the operands are, and what to do with each result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..jit.function import Function
from ..jit.target import Target
from ..jit.values import Expr, Index, Pointer, fma, minimum
from ..memory import aligned_empty, round_up

Left = Callable[[list[Expr]], Iterable[tuple[list[Pointer], Index]]]
"""Given a tile's rows: for each stretch of the depth, where it starts in each row, and its length."""
Store = Callable[[Expr, Index, Expr, Expr | None], None]
"""Takes a row, a column, the vector of sums that starts there, and its mask. It may get the last row more than once."""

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
def multiply(f: Function, rows: Index, left: Left, right: Pointer, panel: Panel, store: Store) -> None:
    """All the rows times one packed panel, which starts at `right`."""
    vectors = len(panel.masks)
    height = min(8, f.target.registers * 3 // 4 // vectors)
    for first in f.range(0, rows, height):
        tile = [first, *(minimum(first + i, rows - 1) for i in range(1, height))]
        sums = [[f.variable(0.0) for _ in range(vectors)] for _ in tile]
        done = f.variable(0)
        for starts, depth in left(tile):
            weights = right + done.value * (vectors * f.lanes)
            for d in f.range(0, depth):
                columns = [weights.load((d * vectors + j) * f.lanes) for j in range(vectors)]
                for start, row in zip(starts, sums, strict=True):
                    element = start[d].splat(f.lanes)
                    for column, total in zip(columns, row, strict=True):
                        total.set(fma(element, column, total.value))
            done.set(done.value + depth)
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
