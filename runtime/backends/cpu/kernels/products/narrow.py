"""Products in int16 and int8. A 32-bit word holds two or four values, and one instruction multiplies and adds them all.

The depth is cut into blocks. Each block of each row has its own scale, so a row never depends on its batch, and each
column of the weight has one. A block is `depth` words and one more: a row's holds its scale, and the weight's holds
what the sums start from.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .....execute import Target
from ...jit import ROUNDER, Expr, Function, Index, Pointer, across_lanes, fma, intrinsic, maximum, minimum, where
from .product import Arithmetic, Sums, Tile, in_turn

INT16_NORM = 46_000
"""Two blocks with this L2 norm, and up to 0.5 * sqrt(length) more from rounding, have a product under 2^31."""
SMALLEST = 1e-30  # a block smaller than this is scaled as if it were this large, so that its scale stays finite
INFINITY_BITS = 0x7F800000
SIGN_BITS = -0x7F7F7F80  # of four bytes


class Format(NamedTuple):
    dtype: np.dtype
    longest_block: int
    offset: int
    """Added to the left operand, since the instruction wants it unsigned."""
    instruction: str

    @property
    def per_word(self) -> int:
        return 4 // self.dtype.itemsize

    @property
    def largest(self) -> int:
        return np.iinfo(self.dtype).max

    def as_words(self, integers: np.ndarray, zero_point: int) -> np.ndarray:
        """[blocks, depth, width] -> their words. Each block ends in what takes the zero point out of its sums."""
        blocks, depth, width = integers.shape
        words = np.empty((blocks, depth // self.per_word + 1, width), np.int32)
        values = words[:, :-1].view(self.dtype)
        for at in range(self.per_word):
            values[..., at :: self.per_word] = integers[:, at :: self.per_word]
        words[:, -1] = -zero_point * integers.sum(axis=1, dtype=np.int32) if zero_point else 0
        return words.reshape(-1, width)

    def accumulate(self, left: Expr, right: Expr, total: Expr) -> Expr:
        """In assembly, since LLVM would split the instruction."""
        f, kind = total.f, total.type
        if not has_vnni(f.target):
            return total + _instruction("vpmaddwd", left, right)
        name = self.instruction if f.target.name == "avx512" else f"{{vex}} {self.instruction}"
        return f.emit(kind, f'call {kind} asm "{name} $3, $2, $0", "=v,0,v,v"({total}, {left}, {right})')


FORMATS = {
    "int16": Format(np.dtype(np.int16), 128, 0, "vpdpwssd"),
    "int8": Format(np.dtype(np.int8), 256, 128, "vpdpbusd"),
}


def has_vnni(target: Target) -> bool:
    return ("avx512vnni" if target.name == "avx512" else "avxvnni") in target.features


class InWords(Arithmetic):
    """Each block is summed apart, exactly, then scaled and added to the float sums."""

    format: Format
    prepares_rows = True
    panel_extra = row_extra = 1

    def sum_block(self, tile: Tile, starts: list[Pointer], weights: Pointer) -> Sums:
        exact = [[tile.f.variable(start) for start in tile.columns(weights, self.depth)] for _ in starts]
        tile.sweep(starts, weights, self.depth, exact, self.format.accumulate)
        return exact

    def add(self, tile: Tile, starts: list[Pointer], weights: Pointer, depth: Index) -> None:
        exact = self.sum_block(tile, [start.view(np.int32) for start in starts], weights)
        for start, totals, blocks in zip(starts, tile.sums, exact, strict=True):
            for total, block in zip(totals, blocks, strict=True):
                total.set(fma(block.value.to(np.float32), start[depth], total.value))


class WholeRow(InWords):
    """Quantized bytes times integer weights, exactly: the whole depth is one block, with a scale of 1."""

    @staticmethod
    def of(weight: np.ndarray, x: np.dtype, zero_point: int, stretch: int, target: Target) -> "WholeRow | None":
        """None if float32 is as fast on this CPU, or if the weights are not integers whose sums fit 32 bits."""
        if not np.array_equal(weight, np.rint(weight)) or 255 * np.abs(weight).sum(axis=0, dtype=float).max() >= 2**30:
            return None
        for name, form in reversed(FORMATS.items()):
            if (
                (has_vnni(target) or (target.is_tuned and name == "int16"))
                and -form.largest - 1 <= weight.min()
                and weight.max() <= form.largest
            ):
                is_in_words = form.per_word == 4 and stretch % 4 == 0
                in_place = is_in_words and (x.kind == "u" or weight.shape[1] <= 2 * target.lanes)
                return (BytesInPlace if in_place else WholeRow)(form, weight, zero_point, signed=x.kind == "i")
        return None

    def __init__(self, form: Format, weight: np.ndarray, zero_point: int, *, signed: bool) -> None:
        self.format, self.signed, self.depth = form, signed, math.ceil(len(weight) / form.per_word)
        padded = np.pad(weight.astype(form.dtype), [(0, self.depth * form.per_word - len(weight)), (0, 0)])
        self.weight = form.as_words(padded[None], zero_point + 128 * signed)

    def prepare_row(self, f: Function, stretches: Iterable[tuple[list[Pointer], Index]], out: Pointer) -> None:
        """The bytes are made unsigned. Whatever follows the last meets weights of 0."""
        done, values = f.variable(0), out.view(self.format.dtype)
        for (start,), length in stretches:
            assert isinstance(length, int)
            for at, lanes in f.pieces(length, f.lanes * self.format.per_word):
                unsigned = start.view(np.uint8).load(at, lanes=lanes) ^ 128 * self.signed
                values.store(done.value + at, unsigned.to(self.format.dtype))
            done.set(done.value + length)
        out[self.depth] = 1.0


class BytesInPlace(WholeRow):
    """Where the bytes already lie in whole words. Signed ones are made unsigned anew for each panel."""

    prepares_rows = False

    def add_all(self, tile: Tile, stretches: Iterable[tuple[list[Pointer], Index]], panel: Pointer) -> None:
        def accumulate(left: Expr, right: Expr, total: Expr) -> Expr:
            return self.format.accumulate(left ^ SIGN_BITS if self.signed else left, right, total)

        f = tile.f
        exact, done = [list(map(f.variable, tile.columns(panel, self.depth))) for _ in tile.sums], f.variable(0)
        for starts, length in stretches:
            words = [start.view(np.int32) for start in starts]
            tile.sweep(words, panel + done.value * tile.width, length // 4, exact, accumulate)
            done.set(done.value + length // 4)
        tile.sums = [[f.variable(total.value.to(np.float32)) for total in row] for row in exact]


class Blocks(InWords):
    """Float rows and weights, narrowed. Each stretch of the depth is cut into equal blocks."""

    largest_weight = largest_value = 0
    """If less than the format's largest."""

    def __init__(self, precision: str, weight: np.ndarray, stretch: int, lanes: int) -> None:
        self.format, self.stretch = FORMATS[precision], stretch
        count = math.ceil(stretch / self.format.longest_block)
        count -= count > 4 and stretch % (count * lanes) > 0 and stretch % ((count - 1) * lanes) == 0  # no padding
        self.size = math.ceil(stretch / count / lanes) * lanes
        self.depth = self.size // self.format.per_word

        form, width = self.format, weight.shape[1]
        stretches = weight.astype(np.float32, copy=False).reshape(-1, stretch, width)
        blocks = np.pad(stretches, [(0, 0), (0, -stretch % self.size), (0, 0)]).reshape(-1, self.size, width)
        peaks = np.maximum(np.maximum(blocks.max(axis=(0, 1)), -blocks.min(axis=(0, 1))), np.float32(SMALLEST))
        blocks /= peaks
        steps = self._most_steps(blocks)
        integers = np.rint(np.multiply(blocks, steps, blocks), blocks).astype(form.dtype)
        self.weight, self.scales = form.as_words(integers, form.offset), peaks / steps

    def _most_steps(self, blocks: np.ndarray) -> np.ndarray:
        """What each column may be multiplied by, given that its largest weight is 1."""
        norms = np.sqrt(np.einsum("bdw,bdw->bw", blocks, blocks).max(axis=0))
        largest = self.largest_weight or self.format.largest
        return np.float32(INT16_NORM) / np.maximum(norms, np.float32(INT16_NORM / largest))

    def prepare_row(self, f: Function, stretches: Iterable[tuple[list[Pointer], Index]], out: Pointer) -> None:
        whole, done = self.stretch // self.size, f.variable(0)

        def narrow_next(x: Pointer, length: int) -> None:
            self._narrow_block(f, x, length, out + done.value)
            done.set(done.value + self.depth + self.row_extra)

        for (start,), _ in stretches:
            for block in f.range(0, whole):
                narrow_next(start + block * self.size, self.size)
            if self.stretch % self.size:
                narrow_next(start + whole * self.size, self.stretch % self.size)

    def _narrow_block(self, f: Function, x: Pointer, length: int, out: Pointer) -> None:
        form = self.format
        vectors = [x.load(i, f.first(length - i)) for i in range(0, self.size, f.lanes)]
        # As integers, magnitudes keep their order, and NaN is above infinity.
        peak_bits = across_lanes(maximum, _tree(maximum, [abs(vector).view(np.int32) for vector in vectors]))
        peak = maximum(SMALLEST, peak_bits.view(np.float32))
        unit, steps = 1.0 / peak, f.vector(self.largest_value or form.largest)
        if form.dtype == np.int16:
            squares = _tree(operator.add, [(scaled := vector * unit) * scaled for vector in vectors])
            steps = minimum(INT16_NORM / intrinsic("sqrt", across_lanes(operator.add, squares)), steps)

        def store(values: list[Expr], scale: Expr) -> None:
            for i, value in enumerate(values):
                out.view(form.dtype).store(i * f.lanes, value.view(np.int32).to(form.dtype))
            out[self.depth] = scale.lane(0)

        rounder, factor = ROUNDER + form.offset, unit * steps
        store([fma(vector, factor, rounder) for vector in vectors], peak / steps)
        with f.when(peak_bits.lane(0) >= INFINITY_BITS):
            store([_signs_of_infinities(vector) + rounder for vector in vectors], peak)


