"""The estimators of scikit-learn that we convert. A subclass may compute anything, so a class must match exactly."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ...ir import Value
from ...operators.composite import Apply
from ...operators.tabular.ensemble import Ensemble, Tree, before_rounding
from .estimator import Estimator, UnconvertibleError, applying, bits, identity, logistic

NAME = "scikit-learn"
Reader = Callable[[Any, Estimator], None]
READERS: dict[str, Reader] = {}
ACTIVATIONS = {"identity": "Identity", "relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "exp": "Exp"}


def class_of(model: Any) -> str:
    """With its module, unless it is one of scikit-learn's own."""
    kind = type(model)
    return kind.__name__ if kind.__module__.startswith("sklearn.") else f"{kind.__module__}.{kind.__qualname__}"


def require_fitted(model: Any) -> None:
    if type(model).__module__.startswith("sklearn."):
        import_module("sklearn.utils.validation").check_is_fitted(model)


def predict(model: Any, frame: Any, threads: int) -> np.ndarray:
    return model.predict(frame)


def read(model: Any) -> Estimator:
    classes, names = getattr(model, "classes_", None), getattr(model, "feature_names_in_", None)
    found = Estimator(getattr(model, "n_features_in_", 0), None if names is None else list(names), takes_nan=False)
    has_one_target = isinstance(classes, np.ndarray) and np.ndim(classes) == 1 and not _is_multilabel(model)
    found.classes = np.asarray(classes).tolist() if has_one_target else None
    try:
        if class_of(model) not in READERS or (classes is not None and not has_one_target):
            raise UnconvertibleError(f"a {class_of(model)}")
        READERS[class_of(model)](model, found)
    except UnconvertibleError as error:
        found.obstacle = str(error)
    return found


def _is_multilabel(model: Any) -> bool:
    binarizer = getattr(model, "_label_binarizer", None) or getattr(model, "label_binarizer_", None)
    return getattr(binarizer, "y_type_", "").startswith("multilabel")


def reads(*classes: str) -> Callable[[Reader], Reader]:
    def define(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(classes, reader))
        return reader

    return define


def _by_classes(found: Estimator) -> None:
    if found.classes:
        found.link = logistic if len(found.classes) == 2 else applying("Softmax")


def _affine(op: Apply, x: Value, weight: Any, bias: Any) -> Value:
    return op("Add", op("MatMul", x, np.asarray(weight, np.float64)), np.asarray(bias, np.float64))


@reads("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV", "SGDRegressor")
def _linear(model: Any, found: Estimator) -> None:
    if not isinstance(model.coef_, np.ndarray):
        raise UnconvertibleError("sparse coefficients")
    found.margin = lambda op, x: _affine(op, x, np.atleast_2d(model.coef_).T, model.intercept_)


@reads("LogisticRegression", "LogisticRegressionCV")
def _logistic(model: Any, found: Estimator) -> None:
    is_many, way = len(model.classes_) > 2, getattr(model, "multi_class", None)
    if (way == "ovr" or model.solver == "liblinear") if is_many else way == "multinomial":
        raise UnconvertibleError("a logistic regression of the older kind")
    _linear(model, found)
    _by_classes(found)


@reads("MLPClassifier", "MLPRegressor")
def _network(model: Any, found: Estimator) -> None:
    def margin(op: Apply, x: Value) -> Value:
        for at, layer in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
            x = _affine(op, op(ACTIVATIONS[model.activation], x) if at else x, *layer)
        return x

    found.margin, found.link = margin, applying(ACTIVATIONS.get(model.out_activation_, ""))
    _by_classes(found)


def _tree(saved: Any, values: np.ndarray, target: int = 0) -> Tree:
    tests = saved.feature, before_rounding(saved.threshold), saved.missing_go_to_left.astype(bool)
    return Tree(saved.children_left, saved.children_right, *tests, values, saved.weighted_n_node_samples, target)


@reads(
    *(
        f"{kind}{task}"
        for kind in ("DecisionTree", "RandomForest", "ExtraTrees")
        for task in ("Classifier", "Regressor")
    )
)
def _forest(model: Any, found: Estimator) -> None:
    """The sum is divided at the end, so that a tie is exact."""
    trees = [
        _tree(each.tree_, each.tree_.value.reshape(each.tree_.node_count, -1))
        for each in getattr(model, "estimators_", [model])
    ]
    found.margin = Ensemble(trees, trees[0].values.shape[1])
    found.takes_nan = model.__sklearn_tags__().input_tags.allow_nan
    found.scale = lambda op, x: op("Div", x, float(len(trees)))


@reads("GradientBoostingClassifier", "GradientBoostingRegressor")
def _boosted(model: Any, found: Estimator) -> None:
    if model.init not in (None, "zero") or model.loss == "exponential":
        raise UnconvertibleError("an exponential loss, or its own first estimator")
    base = model._raw_predict_init(np.zeros((1, found.width), np.float32))[0]
    stages = ((target, each.tree_) for stage in model.estimators_ for target, each in enumerate(stage))
    trees = (_tree(saved, model.learning_rate * saved.value[:, 0], target) for target, saved in stages)
    found.margin = Ensemble([*map(Tree.constant, base, range(len(base))), *trees], len(base))
    _by_classes(found)


@reads("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
def _histograms(model: Any, found: Estimator) -> None:
    """Its trees number the categorical features first."""
    is_categorical = np.zeros(found.width, bool) if model.is_categorical_ is None else model.is_categorical_
    order, base = np.argsort(~is_categorical, stable=True), model._baseline_prediction.ravel()
    if is_categorical.any():
        lists = model._preprocessor.named_transformers_["encoder"].categories_
        found.categories = {
            at: [each for each in own.tolist() if each == each] for at, own in zip(order.tolist(), lists, strict=False)
        }
        if any(None in own for own in found.categories.values()):
            raise UnconvertibleError("None as a category")

    def tree(target: int, saved: Any) -> Tree:
        nodes = saved.nodes
        left, right = (np.where(nodes["is_leaf"], -1, nodes[side].astype(np.int64)) for side in ("left", "right"))
        with_sets = np.flatnonzero(nodes["is_categorical"] & (left >= 0)).tolist()
        sets = {at: bits(saved.raw_left_cat_bitsets[nodes["bitset_idx"][at]]) for at in with_sets}
        tests = order[nodes["feature_idx"]], nodes["num_threshold"], nodes["missing_go_to_left"].astype(bool)
        return Tree(left, right, *tests, nodes["value"][:, None], nodes["count"].astype(float), target, sets)

    trees = (tree(*each) for stage in model._predictors for each in enumerate(stage))
    found.margin, found.takes_nan = Ensemble([*map(Tree.constant, base, range(len(base))), *trees], len(base)), True
    found.link = applying("Exp") if type(model._loss.link).__name__ == "LogLink" else identity
    _by_classes(found)
