"""The one matrix-product loop nest. Kernels tell it where the operands are, and what to do with each result."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .....execute import Target, aligned_empty, round_up
from ...jit import Expr, Function, Index, Pointer, Variable, fma, maximum, minimum

Left = Callable[[list[Expr]], Iterable[tuple[list[Pointer], Index]]]
"""Given a tile's rows: for each stretch of the depth, where it starts in each row, and its length."""
Sums = list[list[Variable]]

FETCHED_PANEL_BYTES = 16 << 10
MOST_FETCHES = 3
"""In a turn of the innermost loop. With few rows, one would not keep up."""
ROW_MULTIPLE = 24
"""Whole tiles of every height fit this many rows."""


def panel_vectors(target: Target) -> int:
    """With six rows, the sums fill three quarters of the registers."""
    return target.registers // 8


def pack(weight: np.ndarray, target: Target, vectors: int | None = None) -> np.ndarray:
    """[..., depth, width] as panels of columns, each [depth, its columns] and padded to whole vectors.

    Two vectors of bfloat16 are interleaved, so that one instruction widens each.
    """
    *leading, depth, width = weight.shape
    step, padded = (vectors or panel_vectors(target)) * target.lanes, round_up(width, target.lanes)
    packed = aligned_empty((*leading, depth * padded), weight.dtype)
    for start in range(0, width, step):
        stop = min(start + step, padded)
        panel = packed[..., start * depth : stop * depth].reshape(*leading, depth, stop - start, copy=False)
        panel[..., : width - start], panel[..., width - start :] = weight[..., start:stop], 0
        for at in range(0, stop - start - target.lanes, 2 * target.lanes) if weight.dtype == np.uint16 else ():
            pair = panel[..., at : at + 2 * target.lanes]
            pair[..., ::2], pair[..., 1::2] = np.split(pair.copy(), 2, axis=-1)
    return packed


class Store(NamedTuple):
    """What becomes of the sums. It may get the last row more than once."""

    write: Callable[[Expr, Index, Expr, Expr | None], None]
    """Takes a row, a column, the finished vector that starts there, and its mask."""
    finish: Callable[[Expr, Index, Expr, Expr | None], Expr] = lambda row, column, sums, mask: sums
    """A whole tile is finished before any of it is written, so this may read what `write` overwrites."""
    touches: Callable[[Expr, Index], list[Pointer]] = lambda row, column: []
    """Memory that they will need, to be fetched while the sums are made. Tiles jump about too much for the CPU."""

    def put(self, row: Expr, column: Index, sums: Expr, mask: Expr | None) -> None:
        self.write(row, column, self.finish(row, column, sums, mask), mask)


class Panel(NamedTuple):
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
    else:
        for column, count in f.pieces(width, step):
            yield Panel(column, [f.first(count - j) for j in range(0, count, f.lanes)])


def rows_of(matrix: Pointer, stride: Index, depth: Index) -> Left:
    return lambda rows: [([matrix + row * stride for row in rows], depth)]


