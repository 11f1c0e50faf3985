"""A model of tables as its own library runs it: in place of a graph, or to prove one."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ...ir import Field
from ..define import require
from . import sklearn
from .fields import library_of
from .loading import Saved
from .transformers import MISSING


@dataclass
class OwnModel:
    model: Any
    """The library's object, or its Saved form, which takes no import to unpickle."""
    fields: list[Field]
    inputs: list[str]
    """`rows`, of Arrow structs; or else `x`, and a column for each field of text."""
    outputs: list[str]
    classes: list[Any] | None
    threshold: float | None
    categories: dict[int, list[Any]] = default(default_factory=dict)
    """By field, those that a booster had from pandas."""
    coders: dict[int, Callable[[Any], int]] = default(default_factory=dict)
    gaps: dict[Any, Any] = default(default_factory=dict)
    """By field of text, what stood for a missing value in training, if not NaN."""

    def open(self, threads: int) -> Callable[..., Sequence[Any]]:
        require("pandas", "sklearn")
        return partial(self._run, self.model.open() if isinstance(self.model, Saved) else self.model, threads)

    def _run(self, model: Any, threads: int, *tensors: Any) -> list[np.ndarray]:
        library, found = library_of(model), {}
        frame = self._frame(dict(zip(self.inputs, tensors, strict=True)), library)
        with warnings.catch_warnings(action="ignore"):
            if "scores" in self.outputs:
                scores = model.predict_proba(frame) if library is sklearn else library.predict(model, frame, threads)
                found["scores"] = np.stack([1 - scores, scores], axis=1) if scores.ndim == 1 else scores
            if library is not sklearn and self.classes and self.threshold is not None:
                found["result"] = (found["scores"][:, 1] > self.threshold).astype(np.int64)
            elif library is not sklearn and self.classes:
                found["result"] = found["scores"].argmax(axis=1)
            else:
                found["result"] = self._numbered(_plain(library.predict(model, frame, threads)))
            if "shap" in self.outputs:
                found["shap"] = library.explain(model, frame, threads).reshape(len(frame), -1, len(self.fields) + 1)
        return [found[name] for name in self.outputs]

    def _numbered(self, result: np.ndarray) -> np.ndarray:
        numbers = {label: at for at, label in enumerate(self.classes or ())}
        return np.array([numbers[label] for label in result.tolist()]) if numbers else result

    def _frame(self, tensors: dict[str, Any], library: Any) -> Any:
        """As it was in training: a frame if the columns had names, else a matrix, or plain text."""
        pandas = import_module("pandas")
        if "rows" in tensors:
            read = [at for at, field in enumerate(self.fields) if field.input]
            exact = {place for place, at in enumerate(read) if at in self.categories}  # a float would round them
            arrays = enumerate(tensors["rows"].array.flatten())
            own = {"rows": (each.to_pandas(integer_object_nulls=place in exact) for place, each in arrays)}
        else:
            texts = {name: np.asarray(each).T for name, each in tensors.items() if name != "x"}
            own = {name: iter(np.where(each == MISSING, np.array(None), each)) for name, each in texts.items()}
            own["x"] = iter(tensors.get("x", np.empty(0)).T)
        if not self.fields:
            columns = list(own["rows"])
            return columns[0] if len(columns) == 1 and _is_text(columns[0]) else pandas.concat(columns, axis=1)
        columns = {at: pandas.Series(next(own[field.input])) for at, field in enumerate(self.fields) if field.input}
        for at, column in columns.items():
            if at in self.coders:
                columns[at] = column.map(self.coders[at], na_action="ignore").astype(float)
            elif at in self.categories:
                known = {value: code for code, value in enumerate(self.categories[at])}
                codes = np.array([known.get(value, -1) for value in column.tolist()])
                takes_codes = library.NAME == "XGBoost"
                listed = pandas.Categorical.from_codes(codes, self.categories[at])
                columns[at] = np.where(codes < 0, np.nan, codes) if takes_codes else listed
            elif _is_text(column) and library.NAME in ("LightGBM", "XGBoost"):
                columns[at] = column.astype("category")
            elif _is_text(column):
                columns[at] = column.astype(object).where(column.notna(), self.gaps.get(at, np.nan))
        frame = pandas.DataFrame(columns).reindex(columns=range(len(self.fields)))
        if self.fields[0].name is not None:
            return frame.set_axis([field.name for field in self.fields], axis=1)
        return frame if self.categories or library.NAME == "CatBoost" else frame.to_numpy()


def _is_text(column: Any) -> bool:
    return column.dtype.kind in "OT"


def _plain(result: Any) -> np.ndarray:
    """One value a row is no list, text is objects, and a frame is records."""
    if len(getattr(result, "columns", ())) > 1:
        return result.to_records(index=False).view(np.ndarray)
    array = np.asarray(result)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    return array.astype(object) if array.dtype.kind in "UT" else array
