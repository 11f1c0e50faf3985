"""Attention as one operator, and the operators that spare it and its neighbours the padding.

A padded tensor is [rows, tokens, ...], and its mask is [rows, tokens], 0 on padding. A packed tensor is [tokens,
width]: the rows of a batch end to end, without their trailing padding. Row i is `starts[i]:starts[i + 1]`.

Biases apply to the scores in turn, and broadcast to [rows, heads, queries, keys]. Each is added, or else it has a fill,
and marks the scores that the fill replaces.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ...ir import Dim, Shape, Size, Value, broadcast, differ, show
from ..define import BOOL, FLOATS, INT64, OURS, like_input, reference, shape_of
from ..traits import along_axis
from .normalization import softmax

HIDDEN_BY = 104
"""In float32, a key whose score is this far below another's gets a weight of exactly 0."""
LARGEST_SCORE = 1e30
"""Assumed where the graph proves no less. Then only a mask near the lowest float hides a key."""


@reference("SoftmaxOrZero", like_input, domain=OURS, types=FLOATS, axes=along_axis(-1), mixes=True)
def softmax_or_zero(x: np.ndarray) -> np.ndarray:
    return np.where(np.isneginf(x).all(axis=-1, keepdims=True), 0, softmax(x))


@dataclass(frozen=True)
class Heads:
    count: int
    depth: int
    value_depth: int
    scale: float
    offsets: tuple[int, int, int] = (0, 0, 0)
    """The column at which the queries, keys and values start, since they may share a tensor."""
    zeroes: Literal["nothing", "masked rows", "NaN rows"] = "nothing"
    fills: dict[int, float] = field(default_factory=dict)
    """By the position of each bias that has one."""

    @property
    def depths(self) -> tuple[int, int, int]:
        """Of the queries, keys and values."""
        return self.depth, self.depth, self.value_depth


def _attended(q: Value, k: Value, v: Value, q_starts: Any, k_starts: Any, *biases: Value, heads: Heads) -> Value:
    operands = (q, q_starts), (k, k_starts), (v, k_starts)
    for (x, starts), offset, depth in zip(operands, heads.offsets, heads.depths, strict=True):
        if x.rank != (2 if starts else 3) or offset + heads.count * depth > shape_of(x)[-1]:
            raise ValueError(f"{show(x.shape)} does not hold {heads.count} heads of {depth}")
    rows = [starts.shape[0] - 1 if starts else shape_of(x)[0] for x, starts in ((q, q_starts), (k, k_starts))]
    if differ(*rows) or any(map(differ, shape_of(k)[:-1], shape_of(v)[:-1])):
        raise ValueError("its queries, keys and values differ in size")
    return Value(q.dtype, (*shape_of(q)[:-1], heads.count * heads.value_depth))


def _operations(
    y: Value, q: Value, k: Value, v: Value, q_starts: Value, k_starts: Value, *_: Value, heads: Heads
) -> Size:
    def lengths(x: Value, starts: Value) -> Any:
        return shape_of(x)[1] if starts.constant is None else np.diff(starts.constant)

    pairs = lengths(q, q_starts) * lengths(k, k_starts)
    total = int(pairs.sum()) if isinstance(pairs, np.ndarray) else shape_of(q)[0] * pairs
    return 2 * heads.count * (heads.depth + heads.value_depth) * total


@reference("FusedAttention", _attended, domain=OURS, glue=False, heavy=True, operations=_operations)
def fused_attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, q_starts: Any, k_starts: Any, *biases: np.ndarray, heads: Heads
) -> np.ndarray:
    """Queries, and keys with values, are [rows, length, width], or packed if their starts are given."""

    def split(x: np.ndarray, starts: Any, offset: int, depth: int) -> list[np.ndarray]:
        rows = x if starts is None else [x[start:stop] for start, stop in itertools.pairwise(starts)]
        columns = slice(offset, offset + heads.count * depth)
        return [row[:, columns].reshape(-1, heads.count, depth).swapaxes(0, 1) for row in rows]

    operands = map(split, (q, k, v), (q_starts, k_starts, k_starts), heads.offsets, heads.depths)
    results = []
    for row, (queries, keys, values) in enumerate(zip(*operands, strict=True)):
        scores = queries @ keys.swapaxes(1, 2) * heads.scale
        for at, bias in enumerate(np.array(bias, ndmin=4, copy=None) for bias in biases):
            own, fill = bias[min(row, len(bias) - 1), :, : queries.shape[1], : keys.shape[1]], heads.fills.get(at)
            scores = scores + own if fill is None else np.where(own, fill, scores)
        weights = softmax_or_zero(scores) if heads.zeroes == "masked rows" else softmax(scores)
        weights = np.nan_to_num(weights) if heads.zeroes == "NaN rows" else weights
        results.append((weights @ values).swapaxes(0, 1).reshape(-1, heads.count * heads.value_depth))
    return np.concatenate(results).reshape(*q.shape[:-1], -1)


