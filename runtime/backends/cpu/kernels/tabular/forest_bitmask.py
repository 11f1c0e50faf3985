"""Small trees: every test is made on a vector of rows at once, with no gather and no branch.

Each lane is a row that holds a bit for each leaf. A test that sends the row right clears the bits of the leaves on its
left, and the lowest bit that remains is the row's leaf (QuickScorer, by Lucchese and others). A tree is cut into words
of 32 leaves, and a row goes on to the next word if none of its bits remain.
"""

import operator
from collections.abc import Callable

import numpy as np

from .....execute import TUNED, Target, register
from .....ir import Node
from .....operators.tabular.forest import AGGREGATES, Forest
from ...jit import Expr, Function, Pointer, Variable, where
from .forest import COMBINE, ForestKernel, Tiles, counted, forest_of
from .forest_walk import walking_cycles

WORD = 32
CACHED_KEY_BYTES = 40 << 10
"""A tile takes half of the vector registers if its keys then fit this much of the first-level cache, else a quarter."""
SHORT_TILE_SHARE = 4
"""A tile with at most one row in this many is scored a vector at a time."""
MOST_TESTS_PER_TREE = 2048


def masking_cycles(forest: Forest, target: Target) -> float:
    """An estimate for one row."""
    leaves, tests, _ = forest.sizes[:, forest.roots]
    has_permute = target.name == "avx512" and forest.leaves.itemsize == 4
    per_test = (0.8 if target.name == "avx512" else 1.0) * forest.leaves.itemsize / 4
    per_word = 8 + forest.span * (1.5 if has_permute else 4 if target.lanes == 8 else target.lanes * 2)
    return float(np.sum(per_test * tests + per_word * np.ceil(leaves / WORD))) / target.lanes


