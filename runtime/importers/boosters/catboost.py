"""CatBoost's models, read from its JSON format."""

import json
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ...operators.tabular.ensemble import Ensemble, Tree, before_rounding
from .estimator import Estimator, applying, identity, logistic

NAME = "CatBoost"
CLASSIFIERS = {"Logloss": logistic, "CrossEntropy": logistic, "MultiClass": applying("Softmax")}
EXPONENTIAL = ("Poisson", "Tweedie")


def _loss(model: Any) -> str:
    return model.get_all_params().get("loss_function", "").partition(":")[0]


def predict(model: Any, frame: Any, threads: int) -> np.ndarray:
    loss = _loss(model)
    special = "Exponent" if loss in EXPONENTIAL else loss if loss == "RMSEWithUncertainty" else "RawFormulaVal"
    kind = "Probability" if len(model.classes_) or loss in CLASSIFIERS else special
    return import_module("catboost").CatBoost.predict(model, frame, kind, thread_count=threads)


def explain(model: Any, frame: Any, threads: int) -> np.ndarray:
    kinds = {
        f"{kind}_features": getattr(model, f"get_{kind}_feature_indices")() for kind in ("cat", "text", "embedding")
    }
    rows = import_module("catboost").Pool(frame, **kinds, thread_count=threads)
    return model.get_feature_importance(rows, "ShapValues", thread_count=threads)


def read(model: Any) -> Estimator:
    names, loss, (scale, bias) = model.feature_names_, _loss(model), model.get_scale_and_bias()
    found = Estimator(len(names), None if names == list(map(str, range(len(names)))) else names)
    found.link = CLASSIFIERS.get(loss) or (applying("Exp") if loss in EXPONENTIAL else identity)
    if loss not in ("MultiLogloss", "MultiCrossEntropy"):
        found.classes = model.classes_.tolist() or ([0, 1] if loss in CLASSIFIERS else None)
    if len(found.classes or ()) == 2 and (threshold := model.get_metadata().get("binclass_probability_threshold")):
        found.threshold = float(threshold)
    found.untyped = set(model.get_embedding_feature_indices())
    found.strings = {*model.get_cat_feature_indices(), *model.get_text_feature_indices()}
    obstacles = {
        "categories, which only CatBoost can hash and count": model.get_cat_feature_indices(),
        "features of text or embeddings": model.get_text_feature_indices() or model.get_embedding_feature_indices(),
        f"the loss {loss}": loss == "RMSEWithUncertainty" or (len(model.classes_) and loss not in CLASSIFIERS),
    }
    found.obstacle = next((reason for reason, holds in obstacles.items() if holds), "")
    if found.obstacle:
        return found
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        saved = json.loads(path.read_bytes())
    found.has_shap = "trees" not in saved  # for those that are not symmetric, its own do not add up
    nan_left = np.array([each["nan_value_treatment"] != "AsTrue" for each in saved["features_info"]["float_features"]])
    trees = [*map(_oblivious, saved.get("oblivious_trees", ())), *map(_nested, saved.get("trees", ()))]
    for tree in trees:
        tree.thresholds, tree.nan_left = before_rounding(tree.thresholds.astype(np.float32)), nan_left[tree.features]
        tree.values = tree.values * scale
    targets = trees[0].values.shape[1]
    found.margin = Ensemble([*trees, *map(Tree.constant, np.broadcast_to(bias, targets), range(targets))], targets)
    return found


def _oblivious(saved: dict[str, Any]) -> Tree:
    """All nodes of a level make one test, which gives a bit of the leaf's number. The root's is the highest."""
    splits, covers = (saved["splits"] or [])[::-1], [np.array(saved["leaf_weights"], np.float64)]
    while len(covers[0]) > 1:
        covers.insert(0, covers[0][::2] + covers[0][1::2])
    leaves, sizes = len(covers[-1]), [len(level) for level in covers]
    features = np.repeat([*(each["float_feature_index"] for each in splits), 0], sizes)
    borders = np.repeat([*(each["border"] for each in splits), 0], sizes)
    left = np.append(2 * np.arange(leaves - 1) + 1, np.full(leaves, -1))
    values = np.pad(np.reshape(saved["leaf_values"], (leaves, -1)), [(leaves - 1, 0), (0, 0)])
    return Tree(left, np.where(left < 0, -1, left + 1), features, borders, left < 0, values, np.concatenate(covers))


def _nested(root: dict[str, Any]) -> Tree:
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        nodes += [node["left"], node["right"]] if "split" in node else []
    covers = np.array([node.get("weight", 0) for node in nodes], np.float64)
    for at in reversed([at for at, first in enumerate(left) if first >= 0]):
        covers[at] = covers[left[at]] + covers[left[at] + 1]
    features = np.array([node.get("split", {}).get("float_feature_index", 0) for node in nodes])
    borders = np.array([node.get("split", {}).get("border", 0) for node in nodes])
    values = np.stack(np.broadcast_arrays(*(np.ravel(node.get("value", 0.0)) for node in nodes)))
    firsts = np.array(left)
    return Tree(firsts, np.where(firsts < 0, -1, firsts + 1), features, borders, firsts < 0, values, covers)
