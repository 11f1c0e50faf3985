"""From a model's raw scores to its outputs. Where ONNX is vague, as it is for two classes, ONNX Runtime decides."""

from typing import Any

import numpy as np

from .composite import Apply, Tensor, cast
from .define import FLOATS, OURS, like_input, reference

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


@reference("Probit", like_input, domain=OURS, types=FLOATS)
def probit(p: np.ndarray) -> np.ndarray:
    """By Winitzki's approximation of the inverse error function, as in ONNX Runtime."""
    x, a = 2 * p - 1, 0.147
    log = np.log((1 - x) * (1 + x))
    half = 2 / (np.pi * a) + log / 2
    return np.copysign(np.sqrt(2 * (np.sqrt(half * half - log / a) - half)), x)


def transformed(op: Apply, scores: Tensor, post_transform: str) -> Tensor:
    """A lone score is changed by PROBIT only."""
    if post_transform not in TRANSFORMS:
        raise ValueError(f"post_transform is {post_transform!r}, not one of {', '.join(TRANSFORMS)}")
    return scores if scores.shape[1] == 1 and post_transform != "PROBIT" else op(TRANSFORMS[post_transform], scores)


def paired(op: Apply, score: Tensor, post_transform: str, *, is_probability: bool) -> Tensor:
    """The scores of two classes, from that of the second. No softmax is applied to them."""
    complement = is_probability and post_transform != "LOGISTIC"
    pair = op("Concat", op("Sub", np.float32(1), score) if complement else op("Neg", score), score, axis=1)
    return transformed(op, pair, "NONE" if post_transform.startswith("SOFTMAX") else post_transform)


def class_labels(integers: Any, strings: Any) -> np.ndarray:
    return np.array(strings, object) if len(strings) else np.array(integers, np.int64)


def best_label(op: Apply, labels: np.ndarray, scores: Tensor) -> Tensor:
    return op("Gather", labels, op("ArgMax", scores, axis=1, keepdims=0))


def binary_label(op: Apply, labels: np.ndarray, score: Tensor, threshold: float = 0) -> Tensor:
    is_second = op("Greater", score, np.array(threshold, score.dtype))
    return op("Gather", labels, cast(op, op("Squeeze", is_second, [1]), np.int64))