def _unfolded(forest: Forest, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every node, once for each way to reach it, with the number of the first leaf under it."""
    counts, found = forest.sizes[0].astype(np.int64), [(forest.roots, starts)]
    while len(found[-1][0]):
        nodes, starts = (each[found[-1][0] < forest.splits] for each in found[-1])
        (left, right), is_new = forest.children[nodes].T, ~forest.is_chained[nodes]
        found.append((np.append(left, right[is_new]), np.append(starts, (starts + counts[left])[is_new])))
    nodes, starts = map(np.concatenate, zip(*found, strict=True))
    return nodes, starts


def cut_into_words(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tests, an index of the words, and the leaves.

    [tests, 3]: column, threshold, and the bits that stay. In each word, equalities come last.
    [words, 5]: where its tests start, where its equalities start, their end, its first target, and -1 for a root.
    [words, span, WORD]
    """
    counts = forest.sizes[0].astype(np.int64)
    per_tree = -(-counts[forest.roots] // WORD)
    total, first_words = per_tree.sum(), np.cumsum(per_tree) - per_tree
    nodes, starts = _unfolded(forest, first_words * WORD)
    is_leaf = nodes >= forest.splits
    leaves = np.zeros((total * WORD, forest.span), forest.leaves.dtype)
    leaves[starts[is_leaf]] = forest.leaves[nodes[is_leaf] - forest.splits]

    # A test belongs to each word that has some of the leaves on its left.
    splits, starts = nodes[~is_leaf], starts[~is_leaf]
    stops = starts + counts[splits] - counts[forest.children[splits, 1]]
    spans = (stops - 1) // WORD - starts // WORD + 1
    at = np.repeat(np.arange(len(splits)), spans)
    word = starts[at] // WORD + np.arange(len(at)) - np.repeat(np.cumsum(spans) - spans, spans)
    low, high = (np.clip(bound[at] - word * WORD, 0, WORD) for bound in (starts, stops))
    groups, splits = 2 * word + forest.is_equality[splits[at]], splits[at]
    tests = np.stack([forest.columns[splits], forest.thresholds[splits], ~((1 << high) - (1 << low))], axis=1)

    order = np.lexsort([forest.columns[splits], groups])
    bounds = np.searchsorted(groups[order], 2 * np.arange(total)[:, None] + [0, 1, 2])
    is_root = np.isin(np.arange(total), first_words)
    index = np.column_stack([bounds, np.repeat(forest.first_targets, per_tree), -is_root.astype(np.int64)])
    # `_leaf_numbers` counts from 31.
    return tests[order], index, np.roll(leaves.reshape(total, WORD, forest.span), -1, axis=1).transpose(0, 2, 1)


@register("Forest")
class BitmaskForest(ForestKernel):
    @classmethod
    def score(cls, node: Node, target: Target) -> int:
        forest = forest_of(node)
        if forest.sizes[1, forest.roots].sum() > MOST_TESTS_PER_TREE * len(forest.roots):
            return 0
        return TUNED + 1 if masking_cycles(forest, target) < walking_cycles(forest) else TUNED - 1

    def choose_blocks(self, forest: Forest, target: Target, row_bytes: int) -> None:
        rows = target.registers // 2 * target.lanes
        self.block_rows = self.tile_rows = rows if rows * row_bytes <= CACHED_KEY_BYTES or rows <= 64 else rows // 2
        self.strides = 1, self.tile_rows

    def emit_block(self, f: Function, forest: Forest, tile_of: Tiles, totals: Pointer, rows: Expr) -> None:
        tables, keys = _Tables(f, forest, self.tile_rows), tile_of(0)
        is_short = rows * SHORT_TILE_SHARE <= self.tile_rows
        with f.when(is_short):
            for row in f.range(0, rows, f.lanes):
                tables.emit(keys + row, totals + row, f.lanes)
        with f.when(~is_short):
            tables.emit(keys, totals, self.tile_rows)


class _Tables:
    def __init__(self, f: Function, forest: Forest, tile_rows: int) -> None:
        tests, index, leaves = cut_into_words(forest)
        self.f, self.forest, self.tile_rows = f, forest, tile_rows
        self.tests = f.constant((tests * [tile_rows, 1, 1]).astype(forest.thresholds.dtype))
        self.index, self.count = counted(f, index, np.int32)
        self.leaves = f.constant(leaves)
        self.has_long_trees = len(index) > len(forest.roots)

    # for each word:
    #     for each of its tests, and each vector of rows: clear bits in the rows that it sends right
    #     for each vector of rows: find the lowest bit, look that leaf up, and combine it into the totals
    def emit(self, keys: Pointer, totals: Pointer, rows: int) -> None:
        f, forest, starts = self.f, self.forest, range(0, rows, self.f.lanes)
        searching = f.stack(np.int32, rows)
        for row in starts:
            searching.store(row, f.literal(0, f.ints))
        for word in f.range(0, self.count):
            first, equalities, end, target, is_root = (self.index[5 * word + at] for at in range(5))
            whole = f.literal(-1, f.ints)
            entering = [searching.load(row) | is_root if self.has_long_trees else whole for row in starts]
            alive = [f.variable(bits) for bits in entering]
            self._clear(keys, alive, first, equalities, operator.gt)
            if forest.has_equalities:
                self._clear(keys, alive, equalities, end, operator.eq)
            for row, bits in zip(starts, alive, strict=True):
                if self.has_long_trees:
                    searching.store(row, where(bits.value.to(bool), 0, searching.load(row) | is_root))
                self._combine(bits.value, word, totals + f.index(target) * self.tile_rows + row)

    def _clear(self, keys: Pointer, alive: list[Variable], start: Expr, stop: Expr, holds: Callable) -> None:
        f = self.f
        for at in f.range(f.index(start) * 3, f.index(stop) * 3, 3):
            column, threshold, staying = ((self.tests + at)[field] for field in range(3))
            source, threshold, staying = keys + column, threshold.splat(f.lanes), staying.to(np.int32).splat(f.lanes)
            for vector, bits in enumerate(alive):
                goes_right = holds(source.load(vector * f.lanes), threshold)
                bits.set(where(goes_right, bits.value & staying, bits.value))

    def _combine(self, bits: Expr, word: Expr, totals: Pointer) -> None:
        forest, numbers = self.forest, _leaf_numbers(bits)
        for target in self.f.range(0, forest.span) if forest.span > 1 else [0]:
            leaf = _look_up(self.leaves + (word * forest.span + target) * WORD, numbers)
            leaf = where(bits.to(bool), leaf, AGGREGATES[forest.aggregate][1]) if self.has_long_trees else leaf
            totals.store(target * self.tile_rows, COMBINE[forest.aggregate](totals.load(target * self.tile_rows), leaf))


def _leaf_numbers(bits: Expr) -> Expr:
    """The lowest bit's position, plus 31, in the low five bits: the exponent of that bit as a float."""
    return (bits & -bits).to(np.float32).view(np.int32) >> 23


def _look_up(table: Pointer, numbers: Expr) -> Expr:
    """From a table of WORD entries, by the low five bits. It fits in registers, where permutes beat a gather."""
    f = table.f
    if table.dtype != np.float32 or f.target.name == "generic":
        return table.gather(numbers & WORD - 1)
    parts = [table.load(at) for at in range(0, WORD, f.lanes)]
    if f.target.name == "avx512":
        return f.call("llvm.x86.avx512.vpermi2var.ps.512", f.floats, parts[0], numbers, parts[1])
    a, b, c, d = (f.call("llvm.x86.avx2.permps", f.floats, part, numbers) for part in parts)
    is_odd = numbers << 28 < 0
    return where(numbers << 27 < 0, where(is_odd, d, c), where(is_odd, b, a))
