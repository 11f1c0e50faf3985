"""The transformers of scikit-learn that we convert, with the same arithmetic, so that no threshold is crossed."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...editing import GraphBuilder
from ...ir import CODES, Field, Value
from ...operators import shape_of
from ...operators.tabular.encoders import Table
from .estimator import UnconvertibleError
from .sklearn import class_of

MISSING = "\0missing"
"""What a null in a column of text is fed as."""
MOST_CATEGORIES = 4000
"""Each has a row and may have a column in a table."""
SCALERS = {
    "StandardScaler": [("Sub", "mean_", "with_mean"), ("Div", "scale_", "with_std")],
    "RobustScaler": [("Sub", "center_", "with_centering"), ("Div", "scale_", "with_scaling")],
    "MaxAbsScaler": [("Div", "scale_", "")],
    "MinMaxScaler": [("Mul", "scale_", ""), ("Add", "min_", "")],
}
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")


class Column(NamedTuple):
    matrix: Value
    at: int
    source: int
    """The field that it comes from."""
    is_raw: bool = True
    """Whether its values are still those of the field."""
    has_gaps: bool = True
    """Whether the field's missing values still show."""
    fill: str = MISSING
    """Of text: what a missing value has become."""
    is_sparse: bool = False


def joined(build: GraphBuilder, columns: Sequence[Column]) -> Value:
    """As one matrix of numbers."""
    parts = []
    for matrix, run in groupby(columns, lambda column: column.matrix):
        if matrix.dtype == object:
            raise UnconvertibleError("text where numbers are expected")
        places = [column.at for column in run]
        parts.append(
            matrix if places == list(range(shape_of(matrix)[1])) else build.op("Gather", matrix, places, axis=1)
        )
    return parts[0] if len(parts) == 1 else build.op("Concat", *parts, axis=1)


def look_up(build: GraphBuilder, column: Column, keys: Sequence[Any], values: np.ndarray, default: Any) -> Value:
    """[rows, 1]. A key that is NaN or None stands for a missing value."""
    if column.matrix.dtype != object:
        if any(isinstance(key, str) for key in keys):
            raise UnconvertibleError("categories of text for a column of numbers")
        return build.op(
            "Lookup", joined(build, [column]), table=Table(np.array(keys, column.matrix.dtype), values, default)
        )
    if not all(isinstance(key, str) or is_missing(key) for key in keys):
        raise UnconvertibleError("categories of several types in one column")
    found = dict(zip((MISSING if is_missing(key) else key for key in keys), values, strict=True))
    found[MISSING] = found.get(column.fill, default)
    return build.op(
        "Lookup", column.matrix, table=Table(np.array([*found], object), np.array([*found.values()]), default)
    )


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


def is_plain(category: Any) -> bool:
    """Whether it is text, or a float64 tells it from its neighbours."""
    if isinstance(category, int | np.integer):
        return abs(int(category)) < 2**53
    return isinstance(category, str | float | np.floating | np.bool_ | None)


def require_plain(categories: Sequence[Any]) -> None:
    if not all(map(is_plain, categories)):
        raise UnconvertibleError("categories that are neither text nor numbers within float64")


def branches(model: Any) -> Iterator[tuple[str, Any, list[int]]]:
    """Of a ColumnTransformer: each transformer that is used, with its name and the positions of its columns."""
    for name, step, _ in model.transformers_:
        places = list(model._transformer_to_input_indices[name])
        if places and not (isinstance(step, str) and step == "drop"):
            yield name, step, places


def passes_through(model: Any) -> bool:
    return model is None or isinstance(model, str) or (class_of(model) == "FunctionTransformer" and model.func is None)


