"""Named spans of a text, as the `first` strategy of transformers' pipeline groups its tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from ....rows.arrays import from_numpy, offsets_of, strings
from ...feeds import Call
from ...feeds.text.words import Words
from .structure import Structure

OUTSIDE = "O"


@dataclass
class Entities(Structure):
    """Its tensor has the probabilities of every token of the call, end to end. A word has those of its first token."""

    record = pa.struct(
        {"label": pa.string(), "text": pa.string(), "start": pa.int64(), "end": pa.int64(), "score": pa.float32()}
    )

    def __call__(self, tensors: list[np.ndarray], call: Call) -> pa.Array:
        texts: list[Words] = call.contexts
        best, scores = tensors[0].argmax(axis=1), tensors[0].max(axis=1)
        starts = offsets_of(np.array([each.tokens for each in texts]))
        rows = [
            list(self._found(words, best[start:], scores[start:])) for words, start in zip(texts, starts, strict=False)
        ]
        columns: list[Any] = [[record[at] for row in rows for record in row] for at in range(5)]
        numbers = map(np.array, columns[2:], (np.int64, np.int64, np.float32))
        return self.lists([*map(strings, columns[:2]), *map(from_numpy, numbers)], np.array(list(map(len, rows))))

    @cached_property
    def _tags(self) -> list[tuple[bool, str]]:
        """Whether each label begins an entity, and its kind."""
        return [
            (label.startswith("B-"), label[2:] if label.startswith(("B-", "I-")) else label) for label in self.labels
        ]

    def _found(self, words: Words, best: np.ndarray, scores: np.ndarray) -> Iterator[tuple[str, str, int, int, float]]:
        classes, own = best[words.firsts].tolist(), scores[words.firsts].tolist()
        tags = [self._tags[each] for each in classes]
        firsts = [at for at, (begins, kind) in enumerate(tags) if begins or not at or kind != tags[at - 1][1]]
        for first, stop in zip(firsts, [*firsts[1:], len(tags)], strict=False):
            if (label := self.labels[classes[first]].split("-", 1)[-1]) != OUTSIDE:
                start, end = words.starts[first], words.ends[stop - 1]
                yield label, words.text[start:end], start, end, fmean(own[first:stop])