class PairedBlocks(Blocks):
    """int16, with half of each block multiplied as `paired` explains. The sums wrap, but end exact.

    A value plus a weight fits int16; values get more of the range, since they have the outliers.
    A row's block also ends in its own term.
    """

    largest_value, largest_weight = 19_767, 13_000
    vectors, height, row_extra = 2, 8, 2

    def __init__(self, weight: np.ndarray, stretch: int, lanes: int) -> None:
        super().__init__("int16", weight, stretch, lanes)
        self.quarter, blocks = self.depth // 4, self.weight.reshape(-1, self.depth + 1, weight.shape[1])
        first, second = (blocks[:, at : at + self.quarter].view(np.int16) for at in (0, self.quarter))
        terms = np.einsum("bdw,bdw->bw", first, second, dtype=np.int32)
        blocks[:, :-1], blocks[:, -1] = in_turn(blocks[:, :-1], self.quarter, 4), -terms[:, ::2] - terms[:, 1::2]

    def _narrow_block(self, f: Function, x: Pointer, length: int, out: Pointer) -> None:
        super()._narrow_block(f, x, length, out)
        words = out.view(np.int32)
        products = f.literal(0, f.ints)
        for i in range(0, self.quarter, f.lanes):
            first, second = (words.load(at + i, f.first(self.quarter - i)) for at in (0, self.quarter))
            products = self.format.accumulate(first, second, products)
        words[self.depth + 1] = -across_lanes(operator.add, products).lane(0)

    def sum_block(self, tile: Tile, starts: list[Pointer], weights: Pointer) -> Sums:
        terms = tile.columns(weights, self.depth)
        exact = [[tile.f.variable(term + start[self.depth + 1]) for term in terms] for start in starts]
        tile.sweep_in_pairs(starts, weights, self.quarter, 4, exact, self.format.accumulate, _add_halves)
        return exact


