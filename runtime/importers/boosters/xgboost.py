"""XGBoost's models, read from its JSON format. It computes in float32, and so do we, in the same order."""

import itertools
import json
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from ...errors import ModelError
from ...ir import Value
from ...operators.composite import Apply
from ...operators.tabular.ensemble import Ensemble, Tree
from .estimator import Estimator, applying, identity, number, whole, with_first_class

NAME = "XGBoost"


def _logit(base: np.ndarray) -> np.ndarray:
    return -np.log(1 / base - 1)


OBJECTIVES = {
    **dict.fromkeys(("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror"), (np.array, identity)),
    **dict.fromkeys(("reg:absoluteerror", "reg:quantileerror", "binary:logitraw"), (np.array, identity)),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map"), (np.array, identity)),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), (np.log, applying("Exp"))),
    **dict.fromkeys(("survival:cox", "survival:aft"), (np.log, applying("Exp"))),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), (np.array, applying("Softmax"))),
    **dict.fromkeys(("reg:logistic", "binary:logistic"), (_logit, applying("Sigmoid"))),
}
"""How each makes a margin of the base score, and a result of a margin."""


def _booster(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else model


def _predict(model: Any, frame: Any, threads: int, **options: Any) -> np.ndarray:
    booster, missing = _booster(model), getattr(model, "missing", np.nan)
    booster.set_param("nthread", threads)
    rows = import_module("xgboost").DMatrix(frame, missing=missing, enable_categorical=True, nthread=threads)
    is_linear = json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear"
    rounds = 0 if is_linear else int(booster.attr("best_iteration") or -1) + 1
    return booster.predict(rows, iteration_range=(0, rounds), validate_features=False, **options)


def predict(model: Any, frame: Any, threads: int) -> np.ndarray:
    if json.loads(_booster(model).save_config())["learner"]["objective"]["name"] != "multi:softmax":
        return _predict(model, frame, threads)
    return import_module("scipy.special").softmax(_predict(model, frame, threads, output_margin=True), axis=1)


def explain(model: Any, frame: Any, threads: int) -> np.ndarray:
    return _predict(model, frame, threads, pred_contribs=True)


def read(model: Any) -> Estimator:
    """Up to its best iteration, if it has one."""
    learner = json.loads(_booster(model).save_raw("json"))["learner"]
    sizes, booster = learner["learner_model_param"], learner["gradient_booster"]
    objective = learner["objective"]["name"]
    targets = max(int(sizes["num_class"]), int(sizes["num_target"]))
    found = Estimator(int(sizes["num_feature"]), learner["feature_names"] or None, strict=True, dtype=np.float32)
    to_margin, found.link = OBJECTIVES.get(objective, (np.array, identity))
    if objective.startswith("multi:") or (targets == 1 and _is_classifier(model, learner)):
        found.classes = list(range(max(targets, 2)))
        found.link = with_first_class(found.link) if targets == 1 else found.link
    trained = booster.get("gbtree", booster)["model"]
    for feature, saved in enumerate(trained.get("cats", {}).get("enc", ())):
        if saved.get("offsets") and not _bytes(saved).isascii():
            found.coders[feature] = CutNames(found.names[feature] if found.names else str(feature), saved)
        elif saved.get("values"):
            found.categories[feature] = _categories(saved)
    codes = {feature for feature, kind in enumerate(learner["feature_types"]) if kind == "c"}
    if uncoded := sorted(codes - found.categories.keys() - found.coders.keys()):
        names = ", ".join(found.names[at] if found.names else f"feature {at}" for at in uncoded)
        found.notes.append(f"the file lists no categories for {names}, so the data must hold the codes of training")
    obstacles = {
        "a linear booster": "trees" not in trained,
        "names of categories outside ASCII, which XGBoost saves cut short": found.coders,
        f"the objective {objective}": objective not in OBJECTIVES,
        "a vector in each leaf": any(
            int(each["tree_param"]["size_leaf_vector"]) > 1 for each in trained.get("trees", ())
        ),
    }
    found.obstacle = next((reason for reason, holds in obstacles.items() if holds), "")
    found.has_shap = not obstacles["a vector in each leaf"]
    if found.obstacle:
        return found

    stop = trained["iteration_indptr"][int(learner["attributes"].get("best_iteration", -2)) + 1]
    base = np.broadcast_to(to_margin(np.array(json.loads(sizes["base_score"]), np.float32)), targets)
    trees = map(_tree, trained["trees"][:stop], trained["tree_info"], booster.get("weight_drop", itertools.repeat(1)))
    found.margin = Ensemble([*map(Tree.constant, base, range(targets)), *trees], targets)

    def prepare(op: Apply, x: Value) -> Value:
        if not np.isnan(missing := getattr(model, "missing", np.nan)):
            x = op("Where", op("Equal", x, number(x, missing)), number(x, np.nan), x)
        return whole(op, x, set(uncoded))

    found.prepare = prepare
    return found


def _is_classifier(model: Any, learner: dict[str, Any]) -> bool:
    """A wrapper says so itself, also in the file that it saves."""
    if _booster(model) is not model:
        return hasattr(model, "classes_")
    wrapper = json.loads(learner["attributes"].get("scikit_learn", "{}")).get("_estimator_type")
    return wrapper == "classifier" if wrapper else learner["objective"]["name"] == "binary:logistic"


def _bytes(saved: dict[str, Any]) -> bytes:
    return np.array(saved["values"], np.int64).astype(np.uint8).tobytes()


def _categories(saved: dict[str, Any]) -> list[Any]:
    if "offsets" not in saved:
        return saved["values"]
    text = _bytes(saved)
    return [text[start:stop].decode() for start, stop in itertools.pairwise(saved["offsets"])]


class CutNames:
    """From pandas, XGBoost 3 counts the names' characters and keeps as many bytes, so the last name loses its end.

    From Arrow it counts bytes. The file does not say which it was, so a name may match either way.
    """

    def __init__(self, feature: str, saved: dict[str, Any]) -> None:
        text, spans = _bytes(saved).decode(errors="ignore"), list(itertools.pairwise(saved["offsets"]))
        self._feature, self._last, self._whole = feature, len(spans) - 1, {}
        with suppress(UnicodeError):
            self._whole = {name: code for code, name in enumerate(_categories(saved))}
        start, stop = spans[-1]
        self._start, self._size = text[start:], stop - start
        if self._start:
            self._whole |= {text[start:stop]: code for code, (start, stop) in enumerate(spans[:-1])}
        elif not self._whole:
            raise ModelError(
                f"XGBoost lost some categories of {feature} in saving it, as their names are not ASCII. "
                "Train it on their codes, or from Polars or Arrow"
            )

    def __call__(self, name: str) -> int:
        is_last = self._start and len(name) == self._size and name.startswith(self._start)
        if not (is_last or name in self._whole):
            raise ValueError(f"{self._feature!r} holds a category that the model has never seen, and refuses")
        return self._whole.get(name, self._last)


def _tree(saved: dict[str, Any], target: int, weight: float) -> Tree:
    """A row goes left if it is below the threshold, and right if it is in the set."""
    left, right, features = (np.array(saved[key]) for key in ("left_children", "right_children", "split_indices"))
    conditions, nan_left = np.array(saved["split_conditions"], np.float32), np.array(saved["default_left"], bool)
    spans = zip(saved["categories_nodes"], saved["categories_segments"], saved["categories_sizes"], strict=True)
    sets = {node: saved["categories"][start : start + size] for node, start, size in spans if left[node] >= 0}
    at = list(sets)
    left[at], right[at], nan_left[at] = right[at], left[at], ~nan_left[at]
    is_pruned = ~np.isin(np.arange(len(left)), [0, *left, *right])
    covers = np.float64(np.array(saved["sum_hessian"], np.float32)) * ~is_pruned
    values = conditions[:, None] * np.float32(weight)
    below = np.nextafter(conditions, np.float32(-np.inf))
    return Tree(left, right, features, below, nan_left, values, covers, target, sets)
