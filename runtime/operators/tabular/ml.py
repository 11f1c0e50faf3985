"""The ai.onnx.ml operators on numeric features, its linear models, and the way from raw scores to outputs."""

from statistics import NormalDist
from typing import Any

import numpy as np

from ...ir import Dim, Node, Value, differ, show
from ..composite import Apply, Tensor, as_rows, cast, composite
from ..define import ANY, FLOATS, ML, OURS, like_input, reference, shape_of

TRANSFORMS = {
    "NONE": "Identity",
    "SOFTMAX": "Softmax",
    "LOGISTIC": "Sigmoid",
    "SOFTMAX_ZERO": "SoftmaxZero",
    "PROBIT": "Probit",
}
"""In the order in which TreeEnsemble numbers them."""
LABELS = ("classlabels_int64s", "classlabels_strings")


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


def class_labels(given: dict[str, Any]) -> np.ndarray:
    if len(strings := given.get("classlabels_strings", ())):
        return np.array(strings, object)
    return np.array(given.get("classlabels_int64s", given.get("classlabels_ints", ())), np.int64)


def best_label(op: Apply, labels: np.ndarray, scores: Tensor) -> Tensor:
    return op("Gather", labels, op("ArgMax", scores, axis=1, keepdims=0))


def _is_rows(node: Node) -> bool:
    return all(value.rank in (1, 2) for value in node.inputs)


def _per_feature(values: Any, x: Tensor) -> np.ndarray:
    if len(values) != 1 and differ(len(values), x.shape[-1]):
        raise ValueError(f"it has {len(values)} values for {x.shape[-1]} features")
    return np.asarray(values, x.dtype)


@composite("Scaler", when=_is_rows, passes_nan=True)
def scaler(op: Apply, x: Tensor, *, offset: Any = (0,), scale: Any = (1,)) -> Tensor:
    x = x if x.dtype == np.float64 else cast(op, x, np.float32)
    return cast(op, op("Mul", op("Sub", x, _per_feature(offset, x)), _per_feature(scale, x)), np.float32)


_IMPUTED = ("imputed_value_floats", "imputed_value_int64s", "replaced_value_float", "replaced_value_int64")


@composite("Imputer", when=_is_rows, attributes=_IMPUTED)
def imputer(op: Apply, x: Tensor, **given: Any) -> Tensor:
    kind = "float" if x.dtype.kind == "f" else "int64"
    marker = np.array(given.get(f"replaced_value_{kind}", 0)).astype(x.dtype)
    is_missing = op("IsNaN", x) if np.isnan(marker) else op("Equal", x, marker)
    return op("Where", is_missing, _per_feature(given.get(f"imputed_value_{kind}s", ()), x), x)


