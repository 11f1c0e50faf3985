"""Operators on texts. They use Python's Unicode tables, and so no locale of the machine."""

import re
from dataclasses import dataclass
from itertools import chain, filterfalse, repeat
from typing import Any

import numpy as np

from ...ir import Dim, Value
from ..define import FLOAT32, OURS, reference, shape_of

STRINGS = frozenset({np.dtype(object)})
CASES = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _normalized(x: Value, *, stopwords: Any = (), **_: Any) -> Value:
    return Value(x.dtype, (*shape_of(x)[:-1], Dim.unknown()) if len(stopwords) else x.shape)


@reference("StringNormalizer", _normalized, since=10, types=STRINGS)
def string_normalizer(
    x: np.ndarray,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",  # only the Turkic languages and Lithuanian have cases of their own
    stopwords: Any = (),
) -> np.ndarray:
    if locale.startswith(("tr", "az", "lt")):
        raise ValueError(f"the cases of the locale {locale!r} are not supported")
    form = str if is_case_sensitive else str.lower
    dropped = set(map(form, stopwords))
    kept = [CASES[case_change_action](text) for text in x.flat if form(text) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """What scikit-learn's CountVectorizer knows."""

    columns: dict[str, int]
    """Of each term."""
    width: int
    lengths: range
    """Of a term, in tokens."""
    token: re.Pattern[str] | None
    """Without one, each character is a token."""
    lowercase: bool
    stop_words: frozenset[str]

    def columns_in(self, text: str) -> np.ndarray:
        """The column of each term of the text, or `width` if it is unknown."""
        text = text.lower() if self.lowercase else text
        if self.token:
            tokens, join = list(filterfalse(self.stop_words.__contains__, self.token.findall(text))), " ".join
        else:
            tokens, join = re.sub(r"\s\s+", " ", text), "".join
        terms = (
            tokens if length == 1 else map(join, zip(*(tokens[at:] for at in range(length)), strict=False))
            for length in self.lengths
        )
        return np.fromiter(map(self.columns.get, chain.from_iterable(terms), repeat(self.width)), np.int64)


def _counted(x: Value, *, vocabulary: Vocabulary) -> Value:
    return Value(FLOAT32, (shape_of(x)[0], vocabulary.width))


@reference("CountTerms", _counted, domain=OURS, types=STRINGS)
def count_terms(x: np.ndarray, *, vocabulary: Vocabulary, out: np.ndarray | None = None) -> np.ndarray:
    """How often each term is in each row's text."""
    counts = np.empty((len(x), vocabulary.width), np.float32) if out is None else out
    counts.fill(0)
    columns = [vocabulary.columns_in(text) for text in x.flat]
    rows, columns = np.repeat(np.arange(len(x)), list(map(len, columns))), np.concatenate([np.empty(0, int), *columns])
    known = columns < vocabulary.width
    np.add.at(counts.reshape(-1), rows[known] * vocabulary.width + columns[known], np.float32(1))
    return counts
