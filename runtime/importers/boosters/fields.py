"""The columns that a model reads, and whether it takes each as numbers or as text."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...ir import Field
from . import catboost, lightgbm, sklearn, xgboost
from .estimator import Estimator
from .sklearn import class_of
from .transformers import branches, is_plain, passes_through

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
    if class_of(model) == "FrozenEstimator":
        return steps_of(model.estimator)
    return [] if passes_through(model) else [model]


class Use(NamedTuple):
    """What a step of the model makes of one of its columns."""

    place: int | None
    """None for a column that an earlier step computes."""
    kind: Any
    """If it is known. A `string` is text that is no category."""
    categories: list[Any] | None = None
    """Those that a booster had from pandas, and wants from it again."""
    strict: bool = False
    gap: Any = np.nan
    """What stood for a missing value in training."""


def columns_of(model: Any, last: Estimator) -> tuple[list[str | None], list[Use]]:
    """Their names and uses. None at all if the model does not say how many it takes, as one of plain text does not."""
    names = _names_of(model, last)
    return names, list(_uses(steps_of(model), list(range(len(names))), last)) if names else []


def _names_of(model: Any, last: Estimator | None = None) -> list[str | None]:
    first, *rest = steps_of(model)
    if not rest and library_of(first) is not sklearn:
        own = last or library_of(first).read(first)
        return [*(own.names or [None] * own.width)]
    for each in model, first:
        if hasattr(each, "feature_names_in_"):
            return list(map(str, each.feature_names_in_))
    width = getattr(model, "n_features_in_", 0)
    # CatBoost does not tell an estimator around it the names, nor once it is unpickled their number.
    inner = next(map(_names_of, _members(first, width)), [])
    return inner or [None] * width


def fields_of(names: list[str | None], uses: list[Use]) -> list[Field]:
    fields = [Field(name=name) for name in names]
    for use in uses:
        if use.place is not None:
            field = fields[use.place]
            field.input, field.kind = "x", field.kind or ("text" if use.kind == "string" else use.kind)
            field.may_be_empty |= use.kind == "string"
    return fields


def _uses(steps: list[Any], places: list[Any], last: Estimator | None = None) -> Iterator[Use]:
    """Those of the first step, and of later ones for the columns that it passes through."""
    first, *rest = steps or [None]
    name = class_of(first)
    if name == "ColumnTransformer":
        passed = [None] * max(span.stop for span in first.output_indices_.values())
        for key, step, own in branches(first):
            yield from _uses(steps_of(step), [places[at] for at in own])
            if not steps_of(step):
                passed[first.output_indices_[key]] = [places[at] for at in own]
        if any(place is not None for place in passed):
            yield from _uses(rest, passed, last)
    elif name == "FeatureUnion":
        yield from (use for _, step in first.transformer_list for use in _uses(steps_of(step), places))
    elif hasattr(first, "categories_"):
        for place, known in zip(places, first.categories_, strict=True):
            yield Use(place, _kind_of(known.tolist()), gap=None if None in known.tolist() else np.nan)
    elif name == "SimpleImputer":
        for place, fill in zip(places, first.statistics_.tolist(), strict=True):
            yield Use(place, _kind_of([fill]), gap=None if first.missing_values is None else np.nan)
    elif name.endswith("Vectorizer"):
        yield from (Use(place, "string") for place in places)
    elif first is None or ("." in name and library_of(first) is sklearn) or name == "FunctionTransformer":
        yield from (Use(place, None) for place in places)
    elif members := _members(first, len(places)):
        yield from (use for member in members for use in _uses(steps_of(member), places))
        if getattr(first, "passthrough", False):
            yield from (Use(place, None) for place in places)
    else:
        own = last if last and not rest else library_of(first).read(first)
        kinds = {"string": own.strings, "text": own.coders, None: own.untyped}
        for at, place in enumerate(places):
            kind = next((kind for kind, its in kinds.items() if at in its), _kind_of(own.categories.get(at, ())))
            yield Use(place, kind, None if library_of(first) is sklearn else own.categories.get(at), own.strict)


def _members(model: Any, width: int) -> list[Any]:
    """The fitted estimators that one hands its input to. Of many that are alike, the first."""
    if library_of(model) is not sklearn:
        return []
    if hasattr(model, "named_estimators_"):
        return model.estimators_
    inner: Any = next((getattr(model, each) for each in WRAPPED if hasattr(model, each)), None)
    inner = inner[0] if isinstance(inner, list) else inner
    inner = inner.estimator if hasattr(inner, "calibrators") else inner
    is_fitted = inner is not None and hasattr(inner, "n_features_in_")
    return [inner] if is_fitted and (not width or len(_names_of(inner)) == width) else []


def _kind_of(categories: Any) -> str | None:
    if any(isinstance(each, str) for each in categories):
        return "text"
    return "number" if all(map(is_plain, categories)) else None
