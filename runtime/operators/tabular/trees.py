"""Tree ensembles. Each of ONNX's three operators is a Forest, which combines its leaves, and then a few small steps."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ...ir import Value, show
from ..composite import Apply, Tensor, as_rows, cast, composite
from ..define import FLOATS, OURS, reference, shape_of
from .forest import AGGREGATES, Forest, keys_of
from .ml import LABELS, TRANSFORMS, best_label, class_labels, from_one_score, has_several_classes, transformed
from .tree_attributes import Attributes, listed, read_by_ids, read_by_positions

_ensemble = partial(composite, routes_nan=True)
_SPLITS = ["featureids", "modes", "hitrates", "truenodeids", "falsenodeids", "missing_value_tracks_true"]
_NODES = [*_SPLITS, "treeids", "nodeids", "values", "values_as_tensor", "hitrates_as_tensor"]
_WEIGHTS = ["treeids", "nodeids", "ids", "weights", "weights_as_tensor"]
_BY_IDS = [*(f"nodes_{name}" for name in _NODES), "base_values", "base_values_as_tensor"]
_REGRESSOR = [*_BY_IDS, *(f"target_{name}" for name in _WEIGHTS)]
_CLASSIFIER = [*_BY_IDS, *(f"class_{name}" for name in _WEIGHTS), *LABELS]
_BY_POSITIONS = [f"nodes_{name}" for name in (*_SPLITS, "splits", "trueleafs", "falseleafs")]
_LEAVES = ["leaf_targetids", "leaf_weights", "membership_values", "tree_roots"]


def _combined(x: Value, *, targets: int, **_: Any) -> Value:
    if x.rank != 2 or targets < 1:
        raise ValueError(f"rows of features cannot be {show(x.shape)}, for {targets} targets")
    return Value(x.dtype, (shape_of(x)[0], targets))


@reference("Forest", _combined, domain=OURS, types=FLOATS, glue=False, heavy=True)
def forest(x: np.ndarray, *, read: Callable[[], Forest], targets: int) -> np.ndarray:
    """Each row's leaves, combined in the trees' order. Reading is put off, since shapes are inferred several times."""
    trees = read()
    keys, (combine, nothing) = keys_of(x[:, trees.features], trees.nan_keys), AGGREGATES[trees.aggregate]
    totals = np.full((len(x), targets), nothing, x.dtype)
    nodes = np.tile(trees.roots, (len(x), 1))
    while (walking := nodes < trees.splits).any():
        at = nodes[walking]
        key, threshold = keys[np.nonzero(walking)[0], trees.columns[at]], trees.thresholds[at]
        nodes[walking] = trees.children[at, np.where(trees.is_equality[at], key == threshold, key > threshold) * 1]
    for leaves, first in zip(nodes.T - trees.splits, trees.first_targets, strict=True):
        served = totals[:, first : first + trees.span]
        combine(served, trees.leaves[leaves], out=served)
    return totals


def _features(op: Apply, x: Tensor, given: Attributes) -> Tensor:
    """Whatever is float64 stays so. Integers are compared as float32, the type of the thresholds."""
    is_wide = any(getattr(each, "dtype", None) == np.float64 for each in (x, *given.values()))
    return cast(op, as_rows(op, x), np.float64 if is_wide else np.float32)


def _totals(op: Apply, x: Tensor, read: Callable[..., Forest], targets: int, aggregate: str = "SUM") -> Tensor:
    return op("Forest", x, read=cache(partial(read, x.dtype, targets, aggregate)), targets=targets)


def _regressed(
    op: Apply, x: Tensor, read: Callable[..., Forest], targets: int, function: str, trees: int, base: np.ndarray
) -> Tensor:
    aggregate = "SUM" if function == "AVERAGE" else function
    totals = _totals(op, x, read, targets, aggregate)
    if aggregate != "SUM":  # of no weights at all, the least and the greatest are 0
        is_unscored = op("Equal", totals, np.array(AGGREGATES[aggregate][1], x.dtype))
        totals = op("Where", is_unscored, np.zeros((), x.dtype), totals)
    return _plus_base(op, op("Div", totals, np.array(trees, x.dtype)) if function == "AVERAGE" else totals, base)


def _plus_base(op: Apply, totals: Tensor, base: np.ndarray) -> Tensor:
    if len(base) not in (0, totals.shape[1]):
        raise ValueError(f"base_values has {len(base)} entries for {totals.shape[1]} targets")
    return op("Add", totals, base if len(base) else np.zeros((), totals.dtype))  # which also turns -0.0 into 0.0


@_ensemble("TreeEnsembleRegressor", attributes=_REGRESSOR)
def tree_ensemble_regressor(
    op: Apply, x: Tensor, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **given: Any
) -> Tensor:
    x, trees = _features(op, x, given), int(np.count_nonzero(np.diff(given["nodes_treeids"]))) + 1
    read, base = partial(read_by_ids, given, "target"), listed(given, "base_values", x.dtype)
    scores = _regressed(op, x, read, n_targets, aggregate_function, trees, base)
    return transformed(op, cast(op, scores, np.float32), post_transform)


@_ensemble("TreeEnsemble", since=5, types=FLOATS, attributes=_BY_POSITIONS + _LEAVES)
def tree_ensemble(
    op: Apply, x: Tensor, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **given: Any
) -> Tensor:
    function = dict(enumerate(["AVERAGE", "SUM", "MIN", "MAX"]))[aggregate_function]
    transform = dict(enumerate(TRANSFORMS))[post_transform]
    read, trees = partial(read_by_positions, given), len(given["tree_roots"])
    scores = _regressed(op, _features(op, x, given), read, n_targets, function, trees, np.empty(0))
    return cast(op, transformed(op, scores, transform), x.dtype)


@_ensemble("TreeEnsembleClassifier", attributes=_CLASSIFIER, outputs=2, when=has_several_classes)
def tree_ensemble_classifier(op: Apply, x: Tensor, *, post_transform: str = "NONE", **given: Any) -> list[Tensor]:
    """With two classes, exporters mostly give weights for one of them, and mean those as the score of the second."""
    x, labels = _features(op, x, given), class_labels(given)
    base, ids = listed(given, "base_values", x.dtype), listed(given, "class_ids", np.int64)
    if len(labels) == 2 and (ids == ids[:1]).all():
        column = int(ids[:1].sum())
        totals = _totals(op, x, partial(read_by_ids, given | {"class_ids": ids - min(column, 1)}, "class"), 1)
        is_probability = post_transform in ("NONE", "PROBIT") and (listed(given, "class_weights", x.dtype) >= 0).all()
        score = _plus_base(op, totals, base[column : column + 1] if len(base) == 2 else base)
        return from_one_score(op, labels, score, post_transform, is_probability=bool(is_probability))
    totals = _totals(op, x, partial(read_by_ids, given, "class"), len(labels))
    scores = _plus_base(op, totals, np.repeat(base, 2) if (len(base), len(labels)) == (1, 2) else base)
    return [best_label(op, labels, scores), transformed(op, cast(op, scores, np.float32), post_transform)]