class UnsaturatedBytes(Blocks):
    """int8 without VNNI. Its one instruction for bytes adds two products in 16 bits, and saturates.

    Each column is scaled until no four such products can overflow, which costs its weights about half a bit. Two words
    are then summed in 16 bits and widened together: three multiplies where int16 takes four.
    """

    vectors, height = 2, 4

    def __init__(self, weight: np.ndarray, stretch: int, lanes: int) -> None:
        super().__init__("int8", weight, stretch, lanes)

    def _most_steps(self, blocks: np.ndarray) -> np.ndarray:
        """Of four weights that are summed together, neither the positive nor the negative ones may pass 128."""
        together = blocks.reshape(-1, 2, 2, 2, blocks.shape[-1])  # by word, by half of a word, and by byte
        sums = [np.maximum(sign * together, 0).sum(axis=(1, 3)).max(axis=(0, 1)) for sign in (1, -1)]
        return (128 - 4 * 0.5) // np.maximum(np.maximum(*sums), 1)  # rounding adds up to a half to each

    def sum_block(self, tile: Tile, starts: list[Pointer], weights: Pointer) -> Sums:
        f = tile.f
        exact = [[f.variable(start) for start in tile.columns(weights, self.depth)] for _ in starts]
        ones = f.literal(0x00010001, f.ints)
        for turn in tile.turns(self.depth // 2, 2):
            columns = [tile.columns(weights, 2 * turn + k) for k in range(2)]
            for start, row in zip(starts, exact, strict=True):
                xs = [start[2 * turn + k].splat(f.lanes) for k in range(2)]
                for total, *ws in zip(row, *columns, strict=True):
                    first, second = (_instruction("vpmaddubsw", x, w) for x, w in zip(xs, ws, strict=True))
                    total.set(total.value + _instruction("vpmaddwd", _add_halves(first, second), ones))
        return exact


def _instruction(name: str, a: Expr, b: Expr) -> Expr:
    return a.f.emit(a.type, f'call {a.type} asm "{name} $2, $1, $0", "=v,v,v"({a}, {b})')


def _add_halves(a: Expr, b: Expr) -> Expr:
    return (a.view(np.int16) + b.view(np.int16)).view(np.int32)


def _signs_of_infinities(x: Expr) -> Expr:
    """1 or -1 for an infinity, NaN for NaN, else 0. A product with these, times infinity, is the product with x."""
    return where(abs(x) == math.inf, intrinsic("copysign", x.f.vector(1.0), x), x * 0.0)


def _tree(combine: Callable[[Expr, Expr], Expr], vectors: list[Expr]) -> Expr:
    half = len(vectors) // 2
    return combine(_tree(combine, vectors[:half]), _tree(combine, vectors[half:])) if half else vectors[0]
