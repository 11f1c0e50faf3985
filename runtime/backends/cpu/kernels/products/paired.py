"""float32 products faster than the CPU's multiply rate, where it has adders beside its multipliers, as AMD's Zen does.

    x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1                                          (Winograd, 1968)

The last two terms belong to a row alone and to a column alone, so two products cost one multiply-add and two adds. Of
every three products, two go that way and one the plain way, which keeps both kinds of unit busy.

The sums round as x + w does, so the rows, the columns and the depth are each scaled to a like size, by powers of two.
Still, a large feature disturbs every column, even one that gives it no weight. So no column's own terms may be much
smaller than the sums that it would round. Where the graph bounds a row's features, that is known ahead. Other rows are
checked as they come, and one that is uneven is multiplied the plain way.
"""

import operator
from collections.abc import Iterable
from functools import reduce

import numpy as np

from .....execute import Target
from ...jit import Function, Index, Pointer, Total, across_lanes, fma, intrinsic, maximum, where
from .product import Arithmetic, Tile, in_turn

LEAST_DEPTH, LEAST_WIDTH = 96, 64
"""Below these, scaling the rows costs more than the adders save."""
MOST_UNEVEN = 16
"""The size at which a column's sums round, over its median term. Normal weights on even features give 1.5."""
SMALL_WEIGHT = 1 / 512
"""Of a column's size. A checked row must have more large features than any column has weights below this."""
MOST_SMALL = 1 / 24
"""With a larger share of them, too many rows would fail."""
EXPONENT_BITS = 0x7F800000


def _nearest_power_of_two(x: np.ndarray) -> np.ndarray:
    return ((x * np.float32(2**0.5)).view(np.int32) & EXPONENT_BITS).view(np.float32)


