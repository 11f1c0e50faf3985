"""The parts of a decoder that writes token by token, for many sequences at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Value
from ..define import ANY, OURS, reference, shape_of
from .normalization import softmax

PAGE = 32
"""Tokens, in a page of the cache."""


@dataclass(frozen=True)
class Grouped:
    """Each head of keys and values serves a group of heads of queries."""

    heads: int
    groups: int
    depth: int
    window: int = 1 << 40
    """How many tokens a query sees, its own included."""
    epsilon: float = 0.0

    @property
    def page_floats(self) -> int:
        """For one group. How they are laid out is up to the kernel."""
        return 2 * PAGE * -(-self.depth // 64) * 64


@reference("RootMeanSquare", lambda x, gain, **_: Value(x.dtype, x.shape), domain=OURS, row_wise=True)
def root_mean_square(x: np.ndarray, gain: np.ndarray, *, epsilon: float) -> np.ndarray:
    return x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + np.float32(epsilon)) * gain


def _attended(qkv: Value, like: Value, *_: Value, grouped: Grouped, **__: Any) -> Value:
    return Value(qkv.dtype, (shape_of(like)[0], grouped.heads * grouped.depth))


@reference("CachedAttention", _attended, domain=OURS, types=ANY, glue=False, heavy=True, folds=False)
def cached_attention(
    qkv: np.ndarray,
    like: np.ndarray,
    cache: np.ndarray,
    turns: np.ndarray,
    spans: np.ndarray,
    pages: np.ndarray,
    *gains: np.ndarray,
    grouped: Grouped,
    layer: int,
) -> np.ndarray:
    """Adds the new tokens' keys and values to `cache`, in place, and gives as many rows as `like` has.

    qkv: [tokens, the heads of queries, of keys and of values], a sequence after another.
    cache: [pages, layers, groups, page_floats].
    turns: [tokens, depth], the cosines and then the sines by which each token's halves are rotated.
    spans: for each sequence, its new tokens, its earlier ones, how many get a result, and its start in `pages`.
    gains: if given, queries and keys are normalized with them first.
    """
    heads, groups, depth = grouped.heads, grouped.groups, grouped.depth
    q, k, v = np.split(qkv.reshape(len(qkv), -1, depth), [heads, heads + groups], axis=1)
    if gains:
        q, k = (root_mean_square(x, gain, epsilon=grouped.epsilon) for x, gain in zip((q, k), gains, strict=True))
    q, k = _rotated(q, turns), _rotated(k, turns)
    kept, results, stop = cache[:, layer].reshape(len(cache), groups, 2, PAGE, -1)[..., :depth], [], 0
    for new, past, wanted, first in spans.tolist():
        stop, places = stop + new, np.arange(past + new)
        page, slot = pages[first + places // PAGE], places % PAGE
        kept[page[past:], :, 0, slot[past:]] = k[stop - new : stop]
        kept[page[past:], :, 1, slot[past:]] = v[stop - new : stop]
        keys, values = (kept[page, :, part, slot].repeat(heads // groups, axis=1) for part in range(2))
        scores = np.einsum("qhd,khd->hqk", q[stop - wanted : stop], keys) * np.float32(depth**-0.5)
        back = places[len(places) - wanted :, None] - places
        weights = softmax(np.where((back >= 0) & (back < grouped.window), scores, -np.inf))
        results.append(np.einsum("hqk,khd->qhd", weights, values).reshape(wanted, heads * depth))
    return np.concatenate(results)


def _rotated(x: np.ndarray, turns: np.ndarray) -> np.ndarray:
    (low, high), (cosines, sines) = np.split(x, 2, axis=-1), np.split(turns[:, None], 2, axis=-1)
    return np.concatenate([low * cosines - high * sines, high * cosines + low * sines], axis=-1)


@reference("MemoryAttention", lambda q, *_: Value(q.dtype, q.shape), domain=OURS, types=ANY, glue=False, heavy=True)
def memory_attention(q: np.ndarray, memory: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For queries of [heads, tokens, width]. A token's keys and values are both its owner's [length, width]."""
    own = memory[owners]
    return np.einsum("htk,tkd->htd", softmax(np.einsum("htd,tkd->htk", q, own)), own)
