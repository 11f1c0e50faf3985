"""Causal attention over a cache in pages. A query's result is the same bits however its sequence is cut into calls."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from .....execute import Call, register, round_up
from .....ir import Node, Shape
from .....operators.networks.decoder import PAGE, Grouped
from ...jit import Expr, Index, Pointer, maximum, minimum
from ..tuned import NodeFunction, TunedKernel, reserve
from ..vectors.normalization import exponentiate_row, largest_of_row, scale_row
from .product import Tile

MOST_HEIGHT, VECTORS = 12, 2
"""Of a tile. A group's queries are neighbours in it, so one token's share a pass over the cache."""
TOKENS_PER_RESERVE = 1024


@register("CachedAttention")
class PagedAttention(TunedKernel):
    # for each sequence and group:
    #     put the new keys, rotated, and the new values in their pages
    #     for each tile of queries: rotate them, score them against each page, exponentiate, and weigh the values
    # The first tile has only one token's queries, which in decoding are all. It fetches the pages from memory.
    def emit(self, f: NodeFunction, node: Node) -> None:
        self.grouped, self.layer = grouped, _ = node.attributes["grouped"], node.attributes["layer"]
        cache, fault = f.array(np.float32, written=True), f.array(np.int64, written=True)
        count, layer, layers, *limits = (f.size() for _ in range(7))
        spans, pages, height = f.input(node.inputs[4]), f.input(node.inputs[5]), f.target.registers * 3 // 4 // VECTORS
        for task in f.tasks(count * grouped.groups):
            at, group = task // grouped.groups, task % grouped.groups
            new, past, wanted, first_page = (spans[4 * at + field] for field in range(4))
            tokens, results, fits = _checked(f, spans, pages, at, *limits)
            with f.when(~fits):
                fault[0] = 1
            with f.when(fits):
                own = cache + (layer * grouped.groups + group) * grouped.page_floats
                stride = layers * (grouped.groups * grouped.page_floats)
                sequence = _Sequence(f, node, group, tokens - past, own, stride, pages + first_page)
                for position in f.range(past, past + new):
                    sequence.keep(position)
                out = f.outputs[0] + (results + wanted - new - past) * (grouped.heads * grouped.depth)
                stop, few = (past + new) * sequence.members, min(sequence.members, height)
                start = stop - wanted * sequence.members
                with f.when(wanted > 0):
                    sequence.attend([start + row for row in range(few)], out, fetches=True)
                for first in f.range(start + few, stop, height):
                    sequence.attend([minimum(first + row, stop - 1) for row in range(height)], out, fetches=False)

    def sizes(
        self, call: Call, qkv: Shape, like: Shape, cache: Shape, turns: Shape, spans: Shape, pages: Shape, *_: Shape
    ) -> list:
        grouped = self.grouped
        expected = (grouped.heads + 2 * grouped.groups) * grouped.depth, (qkv[0], grouped.depth), 4
        has_room = cache[1] > self.layer and cache[2:] == (grouped.groups, grouped.page_floats)
        if (qkv[1], turns, spans[1]) != expected or not has_room:
            raise ValueError("its inputs do not fit its heads")
        reserve(call, MOST_HEIGHT * round_up((pages[0] + 1) * PAGE, TOKENS_PER_RESERVE))
        return [np.zeros(1, np.int64), spans[0], self.layer, cache[1], qkv[0], like[0], pages[0], cache[0]]

    def run(self, call: Call) -> None:
        fault, *sizes = call.state
        fault[0] = 0
        self.launch(call, call.inputs[2], fault, *sizes)
        if fault[0]:
            raise ValueError("its spans do not fit its inputs")


def _checked(f: NodeFunction, spans: Pointer, pages: Pointer, at: Expr, *limits: Expr) -> tuple[Expr, Expr, Expr]:
    """The tokens and results before a sequence, and whether all that it touches is within bounds."""
    (most_tokens, most_results, most_pages, room), tokens, results = limits, f.variable(0), f.variable(0)
    for earlier in f.range(0, at):
        tokens.set(tokens.value + spans[4 * earlier])
        results.set(results.value + spans[4 * earlier + 2])
    new, past, wanted, first = (spans[4 * at + field] for field in range(4))
    stop, starts = first + (past + new + PAGE - 1) // PAGE, (tokens.value, results.value)
    spare = most_tokens - starts[0] - new, most_results - starts[1] - wanted, most_pages - stop
    least = f.variable(reduce(minimum, [*starts, past, first, wanted, new - wanted, *spare]))
    with f.when(least.value >= 0):
        for page in f.range(first, stop):
            least.set(minimum(least.value, minimum(pages[page], room - 1 - pages[page])))
    return *starts, least.value >= 0


class _Sequence:
    """One group of it. A page has its keys as panels of [depth, keys], then its values as panels of [PAGE, columns]."""

    def __init__(
        self, f: NodeFunction, node: Node, group: Expr, start: Expr, cache: Pointer, stride: Expr, pages: Pointer
    ) -> None:
        """`start` is the row of the inputs that its position 0 would have."""
        self.f, self.group, self._cache, self._stride, self._pages = f, group, cache, stride, pages
        self.grouped: Grouped = node.attributes["grouped"]
        self.depth, self.members = self.grouped.depth, self.grouped.heads // self.grouped.groups
        self._width = (self.grouped.heads + 2 * self.grouped.groups) * self.depth
        self._qkv = f.input(node.inputs[0]) + start * self._width
        self._turns = f.input(node.inputs[3]) + start * self.depth
        self._gains = list(map(f.input, node.inputs[6:]))
        self._keys = self._columns = VECTORS * f.lanes

    def _page(self, position: Expr) -> Pointer:
        return self._cache + self._pages[position // PAGE] * self._stride

    def _key_panel(self, position: Expr) -> Pointer:
        return self._page(position) + position % PAGE // self._keys * (self._keys * self.depth)

    def _value_panel(self, position: Expr, column: int) -> Pointer:
        return self._page(position) + (self.grouped.page_floats // 2 + column * PAGE)

    def _rotate(self, position: Expr, head: Expr, out: Pointer, gain: int) -> None:
        f, half, turns = self.f, self.depth // 2, self._turns + position * self.depth
        x = self._qkv + position * self._width + head * self.depth
        if self._gains:
            scale_row(f, x, out, self.depth, self._gains[gain], self.grouped.epsilon)
            x = out
        for i, mask in f.vectors(half):
            low, high = x.load(i, mask), x.load(half + i, mask)
            cosine, sine = turns.load(i, mask), turns.load(half + i, mask)
            out.store(i, low * cosine - high * sine, mask)
            out.store(half + i, high * cosine + low * sine, mask)

    def keep(self, position: Expr) -> None:
        f, key, head = self.f, self.f.stack(np.float32, self.depth), self.grouped.heads + self.group
        self._rotate(position, head, key, 1)
        panel = self._key_panel(position) + position % self._keys
        for d in f.range(0, self.depth):
            panel[d * self._keys] = key[d]
        value = self._qkv + position * self._width + (head + self.grouped.groups) * self.depth
        for column in range(0, self.depth, self._columns):
            row = self._value_panel(position, column) + position % PAGE * self._panel_width(column)
            for i, mask in f.vectors(min(self.depth - column, self._columns)):
                row.store(i, value.load(column + i, mask))

    def _panel_width(self, column: int) -> int:
        return round_up(min(self.depth - column, self._columns), self.f.lanes)

    def attend(self, queries: list[Expr], out: Pointer, *, fetches: bool) -> None:
        """A query's number is its position times the members of a group, plus its place among them."""
        f, height, positions = self.f, len(queries), [each // self.members for each in queries]
        heads = [self.group * self.members + each % self.members for each in queries]
        rotated, count = f.stack(np.float32, height * self.depth), positions[-1] + 1
        padded = (count + PAGE - 1) // PAGE * PAGE
        skipped = maximum(positions[0] + 1 - self.grouped.window, 0) // PAGE * PAGE
        rows = [rotated + row * self.depth for row in range(height)]
        scores = [f.workspace + row * (padded + PAGE) for row in range(height)]
        for position, head, row in zip(positions, heads, rows, strict=True):
            self._rotate(position, head, row, 0)

        for key in f.range(skipped, padded, self._keys):
            ahead = self._value_panel(key, 0) + key % PAGE * self.depth, self._key_panel(minimum(key + PAGE, count - 1))
            tile = Tile(f, height, VECTORS, self._fetcher(*ahead) if fetches else lambda _: None)
            tile.sweep(rows, self._key_panel(key), self.depth)
            for own, sums in zip(scores, tile.sums, strict=True):
                for j, total in enumerate(sums):
                    own.store(key + j * f.lanes, total.value * self.depth**-0.5)
        for own, position in zip(scores, positions, strict=True):
            for key in f.range(position + 1, padded, f.lanes):
                own.store(key, f.vector(-math.inf))
            for key in f.range(skipped, position + 1 - self.grouped.window) if self.grouped.window < 1 << 40 else ():
                own[key] = -math.inf
        shares = [self._exponentiate(own + skipped, padded - skipped) for own in scores]

        for column in range(0, self.depth, self._columns):
            tile = Tile(f, height, self._panel_width(column) // f.lanes, lambda _: None)
            for key in f.range(skipped, count, PAGE):
                tile.sweep([own + key for own in scores], self._value_panel(key, column), minimum(count - key, PAGE))
            for position, head, share, sums in zip(positions, heads, shares, tile.sums, strict=True):
                result = out + (position * self.grouped.heads + head) * self.depth
                for at, total in zip(range(column, self.depth, f.lanes), sums, strict=False):
                    result.store(at, total.value * share, f.first(self.depth - at))

    def _fetcher(self, *panels: Pointer) -> Callable[[int], None]:
        """In step with a sweep over a panel of keys."""
        done = self.f.variable(0)

        def fetch(_: int) -> None:
            for panel, line in product(panels, range(0, self._keys, 16)):
                panel.prefetch(done.value + line)
            done.set(done.value + self._keys)

        return fetch

    def _exponentiate(self, scores: Pointer, count: Index) -> Expr:
        """In place. Gives 1 over their sum."""
        largest = largest_of_row(self.f, lambda i, mask: scores.load(i, mask, -math.inf), count)
        return 1.0 / exponentiate_row(self.f, scores, largest, scores, count)