def _sizes(weight: np.ndarray, along: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's or column's size, and its reciprocal. Both are 0 for one of zeros."""
    squares = np.einsum(f"dw,dw->{along}", weight, weight)
    sizes = _nearest_power_of_two(np.sqrt(squares * np.float32(len(squares) / weight.size)))
    return sizes, np.divide(1, sizes, where=sizes != 0, out=np.zeros_like(sizes))


def _is_even(features: np.ndarray, weight: np.ndarray) -> bool:
    """Both are scaled: the weight's columns have a size of 1, and `prepare_row` gives a row the size found here."""
    row_size = np.sqrt(features.max()) * np.sqrt(features.mean())
    is_large = np.abs(weight) * features[:, None] >= row_size / MOST_UNEVEN
    return bool(np.isfinite(row_size) and (2 * np.count_nonzero(is_large, axis=0) >= len(weight)).all())


class Paired(Arithmetic):
    """In each group of three vectors of the depth, the first is paired with the second.

    After its depth, a row holds its scale, its own term and whether it is uneven, and a panel holds the columns' terms.
    """

    prepares_rows = True
    vectors, panel_extra, row_extra = 2, 1, 16

    @staticmethod
    def of(f: Function, weight: np.ndarray, sizes: np.ndarray | None) -> "Paired | None":
        """With no `sizes`, each row is checked."""
        magnitudes = np.abs(weight, dtype=np.float32)
        if not magnitudes.max() < 1e15 or ((magnitudes < 1e-15) & (magnitudes > 0)).all(axis=0).any():
            return None
        paired = Paired(f, weight, sizes)
        return paired if paired.is_even else None

    def __init__(self, f: Function, weight: np.ndarray, sizes: np.ndarray | None) -> None:
        self.depth, lanes, self.height = len(weight), f.lanes, 12 if f.target.registers > 16 else 4
        weight = weight.astype(np.float32)
        first, inverse = _sizes(weight, "w")
        weight *= inverse
        # Mixed signs keep a row's own term small when all its values are positive, as after a Relu.
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), self.depth)
        factors, inverse = _sizes(weight, "d")
        weight *= (inverse * signs)[:, None]
        second, inverse = _sizes(weight, "w")
        weight *= inverse
        if sizes is None:
            self.most_small = int(
                np.count_nonzero(np.abs(weight) < SMALL_WEIGHT, axis=0).max(where=second != 0, initial=1)
            )
            self.is_even = self.most_small <= MOST_SMALL * self.depth
        else:
            self.most_small, self.is_even = 0, _is_even(sizes * factors, weight[:, second != 0])

        self.groups = self.depth // (3 * lanes)
        grouped = weight[: self.groups * 3 * lanes].reshape(self.groups, 3, lanes, -1)
        terms = np.einsum("glw,glw->gw", grouped[:, 0], grouped[:, 1]).sum(axis=0)
        turned = in_turn(weight[: self.groups * 3 * lanes], lanes, 3)
        self.weight, self.scales = np.vstack([turned, weight[len(turned) :], -terms]), first * second
        self.factors = factors * signs

    def in_bfloat16(self) -> "Paired | None":
        """Powers of two keep such weights exact, unless they underflow. A column's term takes three."""
        *weight, terms = np.split(self.weight, [self.depth])
        for _ in range(3):
            weight.append((terms.view(np.int32) & -65536).view(np.float32))
            terms = terms - weight[-1]
        bits = np.vstack(weight).view(np.uint32)
        self.weight, self.panel_extra = (bits >> 16).astype(np.uint16), 3
        return None if bits.astype(np.uint16).any() else self

    def prepare_row(self, f: Function, stretches: Iterable[tuple[list[Pointer], Index]], out: Pointer) -> None:
        factors, peak, total = f.constant(self.factors), Total(f, maximum), Total(f, operator.add)
        done = f.variable(0)
        for (start,), length in stretches:
            for i, mask in f.vectors(length, Total.CHAINS):
                x = start.load(i, mask) * factors.load(done.value + i, mask)
                peak.add(abs(x))
                total.add(abs(x))
                out.store(done.value + i, x, mask)
            done.set(done.value + length)
        # The root of the largest times the mean is at least the root mean square, and cannot overflow.
        size = intrinsic("sqrt", peak.value) * intrinsic("sqrt", total.value * (1 / self.depth))
        if self.most_small:
            large = Total(f, operator.add)
            for i, mask in f.vectors(self.depth, Total.CHAINS):
                large.add(where(abs(out.load(i, mask)) * float(MOST_UNEVEN) > size, 1.0, 0.0))
            is_even = (large.value > float(self.most_small)) | (total.value == 0.0)
            size, out[self.depth + 2] = where(is_even, size, 1.0), where(is_even, 0.0, 1.0).lane(0)
        scale = (size.view(np.int32) & EXPONENT_BITS).view(np.float32)
        inverse, term = (0x7F000000 - scale.view(np.int32)).view(np.float32), f.variable(0.0)
        grouped = self.groups * 3 * f.lanes
        for i in f.range(0, grouped, 3 * f.lanes):
            vectors = [out.load(i + k * f.lanes) * inverse for k in range(3)]
            term.set(fma(vectors[0], vectors[1], term.value))
            for k, vector in enumerate(vectors):
                out.store(i + k * f.lanes, vector)
        for i, mask in f.vectors(self.depth - grouped):
            out.store(grouped + i, out.load(grouped + i, mask) * inverse, mask)
        out[self.depth], out[self.depth + 1] = scale.lane(0), across_lanes(operator.add, term.value).lane(0)

    def add(self, tile: Tile, starts: list[Pointer], weights: Pointer, depth: Index) -> None:
        f, grouped = tile.f, self.groups * 3 * tile.f.lanes
        parts = zip(*(tile.columns(weights, self.depth + at) for at in range(self.panel_extra)), strict=True)
        terms = [reduce(operator.add, each) for each in parts]
        for row in tile.sums:
            for total, term in zip(row, terms, strict=True):
                total.set(term)
        for first in f.range(0, grouped, 3 * f.lanes):
            group = [start + first for start in starts]
            tile.sweep_in_pairs(group, weights + first * tile.width, f.lanes, 3, tile.sums, fma, operator.add)
        if grouped < self.depth:
            tile.sweep([start + grouped for start in starts], weights + grouped * tile.width, self.depth - grouped)
        for start, row in zip(starts, tile.sums, strict=True):
            for total in row:
                total.set((total.value - start[self.depth + 1]) * start[self.depth])
        if self.most_small:
            with f.when(reduce(operator.add, (start[self.depth + 2] for start in starts)) != 0.0):
                self._redo_uneven(tile, starts[0], weights)

    def _redo_uneven(self, tile: Tile, first: Pointer, weights: Pointer) -> None:
        """The sums pass through memory, so that one loop serves all the rows."""
        f, sums = tile.f, [total for row in tile.sums for total in row]
        kept, grouped = f.stack(np.float32, len(sums) * f.lanes), self.groups * 3 * f.lanes
        for at, total in enumerate(sums):
            kept.store(at * f.lanes, total.value)
        for row in f.range(0, len(tile.sums)):
            x = first + row * (self.depth + self.row_extra)
            with f.when(x[self.depth + 2] != 0.0):
                plain = Tile(f, 1, tile.width // f.lanes, lambda _: None)
                for turn in f.range(0, grouped // 3):
                    for k in range(3):
                        place = turn + turn // f.lanes * (2 * f.lanes) + k * f.lanes
                        for total, column in zip(plain.sums[0], plain.columns(weights, 3 * turn + k), strict=True):
                            total.set(fma(x[place], column, total.value))
                plain.sweep([x + grouped], weights + grouped * tile.width, self.depth - grouped)
                for at, total in enumerate(plain.sums[0]):
                    kept.store(row * tile.width + at * f.lanes, total.value)
        for at, total in enumerate(sums):
            total.set(kept.load(at * f.lanes))


def pairs_pay(weight: np.ndarray, stretch: int, target: Target) -> bool:
    depth, width = weight.shape[-2:]
    return has_spare_adders(target) and depth >= LEAST_DEPTH and width >= LEAST_WIDTH and stretch >= target.lanes


def has_spare_adders(target: Target) -> bool:
    return target.is_tuned and "sse4a" in target.features  # which only AMD has
