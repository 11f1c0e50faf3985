"""What the forest kernels share: turning a block of rows into keys, and their totals into the output."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .....errors import ModelError
from .....execute import Call, Target, round_up
from .....ir import Node, Shape
from .....operators import shape_of
from .....operators.tabular.forest import AGGREGATES, Forest
from ...jit import Expr, Function, Index, Pointer, maximum, minimum, where
from ..products.weights import even_blocks
from ..tuned import NodeFunction, TunedKernel, reserve
from ..vectors.layout import transpose_square

COMBINE: dict[str, Callable[[Expr, Expr], Expr]] = {"SUM": operator.add, "MIN": minimum, "MAX": maximum}
Tiles = Callable[[Index], Pointer]
"""The keys of the tile that has this row of the block."""


def forest_of(node: Node) -> Forest:
    try:
        forest, width = node.attributes["read"](), shape_of(node.inputs[0])[1]
        if isinstance(width, int):
            _check_width(width, forest.width)
    except KeyError as error:
        raise ModelError(f"The trees of node {node.name!r} are invalid: {error} is missing or unknown") from error
    except (LookupError, MemoryError, ValueError) as error:
        raise ModelError(f"The trees of node {node.name!r} are invalid: {error}") from error
    return forest


def _check_width(width: int, needed: int) -> None:
    if width < needed:
        raise ValueError(f"a split reads feature {needed - 1}, but a row has only {width}")


def counted(f: Function, rows: np.ndarray, dtype: Any) -> tuple[Pointer, Expr]:
    """A table and its length. Neither is part of the code, so that forests of one kind compile once."""
    return f.constant(np.ascontiguousarray(rows, dtype)), f.index(f.constant(np.array([len(rows)]))[0])


class ForestKernel(TunedKernel):
    """Keys lie in the workspace as [tile, column, row of the tile]. A tile may end in rows of leftover memory."""

    tile_rows: int
    block_rows: int
    """At most. A multiple of `tile_rows`."""
    strides: tuple[int, int]
    """Of the totals, from row to row and from target to target."""
    spare_columns = 0
    """Before the forest's own, for the kernel to fill."""
    unsigned_keys = False

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.keywords = {"targets": node.attributes["targets"]}  # the rest would keep the model's attributes alive

    def choose_blocks(self, forest: Forest, target: Target, row_bytes: int) -> None:
        raise NotImplementedError

    def emit_block(self, f: Function, forest: Forest, tile_of: Tiles, totals: Pointer, rows: Expr) -> None:
        """Combine every tree's leaves into `totals`."""
        raise NotImplementedError

    # for each block of rows:
    #     for each vector of rows: transpose their features, and make each column's keys
    #     combine the trees into the block's totals, and copy those out
    def emit(self, f: NodeFunction, node: Node) -> None:
        forest, x, out = forest_of(node), f.input(node.inputs[0]), f.outputs[0]
        self.width, self.targets, self.floats_each = forest.width, forest.targets, x.dtype.itemsize // 4
        self.columns = self.spare_columns + len(forest.features)
        self.strip = round_up(self.width, f.lanes) * f.lanes
        self.choose_blocks(forest, f.target, self.columns * x.dtype.itemsize)

        total, width, block_rows = f.size(), f.size(), f.size()
        shape = f.constant(np.array([self.columns, self.width]))
        columns, used_width = shape[0], shape[1]
        totals = f.workspace.view(x.dtype)
        keys = (totals + block_rows * self.targets).view(forest.thresholds.dtype)
        strip = (keys + block_rows * columns).view(x.dtype)

        def tile_of(row: Index) -> Pointer:
            return keys + row // self.tile_rows * self.tile_rows * columns

        for first, rows in f.blocks(total, block_rows):
            for row in f.range(0, rows, f.lanes):
                for start in f.range(0, used_width, f.lanes):
                    square = transpose_square(f, x + (first + row) * width + start, width, rows - row, width - start)
                    for at, feature in enumerate(square):
                        strip.store((start + at) * f.lanes, feature)
                self._make_keys(f, forest, strip, tile_of(row) + row % self.tile_rows)
            for at in f.range(0, block_rows * self.targets, f.lanes):
                totals.store(at, f.literal(AGGREGATES[forest.aggregate][1], f.floats.of(x.dtype)))
            self.emit_block(f, forest, tile_of, totals, rows)
            for target in f.range(0, self.targets):
                for row in f.range(0, rows):
                    out[(first + row) * self.targets + target] = totals[
                        row * self.strides[0] + target * self.strides[1]
                    ]

    def _make_keys(self, f: Function, forest: Forest, strip: Pointer, keys: Pointer) -> None:
        """As `keys_of` does."""
        limits, nan_keys = np.iinfo(keys.dtype), f.constant(forest.nan_keys)
        features, count = counted(f, forest.features, np.int64)
        for column in f.range(0, count):
            x = strip.load(features[column] * f.lanes)
            bits = (x + 0.0).view(keys.dtype)
            key = where(x <= np.inf, bits ^ ((bits >> limits.bits - 1) & limits.max), nan_keys[column])
            keys.store((column + self.spare_columns) * self.tile_rows, key ^ limits.min if self.unsigned_keys else key)

    def sizes(self, call: Call, x: Shape) -> tuple[int, int, int]:
        rows, width = x
        _check_width(width, self.width)
        block_rows = even_blocks(max(rows, 1), self.block_rows, call.threads.count, self.tile_rows)
        reserve(call, (block_rows * (self.targets + self.columns) + self.strip) * self.floats_each)
        return rows, width, block_rows
