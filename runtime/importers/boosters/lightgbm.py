"""LightGBM's models, read from its text format."""

import json
import re
from typing import Any

import numpy as np

from ...ir import Value
from ...operators.composite import Apply
from ...operators.tabular.ensemble import Ensemble, Tree
from .estimator import Estimator, Function, applying, bits, identity, in_columns, number, whole, with_first_class

NAME = "LightGBM"
ZERO = float(np.float32(1e-35))
"""Anything no larger is read as 0."""
IS_CATEGORICAL, DEFAULT_LEFT = 1, 2
NOTHING_MISSING, ZERO_MISSING = 0, 1
CLASSIFIERS = ("binary", "multiclass", "multiclassova")
AS_THEY_ARE = (
    "regression",
    "regression_l1",
    "huber",
    "fair",
    "quantile",
    "mape",
    "lambdarank",
    "rank_xendcg",
    "custom",
)


def _booster(model: Any) -> Any:
    return getattr(model, "booster_", model)


def predict(model: Any, frame: Any, threads: int) -> np.ndarray:
    return _booster(model).predict(frame, num_threads=threads)


def explain(model: Any, frame: Any, threads: int) -> np.ndarray:
    booster = _booster(model)
    is_mean = "\naverage_output\n" in booster.model_to_string(1)
    values = booster.predict(frame, pred_contrib=True, num_threads=threads)
    return values / booster.current_iteration() if is_mean else values


