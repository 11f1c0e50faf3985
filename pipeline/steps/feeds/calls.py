"""All that feeds one model, and which rows share a call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ....runtime import Graph
from ...rows import Rows
from ...rows.arrays import take
from ..step import Types
from .feed import Feed, FeedSetup, Loaded, Notes, Selection, Tensors


@dataclass
class Call:
    """Some rows of a batch, which the model takes at once."""

    loaded: Sequence[Loaded]
    rows: Selection
    fixed: int | None = None
    """A fixed batch size is filled up with copies of the last row."""

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start if isinstance(self.rows, slice) else len(self.rows)

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, slice) else self.rows

    @cached_property
    def tensors(self) -> Tensors:
        spare = (self.fixed or 0) - len(self)
        taken = np.pad(self.positions, (0, spare), mode="edge") if spare > 0 else self.rows
        return {name: tensor for each in self.loaded for name, tensor in each.take(taken).items()}

    @property
    def contexts(self) -> list[Any]:
        return list(map(next(each.context for each in self.loaded if each.context), self.positions.tolist()))

    def only(self, few: Sequence[int] | np.ndarray) -> "Call":
        return Call(self.loaded, self.positions[few], self.fixed)


@dataclass
class Feeds:
    feeds: list[Feed]
    unread: frozenset[str] = frozenset()
    """Inputs that no output depends on. Their columns must be there, but are not looked at."""
    is_bound: bool = False

    @classmethod
    def claimed(cls, setups: Sequence[FeedSetup], graph: Graph, batch_size: int | None) -> "Feeds":
        left, feeds = list(graph.inputs), []
        for setup in reversed(setups):
            others = {name for other in setups if other is not setup for name in other.named()}
            feeds = setup.claim([value for value in left if value.name not in others], batch_size) + feeds
            taken = {name for feed in feeds for name in feed.inputs}
            left = [value for value in left if value in graph.inputs and value.name not in taken]
        return cls(feeds)

    def pruned(self, graph: Graph) -> "Feeds":
        """Takes out of the finished graph the inputs of each feed that it never reads."""
        read = {value.name for node in graph.nodes for value in node.inputs}
        idle = [feed for feed in self.feeds if read.isdisjoint(feed.inputs)]
        if len(idle) == len(self.feeds):  # the rows must still be counted
            return self
        unread = frozenset(name for feed in idle for name in feed.inputs)
        graph.inputs = [value for value in graph.inputs if value.name not in unread]
        return replace(self, unread=unread)

    def bind(self, schema: pa.Schema) -> "Feeds":
        return replace(self, feeds=[feed.bind(schema) for feed in self.feeds], is_bound=True)

    def copied(self) -> "Feeds":
        """Without what they have made for their own use, such as a tokenizer, which two threads cannot share."""
        return replace(self, feeds=list(map(replace, self.feeds)))

    @cached_property
    def _loaded(self) -> list[Feed]:
        return [feed for feed in self.feeds if self.unread.isdisjoint(feed.inputs)]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for feed in self._loaded for name in feed.columns))

    @cached_property
    def at_once(self) -> int | None:
        return min((feed.at_once for feed in self._loaded if feed.at_once), default=None)

    def reads(self, schema: pa.Schema) -> Types:
        """Text is parsed only if all that load it agree on the type."""
        read = {}
        for feed in self._loaded:
            read |= {name: to if read.get(name, to) == to else None for name, to in feed.reads(schema).items()}
        idle = {name for feed in self.feeds if not self.unread.isdisjoint(feed.inputs) for name in feed.reads(schema)}
        return {name: read.get(name) for name in schema.names if name in read or name in idle}

    def cut(self, rows: Rows) -> tuple[Rows | None, Rows]:
        """The pieces of the rows, if a feed cuts them; and what is to be scored."""
        if not (feed := next((feed for feed in self.feeds if feed.writes), None)):
            return None, rows
        pieces, (name,) = feed.cut(rows.columns), feed.columns
        others = take(rows.columns.select([each for each in self.columns if each != name]), pieces.origin)
        columns = [*others.columns, pieces.columns.columns[-1]]
        return pieces, Rows.numbered(pa.record_batch(columns, [*others.schema.names, name]), decimal=rows.decimal)

    def calls(self, batch: pa.RecordBatch, notes: Notes, *, most: int, fixed: int | None, pads: bool) -> list[Call]:
        loaded = [feed.load(batch, notes) for feed in self._loaded]
        if fixed:
            loaded = [replace(each, capacity=fixed) for each in loaded]
        return [Call(loaded, rows, fixed) for rows in _plan(len(batch), notes, loaded, most, pads)]

    def trial(self) -> list[Call]:
        """Of no use unless every feed can make up a row."""
        pairs = zip(*(feed.trial() for feed in self._loaded), strict=False)
        return [Call([Loaded(lambda rows, each=each: each) for each in tensors], slice(0, 1)) for tensors in pairs]


def _plan(count: int, notes: Notes, loaded: Sequence[Loaded], most: int, pads: bool) -> Iterator[Selection]:
    """Rows of like size go together, largest first. Where nothing sets rows apart, calls are slices."""
    capacity = np.asarray(most)
    for each in loaded:
        capacity = np.minimum(capacity, each.capacity)
    shapes = [each.shapes for each in loaded if each.shapes is not None]
    shapes += [each.lengths for each in loaded if each.lengths is not None and not pads]
    if not (notes.errors or shapes or capacity.ndim):
        step = max(1, int(capacity))
        yield from (slice(start, min(start + step, count)) for start in range(0, count, step))
        return
    rows = notes.good_rows(count) if notes.errors else np.arange(count)
    capacity = np.broadcast_to(capacity, count)
    keys = np.hstack([np.empty((count, 0), np.int64), *shapes])
    rows = rows[np.lexsort([capacity[rows], *keys[rows].T])]
    for group in np.split(rows, np.flatnonzero(np.diff(keys[rows], axis=0).any(axis=1)) + 1):
        while len(group):
            step = max(1, int(capacity[group[0]]))
            yield group[:step]
            group = group[step:]