def _visible(*biases: Value, **_: Any) -> Value:
    rows, _, _, keys = broadcast((1, 1, 1, 1), *map(shape_of, biases))
    return Value(BOOL, (rows, keys))


@reference("VisibleKeys", _visible, domain=OURS)
def visible_keys(*biases: np.ndarray, fills: dict[int, float], largest_score: float) -> np.ndarray:
    """[rows, keys]: false where another key outweighs this one entirely, for every head and query.

    The bounds round in float32, as the scores do, so they hold even where a huge bias swallows a score.
    """
    highest: Any = np.full((1, 1), largest_score, np.float32)
    lowest = -highest
    for at, bias in enumerate(np.array(bias, ndmin=4, copy=None) for bias in biases):
        if at in fills:
            some, every, fill = bias.any(axis=(1, 2)), bias.all(axis=(1, 2)), np.float32(fills[at])
            highest = np.maximum(np.where(every, -np.inf, highest), np.where(some, fill, -np.inf))
            lowest = np.minimum(np.where(every, np.inf, lowest), np.where(some, fill, np.inf))
        else:
            highest = highest + bias.max(axis=(1, 2), initial=-np.inf)
            lowest = lowest + bias.min(axis=(1, 2), initial=np.inf)
    return ~(highest < lowest.max(axis=1, keepdims=True, initial=-np.inf) - HIDDEN_BY)


@reference("RowStarts", lambda x, *_: Value(INT64, (x.shape[0] + 1,)), domain=OURS)
def row_starts(x: np.ndarray, *masks: np.ndarray) -> np.ndarray:
    """Each row of `x` keeps its first token, and all up to the last that any of the masks marks."""
    rows, length = x.shape[:2]
    marked = np.zeros((rows, length), bool)
    marked[:, :1] = True
    for mask in masks:
        marked |= mask != 0
    return np.cumulative_sum((marked * np.arange(1, length + 1)).max(axis=1, initial=0), include_initial=True)


def _packed(x: Value, starts: Value, *, tokens: Dim) -> Value:
    return Value(x.dtype, (tokens, *shape_of(x)[2:]))


@reference("Pack", _packed, domain=OURS, picks=True, axes=lambda _: (0, 1))
def pack(x: np.ndarray, starts: np.ndarray, *, tokens: Dim) -> np.ndarray:
    return x[np.arange(x.shape[1]) < np.diff(starts)[:, None]]


@reference("Unpack", lambda x, starts, like: Value(x.dtype, (*like.shape[:2], *x.shape[1:])), domain=OURS)
def unpack(x: np.ndarray, starts: np.ndarray, like: np.ndarray, *, out: Any = None) -> np.ndarray:
    """Each row's last token stands in for its padding. Zeros could become NaN, which a mask does not remove."""
    return np.take(x, np.minimum(starts[:-1, None] + np.arange(like.shape[1]), starts[1:, None] - 1), 0, out, "clip")


def _features(x: Value, mask: Value) -> Shape:
    if mask.rank != 2 or len(shape_of(x)) < 2 or any(map(differ, shape_of(x), shape_of(mask))):
        raise ValueError(f"a mask of {show(mask.shape)} does not fit {show(x.shape)}")
    return shape_of(x)[2:]


@reference("MeanPool", lambda x, mask: Value(x.dtype, (x.shape[0], *_features(x, mask))), domain=OURS)
def mean_pool(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The mean of each row's real tokens, or zeros where there are none."""
    real = (mask != 0).reshape(mask.shape + (1,) * (x.ndim - 2))
    return x.sum(axis=1, where=real) / np.maximum(real.sum(axis=1), 1).astype(x.dtype)


@reference("Unpad", lambda x, mask: Value(x.dtype, (Dim.unknown(), *_features(x, mask))), domain=OURS, moves=True)
def unpad(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The real tokens of all rows, end to end."""
    return x[mask != 0]