def read(model: Any) -> Estimator:
    """Up to its best iteration, if it has one."""
    text = _booster(model).model_to_string()
    head, *blocks = (
        dict(line.partition("=")[::2] for line in block.splitlines())
        for block in text.partition("\nend of trees")[0].split("\nTree=")
    )
    names, targets = head["feature_names"].split(" "), int(head["num_tree_per_iteration"])
    found = Estimator(len(names), None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names)
    objective, *words = head.get("objective", "custom").split()
    options = dict(word.partition(":")[::2] for word in words)
    is_wrapped = _booster(model) is not model
    if (hasattr(model, "classes_") and objective != "custom") if is_wrapped else objective in CLASSIFIERS:
        found.classes = np.asarray(getattr(model, "classes_", range(max(targets, 2)))).tolist()
    lists = json.loads(text.rpartition("\npandas_categorical:")[2] or "null") or []
    owners = _owners(head["feature_infos"].split(" "), lists)
    found.categories = dict(zip(owners or (), lists, strict=False))

    kinds: dict[int, set[str]] = {}
    trees = [_tree(block, at % targets, kinds) for at, block in enumerate(blocks)] or [Tree.constant(0, 0)]
    link = _link(objective, options)
    obstacles = {
        "linear trees": any(block.get("is_linear") == "1" for block in blocks),
        f"the objective {objective}": link is None,
        "lists of categories that may belong to other features": owners is None,
        "a feature that its trees read in different ways": any(len(each) > 1 for each in kinds.values()),
        "a classifier's own objective": hasattr(model, "classes_") and found.classes is None,
    }
    found.obstacle = next((reason for reason, holds in obstacles.items() if holds), "")
    found.untyped, found.has_shap = set(range(len(names)) if owners is None else ()), not obstacles["linear trees"]
    found.margin, found.link = Ensemble(trees, targets), link or identity
    if found.classes and targets == 1:
        found.link = with_first_class(found.link)
    if "average_output" in head:
        found.scale = lambda op, x: op("Div", x, number(x, max(len(blocks) // targets, 1)))

    def prepare(op: Apply, x: Value) -> Value:
        zeros, codes = ({feature for feature, own in kinds.items() if kind in own} for kind in ("zero", "code"))
        if zeros:
            x = in_columns(op, x, zeros, op("LessOrEqual", op("Abs", x), ZERO), np.nan)
        if codes:  # a fraction is cut off towards 0
            x = in_columns(op, x, codes, op("Less", op("Abs", x), 1.0), 0.0)
        return whole(op, x, codes)

    found.prepare = prepare
    return found


def _tree(block: dict[str, str], target: int, kinds: dict[int, set[str]]) -> Tree:
    def listed(key: str, dtype: Any = np.int64) -> np.ndarray:
        return np.array(block.get(key, "").split(), dtype)

    leaves = listed("leaf_value", np.float64)
    if len(leaves) == 1:
        return Tree.constant(leaves[0], target)
    features, thresholds, types = listed("split_feature"), listed("threshold", np.float64), listed("decision_type")
    is_set, missing = types & IS_CATEGORICAL > 0, types >> 2
    bounds, words = listed("cat_boundaries"), listed("cat_threshold")
    sets = {at: bits(words[slice(*bounds[int(thresholds[at]) :][:2])]) for at in np.flatnonzero(is_set).tolist()}
    readings = np.select([is_set, missing == ZERO_MISSING], ["code", "zero"], "")
    for feature, kind in zip(features.tolist(), readings.tolist(), strict=True):
        kinds.setdefault(feature, set()).add(kind)
    nan_left = np.where(missing == NOTHING_MISSING, thresholds >= 0, types & DEFAULT_LEFT > 0) & ~is_set
    thresholds = np.where(abs(thresholds) > ZERO, thresholds, np.where(thresholds < 0, np.nextafter(-ZERO, -1), ZERO))

    def padded(of_splits: np.ndarray, fill: Any = 0) -> np.ndarray:
        return np.pad(of_splits, (0, len(leaves)), constant_values=fill)

    left, right = (
        padded(np.where(each < 0, len(types) + ~each, each), -1) for each in map(listed, ("left_child", "right_child"))
    )
    values = np.pad(leaves, (len(types), 0))[:, None]
    covers = np.append(listed("internal_count", np.float64), listed("leaf_count"))
    return Tree(left, right, padded(features), padded(thresholds), padded(nan_left), values, covers, target, sets)


def _link(objective: str, options: dict[str, str]) -> Function | None:
    def sigmoid(op: Apply, x: Value) -> Value:
        return op("Sigmoid", op("Mul", x, float(options.get("sigmoid", 1))))

    if objective in AS_THEY_ARE:
        return (lambda op, x: op("Mul", x, op("Abs", x))) if "sqrt" in options else identity
    return {
        "binary": sigmoid,
        "multiclass": applying("Softmax"),
        "multiclassova": sigmoid,
        "cross_entropy": sigmoid,
        "cross_entropy_lambda": applying("Softplus"),
        **dict.fromkeys(("poisson", "gamma", "tweedie"), applying("Exp")),
    }.get(objective)


def _owners(ranges: list[str], lists: list[list[Any]]) -> list[int] | None:
    """The features that were pandas categories. The file has their lists in order, but not their names.

    An ordered category is split as a number, and a column of integers may have been declared categorical.
    """

    def fits(feature: int, values: list[Any]) -> bool:
        seen = np.array(re.findall(r"[^][:]+", ranges[feature].replace("none", "")), float)
        return bool(((seen == seen.round()) & (seen >= -1) & (seen < len(values))).all())

    categorical = [at for at, each in enumerate(ranges) if not each.startswith(("[", "none"))]
    if len(categorical) == len(lists) and all(map(fits, categorical, lists)):
        return categorical
    fitting = [[feature for feature in range(len(ranges)) if fits(feature, values)] for values in lists]
    # Each way to assign them in order is scored by its categorical features, then by ranges that end with their lists.
    best: dict[int, tuple[tuple[int, int], list[list[int]]]] = {-1: ((0, 0), [[]])}
    for values, features in zip(lists, fitting, strict=True):
        following = {}
        for feature in features:
            if score := max((score for last, (score, _) in best.items() if last < feature), default=None):
                ways = [
                    [*way, feature]
                    for last, (own, ways) in best.items()
                    if last < feature and own == score
                    for way in ways
                ]
                is_whole = ranges[feature] == f"[0:{len(values) - 1}]"
                following[feature] = (score[0] + (feature in categorical), score[1] + is_whole), ways[:2]
        best = following
    top = max((score for score, _ in best.values()), default=None)
    ways = [way for score, ways in best.values() if score == top for way in ways]
    return ways[0] if len(ways) == 1 else None
