"""The columns that a model reads, and whether it takes each as numbers or as text."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ...ir import Field
from . import catboost, lightgbm, sklearn, xgboost
from .estimator import Estimator
from .sklearn import class_of
from .transformers import branches, passes_through

LIBRARIES = {"lightgbm": lightgbm, "xgboost": xgboost, "catboost": catboost}
WRAPPED = ("best_estimator_", "regressor_", "estimator_", "calibrated_classifiers_", "estimators_", "estimator")
"""Where an estimator keeps the fitted one that it hands its input to."""


def library_of(model: Any) -> ModuleType:
    return LIBRARIES.get(type(model).__module__.partition(".")[0], sklearn)


def steps_of(model: Any) -> list[Any]:
    """Those that do something, with searches and pipelines opened."""
    if class_of(model) == "Pipeline":
        return [each for _, step in model.steps for each in steps_of(step)]
    if class_of(model).endswith("SearchCV") and hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    return [] if passes_through(model) else [model]


def fields_of(model: Any, last: Estimator) -> list[Field]:
    """None at all if the model does not say how many it takes, as one of plain text does not."""
    first, *rest = steps_of(model)
    if not rest and library_of(first) is not sklearn:
        names, width = last.names, last.width
    else:
        names, width = getattr(model, "feature_names_in_", None), getattr(model, "n_features_in_", 0)
        names = getattr(first, "feature_names_in_", None) if names is None else names
    fields = [Field(name=None if names is None else str(names[at])) for at in range(width)]
    for at, kind in _uses(model, list(range(width)), last):
        field = fields[at]
        field.input, field.kind = "x", field.kind or ("text" if kind == "string" else kind)
        field.may_be_empty |= kind == "string"
    return fields


def _uses(model: Any, places: list[int], last: Estimator | None = None) -> Iterator[tuple[int, Any]]:
    """Each column that its first step reads, with its kind if that is known. A `string` is text that is no category."""
    first, *rest = steps_of(model) or [None]
    name, inner = class_of(first), next((getattr(first, each) for each in WRAPPED if hasattr(first, each)), None)
    inner = inner[0] if isinstance(inner, list) else inner
    if name == "ColumnTransformer":
        for step, own in branches(first):
            yield from _uses(step, [places[at] for at in own])
    elif name == "FeatureUnion":
        yield from (use for _, step in first.transformer_list for use in _uses(step, places))
    elif hasattr(first, "categories_") or name == "SimpleImputer":
        lists = first.categories_ if hasattr(first, "categories_") else first.statistics_[:, None]
        yield from zip(places, map(_kind_of, lists), strict=True)
    elif name.endswith("Vectorizer"):
        yield from ((at, "string") for at in places)
    elif first is None or ("." in name and library_of(first) is sklearn) or name == "FunctionTransformer":
        yield from ((at, None) for at in places)
    elif library_of(first) is sklearn and hasattr(inner, "n_features_in_"):
        yield from _uses(inner, places)
    else:
        own = last if last and not rest else library_of(first).read(first)
        for at, place in enumerate(places):
            kinds = {"string": own.strings, "text": own.coders, None: own.untyped}
            yield place, next((kind for kind, its in kinds.items() if at in its), _kind_of(own.categories.get(at, ())))


def _kind_of(categories: Any) -> str:
    return "text" if any(isinstance(each, str) for each in categories) else "number"
