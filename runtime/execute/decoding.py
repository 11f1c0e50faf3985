"""Generation for many rows at once, over a cache of keys and values in pages.

Each step takes the next token of every row that is writing, and fills up with the prompts of rows that wait.
Nothing is padded, what all the prompts start with is computed once, and no row's logits depend on the others.
"""

from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..operators.networks.decoder import PAGE
from ..operators.networks.fused import from_bfloat16
from .executor import Executor
from .inputs import State

STEP_TOKENS = 240
MOST_ROWS = 128
CACHE_BYTES = 768 << 20
"""Unless one row alone needs more."""

T = TypeVar("T")


class Ask(NamedTuple):
    """For the logits that follow each of the last so many of these tokens."""

    tokens: list[int]
    reads: int = 1


Row = Generator[Ask, np.ndarray, T]
"""Up to those that it reads, an Ask's tokens must agree with those of the row's last Ask, as far as both go."""


@dataclass(frozen=True)
class Decoder:
    """What lies outside the graph."""

    words: np.ndarray
    rates: np.ndarray
    page_shape: tuple[int, int, int]
    context: int
    positions: np.ndarray | None = None
    """Added to the words, in a model that rotates nothing."""


@dataclass(eq=False)
class _Place:
    row: Any
    ask: Ask
    number: int = 0
    done: int = 0
    """How many of its tokens are in the cache."""
    pages: list[int] = field(default_factory=list)
    borrowed: int = 0
    """How many of the first pages are those of the prefix."""
    result: Any = None

    def pages_lacking(self, tokens: int) -> int:
        return -(-tokens // PAGE) - len(self.pages)


class Batcher:
    def __init__(self, decoder: Decoder, engine: Executor, cache_bytes: int = CACHE_BYTES) -> None:
        self._decoder, self.engine = decoder, engine
        pages = max(cache_bytes // (4 * int(np.prod(decoder.page_shape))), 8)
        self._cache = np.empty((pages, *decoder.page_shape), np.float32)
        self._prefix = _Place(None, Ask([]))
        self._free: list[int] = []
        self._memory: np.ndarray | None = None

    def run(self, rows: Sequence[Row[T]], memory: np.ndarray | None = None) -> list[T]:
        """`memory` is what an encoder has made of each row, if the decoder attends to that."""
        places, self._memory = [_Place(row, next(row), number) for number, row in enumerate(rows)], memory
        self._share([each.ask.tokens[: -each.ask.reads] for each in places] if places and memory is None else [[]])
        waiting, running = deque(places), []
        while waiting or running:
            for place, logits in self._step(self._choose(running, waiting)):
                try:
                    place.ask = place.row.send(logits)
                    place.done = min(place.done, len(place.ask.tokens) - place.ask.reads)
                except StopIteration as end:
                    place.result = end.value
                    running.remove(self._release(place))
        return [place.result for place in places]

    def _share(self, prompts: list[list[int]]) -> None:
        """The prefix of the last call is kept for as far as it holds. Every other page is free."""
        prefix = self._prefix
        known = prefix.ask.tokens[: prefix.done]
        tokens = _common_start(*prompts) if prompts[1:] else _common_start(*prompts, known)
        prefix.ask, prefix.done = Ask(tokens), len(_common_start(tokens, known))
        prefix.pages = list(range(-(-len(tokens) // PAGE)))
        self._free = list(range(len(self._cache) - 1, len(prefix.pages) - 1, -1))
        while len(self._cache) < len(prefix.pages):
            self._enlarge()
        while prefix.done < len(tokens):
            self._step([(prefix, min(len(tokens) - prefix.done, STEP_TOKENS))])

    def _choose(self, running: list[_Place], waiting: deque[_Place]) -> list[tuple[_Place, int]]:
        """Rows with their numbers of new tokens, oldest first. Where pages run out, the youngest starts again later."""
        chosen, room = [], STEP_TOKENS
        while room > 0 and (len(chosen) < len(running) or self._admit(running, waiting)):
            place = running[len(chosen)]
            left = len(place.ask.tokens) - place.done
            count = left if left - place.ask.reads < room else room
            if (lacking := place.pages_lacking(place.done + count)) <= len(self._free):
                place.pages += [self._free.pop() for _ in range(lacking)]
                chosen.append((place, count))
                room -= count
            elif len(running) == 1:
                self._enlarge()
            else:
                waiting.appendleft(youngest := self._release(running.pop()))
                if youngest is place:
                    break
        return chosen

    def _admit(self, running: list[_Place], waiting: deque[_Place]) -> bool:
        """If its prompt fits, with a page to spare for each row."""
        prefix, shared = self._prefix, self._prefix.done // PAGE
        if not waiting or len(running) >= MOST_ROWS:
            return False
        if running and waiting[0].pages_lacking(len(waiting[0].ask.tokens)) - shared + len(running) > len(self._free):
            return False
        running.append(place := waiting.popleft())
        place.done, place.pages, place.borrowed = prefix.done, prefix.pages[:shared], shared
        if prefix.done % PAGE:
            if not self._free:
                self._enlarge()
            place.pages.append(self._free.pop())
            self._cache[place.pages[-1]] = self._cache[prefix.pages[-1]]
        return True

    def _release(self, place: _Place) -> _Place:
        self._free += place.pages[place.borrowed :]
        place.pages = []
        return place

    def _enlarge(self) -> None:
        old, taken = self._cache, len(self._prefix.pages)
        self._cache = np.empty((len(old) * 3 // 2, *old.shape[1:]), np.float32)
        self._cache[: len(old)] = old
        self._free[:0] = range(len(self._cache) - 1, max(len(old), taken) - 1, -1)

    def _step(self, chosen: list[tuple[_Place, int]]) -> list[tuple[_Place, np.ndarray]]:
        """Gives the logits of those that have come to the end of their tokens."""
        tokens, positions, reads, pages, spans = [], [], [], [], []
        for place, count in chosen:
            start, stop = place.done, place.done + count
            wanted = place.ask.reads if stop == len(place.ask.tokens) else 1
            spans.append((count, start, wanted, len(pages)))
            tokens += place.ask.tokens[start:stop]
            positions += range(start, stop)
            reads += range(len(tokens) - wanted, len(tokens))
            pages += place.pages
        angles, last_spans = np.outer(np.array(positions, np.float32), self._decoder.rates), np.array(spans)
        inputs = {
            "tokens": from_bfloat16(self._decoder.words[tokens]).astype(np.float32, copy=False),
            "turns": np.hstack([np.cos(angles), np.sin(angles)]),
            "spans": last_spans.take([0, 1, 0, 3], axis=1),
            "last_spans": last_spans,
            "reads": np.array(reads),
            "pages": np.array(pages + [0] * (-len(pages) % 256)),  # so that steps share a plan
            "cache": self._cache.view(State),
        }
        if self._decoder.positions is not None:
            inputs["tokens"] += self._decoder.positions[positions]
        if self._memory is not None:
            inputs |= {
                "memory": self._memory,
                "owners": np.repeat([each.number for each, _ in chosen], last_spans[:, 0]),
            }
        logits = np.split(self.engine.run(inputs)["logits"], last_spans[:-1, 2].cumsum())
        for place, count in chosen:
            place.done += count
        return [
            (place, own) for (place, _), own in zip(chosen, logits, strict=True) if place.done == len(place.ask.tokens)
        ]


def _common_start(*prompts: list[int]) -> list[int]:
    pairs = zip(min(prompts), max(prompts), strict=False)
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