class Converter:
    def __init__(self, build: GraphBuilder, fields: list[Field]) -> None:
        """It notes in the fields which categories each has, and which cannot be missing."""
        self._build, self._fields = build, fields
        self.scaled: set[int] = set()

    def __call__(self, model: Any, columns: list[Column]) -> list[Column]:
        match class_of(model):
            case _ if passes_through(model):
                return columns
            case "Pipeline":
                for _, step in model.steps:
                    columns = self(step, columns)
                return columns
            case "ColumnTransformer" if not model.transformer_weights:
                made = (self(step, [columns[at] for at in places]) for _, step, places in branches(model))
                return [column._replace(is_sparse=model.sparse_output_) for part in made for column in part]
            case name if name in SCALERS and not (
                getattr(model, "clip", False) or any(each.is_sparse for each in columns)
            ):
                return self._scaled(model, columns)
            case "SimpleImputer" if is_missing(model.missing_values):
                return self._imputed(model, columns)
            case name if name in ENCODERS:
                return self._encoded(model, columns)
        raise UnconvertibleError(f"a {class_of(model)}")

    def require(self, columns: Sequence[Column]) -> None:
        """A null in these then rejects its row."""
        for column in columns:
            if column.has_gaps:
                self._fields[column.source].missing = None

    def _scaled(self, model: Any, columns: list[Column]) -> list[Column]:
        x = joined(self._build, columns)
        self.scaled.update(column.source for column in columns)
        for op, name, switch in SCALERS[class_of(model)]:
            x = self._build.op(op, x, np.float64(getattr(model, name))) if getattr(model, switch, True) else x
        return [column._replace(matrix=x, at=at, is_raw=False) for at, column in enumerate(columns)]

    def _imputed(self, model: Any, columns: list[Column]) -> list[Column]:
        op, fills = self._build.op, model.statistics_.tolist()
        if any(isinstance(fill, str) for fill in fills):
            is_text = all(each.matrix.dtype == object and each.has_gaps for each in columns)
            if model.add_indicator or not (is_text and all(isinstance(fill, str) for fill in fills)):
                raise UnconvertibleError("an imputer of text that does more than fill it in")
            return [column._replace(fill=fill, has_gaps=False) for column, fill in zip(columns, fills, strict=True)]
        gaps = op("IsNaN", x := joined(self._build, columns))
        filled = op("Where", gaps, np.array(fills, np.float64), x)
        flags = op("Cast", gaps, to=CODES[np.dtype(np.float64)])
        done = [column._replace(matrix=filled, at=at, has_gaps=False) for at, column in enumerate(columns)]
        flagged = model.indicator_.features_ if model.add_indicator else ()
        kept = [column for column, fill in zip(done, fills, strict=True) if not is_missing(fill)]
        return kept + [done[at]._replace(matrix=flags, is_raw=False) for at in flagged]

    def _encoded(self, model: Any, columns: list[Column]) -> list[Column]:
        """The encoder itself is asked what each category gives, and a missing one, and one that it has never seen."""
        lists, made = [each.tolist() for each in model.categories_], []
        require_plain([each for known in lists for each in known])
        width = _encode(model, 0, lists[0][:1]).shape[1]
        stops = np.cumsum(getattr(model, "_n_features_outs", [width // len(lists)] * len(lists))).tolist()
        for at, (column, known, start, stop) in enumerate(zip(columns, lists, [0, *stops], stops, strict=False)):
            if len(known) > MOST_CATEGORIES or not column.is_raw:
                raise UnconvertibleError(f"an encoder of computed values, or of over {MOST_CATEGORIES:,} categories")
            field, values = self._fields[column.source], [each for each in known if not is_missing(each)]
            gap = next((each for each in known if is_missing(each)), np.nan)
            unseen = MISSING if column.matrix.dtype == object else max(values, default=0) + 1
            rows = [_encode(model, at, each) for each in (values, [gap], [unseen])]
            field.categories, field.strict = field.categories + values, field.strict or not len(rows[2])
            self.require([column] * (not len(rows[1])))
            table = np.vstack([each if len(each) else np.full((1, width), np.nan) for each in rows])[:, start:stop]
            codes = look_up(self._build, column, [*values, gap], np.arange(len(values) + 1), len(table) - 1)
            x = self._build.op("Gather", table, self._build.op("Squeeze", codes, [1]))
            has_gaps = column.has_gaps and bool(np.isnan(table[-2]).any())
            is_sparse = getattr(model, "sparse_output", False)
            made += [
                Column(x, place, column.source, False, has_gaps, is_sparse=is_sparse) for place in range(stop - start)
            ]
        return made


def _encode(model: Any, at: int, values: list[Any]) -> np.ndarray:
    """With each of the values in that column. It has no rows if the encoder refuses them."""
    rows = np.tile(np.array([[each[0] for each in model.categories_]], object), (len(values), 1))
    rows[:, at] = values
    try:
        with warnings.catch_warnings(action="ignore"):
            result = model.transform(rows)
    except ValueError:
        return np.empty((0, 0))
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result, np.float64)