@reference("ImputeColumn", lambda column, x, *_: like_input(x), domain=OURS)
def impute_column(column: np.ndarray, x: np.ndarray, distances: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    """A step of KNNImputer, with skl2onnx's operands. A gap gets the mean of the nearest training rows, or of all."""
    has_value, _, rows_of_distances, is_gap, _, training, neighbours = operands
    gaps, donors = np.flatnonzero(is_gap[:, column]), np.flatnonzero(has_value[:, column])
    distances, values = distances[rows_of_distances[gaps]][:, donors], training[donors, column]
    count, filled = min(int(neighbours), len(donors)), x.copy()
    if count:
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        counts = ~np.isnan(np.take_along_axis(distances, nearest, axis=1))
        means = (values[nearest] * counts).sum(axis=1) / counts.sum(axis=1)
        filled[gaps, column] = np.where(counts.any(axis=1), means, values.mean())
    return filled


@reference("Binarizer", like_input, domain=ML, elementwise=True, discrete=True)
def binarizer(x: np.ndarray, *, threshold: float = 0) -> np.ndarray:
    if np.isnan(x).any():
        raise ValueError("NaN is neither above nor below the threshold")
    return x > np.float32(threshold)


@composite("Normalizer", when=_is_rows)
def normalizer(op: Apply, x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = cast(op, x, np.float32)
    counted = op("Where", op("IsNaN", x), np.float32(-np.inf), x) if norm == "MAX" else x
    size = op({"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[norm], counted, [-1])
    return op("Div", x, op("Where", op("Equal", size, np.float32(0)), np.float32(1), size))


@composite("ArrayFeatureExtractor", types=ANY)
def array_feature_extractor(op: Apply, x: Tensor, indices: Tensor) -> Tensor:
    picked = op("Gather", x, op("Reshape", indices, [-1]), axis=-1)
    return as_rows(op, picked) if len(x.shape) == 1 else picked


def _has_known_widths(node: Node) -> bool:
    return _is_rows(node) and not any(isinstance(shape_of(value)[-1], Dim) for value in node.inputs)


@composite("FeatureVectorizer", when=_has_known_widths)
def feature_vectorizer(op: Apply, *xs: Tensor, inputdimensions: Any) -> Tensor:
    """Each input is cut, or padded with zeros, to its stated width."""
    parts = [cast(op, as_rows(op, x), np.float32) for x in xs]
    margins = [int(width) - x.shape[1] for x, width in zip(parts, inputdimensions, strict=True)]
    fitted = (op("Pad", x, [0, 0, 0, margin]) if margin else x for x, margin in zip(parts, margins, strict=True))
    return op("Concat", *fitted, axis=1)


def _linear(op: Apply, x: Tensor, coefficients: Any, intercepts: Any, targets: int) -> Tensor:
    weight = np.asarray(coefficients, np.float32).reshape(targets, -1).T
    product = op("MatMul", cast(op, as_rows(op, x), np.float32), weight)
    return op("Add", product, _per_feature(intercepts, product)) if len(intercepts) else product


@composite("LinearRegressor")
def linear_regressor(
    op: Apply, x: Tensor, *, coefficients: Any, intercepts: Any = (), targets: int = 1, post_transform: str = "NONE"
) -> Tensor:
    return transformed(op, _linear(op, x, coefficients, intercepts, targets), post_transform)


def has_several_classes(node: Node) -> bool:
    return any(name.startswith("classlabels") and len(given) > 1 for name, given in node.attributes.items())


_OF_CLASSES = ("classlabels_ints", "classlabels_strings", "multi_class")  # the last concerns only how it was trained


@composite("LinearClassifier", outputs=2, when=has_several_classes, attributes=_OF_CLASSES)
def linear_classifier(
    op: Apply, x: Tensor, *, coefficients: Any, intercepts: Any = (), post_transform: str = "NONE", **given: Any
) -> list[Tensor]:
    labels = class_labels(given)
    if (len(intercepts), len(labels)) == (1, 2):
        score = _linear(op, x, coefficients, intercepts, 1)
        return from_one_score(op, labels, score, post_transform, is_probability=post_transform == "PROBIT")
    scores = _linear(op, x, coefficients, intercepts, len(labels))
    return [best_label(op, labels, scores), transformed(op, scores, post_transform)]


def _zipped(x: Value, **given: Any) -> Value:
    classes = len(class_labels(given))
    if x.rank not in (1, 2) or differ(shape_of(x)[-1], classes):
        raise ValueError(f"{show(x.shape)} is not rows of scores for {classes} classes")
    return Value()  # a sequence is no tensor


@reference("ZipMap", _zipped, domain=ML, attributes=LABELS)
def zip_map(x: np.ndarray, **given: Any) -> np.ndarray:
    labels = class_labels(given).tolist()
    return np.array([dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()], object)


@reference("WithoutNaN", like_input, domain=OURS, types=FLOATS)
def without_nan(x: np.ndarray) -> np.ndarray:
    if np.isnan(x).any():
        raise ValueError("a feature is NaN, and the model has no way to take a missing value there")
    return x