class Tile:
    """A few rows by a panel's columns, whose sums stay in registers."""

    def __init__(self, f: Function, height: int, vectors: int, fetch_next: Callable[[int], None]) -> None:
        self.f, self.width, self._fetch_next = f, vectors * f.lanes, fetch_next
        self.sums = [[f.variable(0.0) for _ in range(vectors)] for _ in range(height)]

    def columns(self, weights: Pointer, d: Index) -> list[Expr]:
        lanes, row = self.f.lanes, weights + d * self.width
        if weights.dtype != np.uint16:
            return [row.load(j) for j in range(0, self.width, lanes)]
        pairs = [row.view(np.int32).load(j * lanes) for j in range(self.width // (2 * lanes))]
        last = [row.load(self.width - lanes).to(np.int32) << 16] * (self.width // lanes % 2)
        return [each.view(np.float32) for each in (*(x for pair in pairs for x in (pair << 16, pair & -65536)), *last)]

    def turns(self, count: Index, stride: int = 1) -> Iterator[Expr]:
        """The innermost loop. Each turn takes `stride` of the depth."""
        for turn in self.f.range(0, count):
            yield turn
            self._fetch_next(stride)

    def sweep(
        self, starts: list[Pointer], weights: Pointer, depth: Index, totals: Sums | None = None, accumulate: Any = fma
    ) -> None:
        """totals[i][j] += starts[i][d] * weights[d][vector j], for each d in order."""
        for d in self.turns(depth):
            columns = self.columns(weights, d)
            for start, row in zip(starts, totals or self.sums, strict=True):
                element = start[d].splat(self.f.lanes)
                for column, total in zip(columns, row, strict=True):
                    total.set(accumulate(element, column, total.value))

    def sweep_in_pairs(
        self, starts: list[Pointer], weights: Pointer, turns: int, ways: int, totals: Sums, accumulate: Any, add: Any
    ) -> None:
        """A depth of `ways` parts, whose first two are multiplied as `paired` explains. The weights are `in_turn`."""
        for turn in self.turns(turns, ways):
            # With 16 registers, there is room only for the weights of the pair, and then for those of the rest.
            for parts in [range(ways)] if self.f.target.registers > 16 else [range(2), range(2, ways)]:
                columns = [self.columns(weights, ways * turn + k) for k in parts]
                for start, row in zip(starts, totals, strict=True):
                    xs = [start[turn + k * turns].splat(self.f.lanes) for k in parts]
                    for total, *ws in zip(row, *columns, strict=True):
                        terms = list(zip(xs, ws, strict=True))
                        if 0 in parts:
                            terms[:2] = [(add(xs[0], ws[1]), add(xs[1], ws[0]))]
                        for x, w in terms:
                            total.set(accumulate(x, w, total.value))


def in_turn(weight: np.ndarray, turns: int, ways: int) -> np.ndarray:
    """[..., ways * turns, width], in the order in which `sweep_in_pairs` reads it."""
    return weight.reshape(-1, ways, turns, weight.shape[-1]).swapaxes(1, 2).reshape(weight.shape)


class Arithmetic:
    """How a tile multiplies. This one is plain float32. The others recast the weight, and may recast each row."""

    prepares_rows = False
    vectors: int | None = None
    height: int | None = None
    """Of a whole tile, if not the usual."""
    panel_extra = row_extra = 0
    """What follows each stretch of the depth, in the weight and in a prepared row."""
    weight: np.ndarray
    scales: np.ndarray | None = None
    """What each column of the result is to be multiplied by."""
    depth: int
    """Of a prepared stretch."""

    def prepare_row(self, f: Function, stretches: Iterable[tuple[list[Pointer], Index]], out: Pointer) -> None:
        raise NotImplementedError

    def add(self, tile: Tile, starts: list[Pointer], weights: Pointer, depth: Index) -> None:
        tile.sweep(starts, weights, depth)

    def add_all(self, tile: Tile, stretches: Iterable[tuple[list[Pointer], Index]], panel: Pointer) -> None:
        done = tile.f.variable(0)
        for starts, depth in stretches:
            self.add(tile, starts, panel + done.value * tile.width, depth)
            done.set(done.value + depth + self.panel_extra)


PLAIN = Arithmetic()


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
    arithmetic: Arithmetic = PLAIN,
    stream_depth: int = 0,
) -> None:
    """All the rows times one packed panel, which starts at `right`.

    stream_depth: the panel's depth, if another follows it in memory. That one is fetched while this one is used.
    """
    vectors = len(panel.masks)
    height, width = arithmetic.height or min(8, f.target.registers * 3 // 4 // vectors), vectors * f.lanes
    fetched, pace = f.variable(stream_depth * width), (rows + width * height - 1) // maximum(rows, 1)

    def fetch_next(stride: int) -> None:
        for _ in range(min(stride, MOST_FETCHES) * (stream_depth * width * 4 >= FETCHED_PANEL_BYTES)):
            right.prefetch(fetched.value)
            fetched.set(fetched.value + steps[stride])

    columns, line = [panel.column + j * f.lanes for j in range(vectors)], max(64 // right.dtype.itemsize, 16)
    steps = {stride: minimum(pace * -(-stride // min(stride, MOST_FETCHES)), line) for stride in (1, 2, 3, 4)}
    for first in f.range(0, rows, height):
        indices = [first, *(minimum(first + i, rows - 1) for i in range(1, height))]
        for index in indices:
            for start in store.touches(index, panel.column):
                for at in range(0, width, 64 // start.dtype.itemsize):
                    start.prefetch(at)
        tile = Tile(f, height, vectors, fetch_next)
        arithmetic.add_all(tile, left(indices), right)
        finished = [
            (index, column, store.finish(index, column, total.value, mask), mask)
            for index, row in zip(indices, tile.sums, strict=True)
            for column, total, mask in zip(columns, row, panel.masks, strict=True)
        ]
        for each in finished:
            store.write(*each)


def into(matrix: Pointer, stride: Index) -> Store:
    return Store(lambda row, column, sums, mask: matrix.store(row * stride + column, sums, mask))


def copy_panel(f: Function, matrix: Pointer, stride: Index, depth: Index, panel: Panel, packed: Pointer) -> Pointer:
    """Pack a panel of a matrix that is only known at run time."""
    for d in f.range(0, depth):
        for j, mask in enumerate(panel.masks):
            vector = matrix.load(d * stride + panel.column + j * f.lanes, mask)
            packed.store((d * len(panel.masks) + j) * f.lanes, vector)
    return packed
