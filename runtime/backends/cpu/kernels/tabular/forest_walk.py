"""Large trees: many rows walk one tree together, with no branch on their data, while the tree stays in cache."""

import operator
from functools import reduce

import numpy as np

from .....execute import Target, register
from .....operators.tabular.forest import Forest
from ...jit import Expr, Function, Pointer, Type
from .forest import COMBINE, ForestKernel, Tiles, counted

WALKERS = 16
"""Rows that walk together. A step is a chain of loads, which the other rows' steps overlap. A multiple of 16."""
STEPS_PER_CHECK = 2
SMALL_FOREST_BYTES = 512 << 10
"""Such a forest stays in the second-level cache, so a block's keys can be few enough for the first."""
SMALL_BLOCK_BYTES, LARGE_BLOCK_BYTES = 24 << 10, 384 << 10
LARGEST_BLOCK_ROWS = 8192

# A split is the records of its two children, interleaved, so that a step adds a comparison's 0 or 1 to NEXT.
COLUMN, BOUND, NEXT, COUNT = 0, 2, 4, 6


def walking_cycles(forest: Forest) -> float:
    """An estimate for one row. The slowest of the walkers seldom goes as deep as the deepest leaf."""
    leaves, _, depth = forest.sizes[:, forest.roots]
    return float(np.sum(1.5 * np.minimum(depth, 2 * np.log2(leaves) + depth / 8) + 5 + forest.span / 8))


def _fields(forest: Forest) -> int:
    return 4 if forest.has_equalities else 3


def records(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """The table of records, and where each root's is.

    A row goes right if `key > BOUND` or, in a forest with equalities, if `key - BOUND < COUNT`, all unsigned.
    A leaf reads column 0, which is zeros, and so stays where it is. Its BOUND is its weight, or else its number.
    """
    unsigned, stride = np.dtype(f"u{forest.thresholds.itemsize}"), 2 * _fields(forest)
    nodes = np.append(forest.children, np.repeat(forest.roots, 2)).reshape(-1, 2)
    places = np.arange(len(nodes))[:, None] * stride + [0, 1]
    bounds = (forest.thresholds ^ np.iinfo(forest.thresholds.dtype).min).view(unsigned)
    payloads = forest.leaves.view(unsigned) if forest.span == 1 else np.arange(len(forest.leaves), dtype=unsigned)

    def field(of_splits: np.ndarray, of_leaves: np.ndarray | int = 0) -> np.ndarray:
        of_leaves = np.broadcast_to(np.ravel(of_leaves).astype(unsigned), len(forest.leaves))
        return np.append(of_splits.astype(unsigned), of_leaves)[nodes]

    table = np.empty((len(nodes), stride), unsigned)
    table[:, COLUMN:BOUND] = field((forest.columns + 1) * WALKERS)
    table[:, NEXT:COUNT] = np.where(nodes < forest.splits, nodes * stride, places)
    if forest.has_equalities:
        table[:, COUNT:] = field(np.where(forest.is_equality, 1, ~bounds))
        bounds = bounds + ~forest.is_equality
    table[:, BOUND:NEXT] = field(bounds, payloads)
    return table, places[forest.splits :, 0]


@register("Forest")
class WalkedForest(ForestKernel):
    tile_rows, spare_columns, unsigned_keys = WALKERS, 1, True

    def choose_blocks(self, forest: Forest, target: Target, row_bytes: int) -> None:
        is_small = forest.thresholds.nbytes * 2 * _fields(forest) <= SMALL_FOREST_BYTES
        row_bytes += forest.targets * forest.leaves.itemsize
        rows = min((SMALL_BLOCK_BYTES if is_small else LARGE_BLOCK_BYTES) // row_bytes, LARGEST_BLOCK_ROWS)
        self.block_rows = max(rows // WALKERS, 4) * WALKERS
        self.strides = forest.targets, 1

    # for each tree:
    #     for each tile of rows:
    #         until all of them are at leaves: take a few steps with each
    #         combine each row's leaf into its totals
    def emit_block(self, f: Function, forest: Forest, tile_of: Tiles, totals: Pointer, rows: Expr) -> None:
        table, roots = records(forest)
        nodes, leaves = f.constant(table), f.stack(table.dtype, WALKERS)
        trees, count = counted(f, np.stack([roots, forest.first_targets], axis=1), table.dtype)
        weights = f.constant(forest.leaves) if forest.span > 1 else None
        for row in f.range(0, rows, WALKERS):
            tile_of(row).store(0, f.literal(0, Type(forest.thresholds.dtype, WALKERS)))
        for tree in f.range(0, count):
            root, first_target = trees[2 * tree], f.index(trees[2 * tree + 1])
            for first in f.range(0, rows, WALKERS):
                for row, place in enumerate(_walk(f, nodes, root, tile_of(first), forest.has_equalities)):
                    leaves[row] = (nodes + place)[BOUND]
                for row in range(WALKERS) if weights is None else f.range(0, WALKERS):
                    total = totals + (first * self.targets + first_target) + row * self.targets
                    leaf = (leaves + row).view(totals.dtype) if weights is None else weights + leaves[row] * forest.span
                    for at, lanes in f.pieces(forest.span, f.lanes):
                        total.store(at, COMBINE[forest.aggregate](*(p.load(at, lanes=lanes) for p in (total, leaf))))


def _walk(f: Function, nodes: Pointer, root: Expr, tile: Pointer, has_equalities: bool) -> list[Expr]:
    walkers = [f.variable(root) for _ in range(WALKERS)]
    for go_on_if in f.loop():
        for _ in range(STEPS_PER_CHECK):
            for row, place in enumerate(walkers):
                node = nodes + place.value
                key = (tile.view(nodes.dtype) + node[COLUMN])[row]
                goes_right = key - node[BOUND] < node[COUNT] if has_equalities else node[BOUND] < key
                place.set(node[NEXT] + goes_right.to(nodes.dtype))
        go_on_if(reduce(operator.or_, ((nodes + place.value)[COLUMN] for place in walkers)) != 0)
    return [place.value for place in walkers]
