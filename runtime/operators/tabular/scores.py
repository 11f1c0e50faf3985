"""From a model's raw scores to its outputs."""

from statistics import NormalDist
from typing import Any

import numpy as np

from ..composite import Apply, Tensor, cast
from ..define import FLOATS, OURS, like_input, reference

TRANSFORMS = {
    "NONE": "Identity",
    "SOFTMAX": "Softmax",
    "LOGISTIC": "Sigmoid",
    "SOFTMAX_ZERO": "SoftmaxZero",
    "PROBIT": "Probit",
}
"""In the order in which TreeEnsemble numbers them."""


@reference("SoftmaxZero", like_input, domain=OURS, types=FLOATS)
def softmax_zero(x: np.ndarray) -> np.ndarray:
    """A softmax in which zeros stay zero."""
    largest = x.max(axis=-1, keepdims=True)
    weights = np.where(np.abs(x) > 1e-7, np.exp(x - largest), x * np.exp(-largest))
    return weights / weights.sum(axis=-1, keepdims=True)


@reference("Probit", like_input, domain=OURS, types=FLOATS, elementwise=True)
def probit(p: np.ndarray) -> np.ndarray:
    quantiles = np.select([p == 0, p == 1], [-np.inf, np.inf], np.nan)
    inside = (p > 0) & (p < 1)
    quantiles[inside] = list(map(NormalDist().inv_cdf, p[inside].tolist()))
    return quantiles.astype(p.dtype)


def transformed(op: Apply, scores: Tensor, post_transform: str) -> Tensor:
    if post_transform not in TRANSFORMS:
        raise ValueError(f"post_transform is {post_transform!r}, not one of {', '.join(TRANSFORMS)}")
    return op(TRANSFORMS[post_transform], scores)


def from_one_score(
    op: Apply, labels: np.ndarray, score: Tensor, post_transform: str, *, is_probability: bool
) -> list[Tensor]:
    """The label and the scores of two classes, from the second's score: its probability, or else its margin."""
    is_second = op("Greater", score, np.array(0.5 if is_probability else 0, score.dtype))
    label = op("Gather", labels, cast(op, op("Squeeze", is_second, [1]), np.int64))
    second = cast(op, score, np.float32)
    first = op("Sub", np.float32(1), second) if is_probability else op("Neg", second)
    return [label, transformed(op, op("Concat", first, second, axis=1), post_transform)]


def class_labels(integers: Any, strings: Any) -> np.ndarray:
    return np.array(strings, object) if len(strings) else np.array(integers, np.int64)


def best_label(op: Apply, labels: np.ndarray, scores: Tensor) -> Tensor:
    return op("Gather", labels, op("ArgMax", scores, axis=1, keepdims=0))
