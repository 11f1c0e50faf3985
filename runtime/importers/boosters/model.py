"""From a model of tables to a graph: on our own kernels where it converts, else one node that calls its library."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...editing import GraphBuilder
from ...errors import ModelError
from ...ir import CODES, Facts, Field, Graph, Original, Value
from ...operators import shape_of
from ...operators.tabular.ensemble import Ensemble
from ..define import ModelFiles
from . import sklearn, xgboost
from .estimator import Estimator, UnconvertibleError, number
from .fields import columns_of, fields_of, library_of, steps_of
from .loading import Saved, kind_of
from .own import OwnModel
from .transformers import MISSING, Column, Converter, joined, look_up, require_plain

ROUNDING = 1e-6
FLOAT32_SCALED = "a scaler before its trees, which rounds columns of float32 as it does not round those of float64"
FLOAT64, INT64 = np.dtype(np.float64), np.dtype(np.int64)


def import_model(files: ModelFiles) -> Graph:
    try:
        saved, signature = Saved(kind_of(files) or "", files.read()), []
        if saved.kind == "mlflow":
            from .mlflow import unpack

            saved, signature = unpack(files)
            return files.keep("table", partial(_import, saved, signature))
        return _import(saved, signature)
    except ModelError as error:
        raise ModelError(f"Cannot load {files.name}: {str(error).rstrip('.')}.") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise ModelError(f"Cannot load {files.name}: it is damaged, or has not been fitted ({reason}).") from error


def _import(saved: Saved, signature: list[Field], obstacle: str = "") -> Graph:
    model = saved.open()
    if not hasattr(model, "predict"):
        raise ModelError(f"it holds a {type(model).__name__}, which has no `predict`. Save the model on its own")
    sklearn.require_fitted(model)
    *transformers, last = steps_of(model)
    estimator = library_of(last).read(last)
    names, uses = columns_of(model, estimator)

    def fields() -> list[Field]:
        found = fields_of(names, uses)
        if signature and len(found) in (0, len(signature)):
            found = found or list(map(replace, signature))
            for field, stated in zip(found, signature, strict=True):
                field.name, field.kind = field.name or stated.name, field.kind or stated.kind
        return found

    is_alone = not transformers and library_of(last) is not sklearn
    listed = {use.place: use for use in uses if use.categories and use.place is not None}
    own = OwnModel(saved, fields(), [], [], estimator.classes, estimator.threshold)
    own.categories = {place: use.categories or [] for place, use in listed.items()}
    own.coders = estimator.coders if is_alone else {}
    own.gaps = {use.place: use.gap for use in uses if use.gap is None}
    try:
        if obstacle or estimator.obstacle:
            raise UnconvertibleError(obstacle or estimator.obstacle)
        graph = _converted(own, transformers, estimator, library_of(last))
        graph.facts.for_float32 = partial(_import, saved, signature, FLOAT32_SCALED)
        return graph
    except UnconvertibleError as error:
        own = replace(own, model=saved if saved.kind == "mlflow" else model, fields=fields())
        for place, use in listed.items():
            if use.kind:
                own.fields[place].categories, own.fields[place].strict = own.categories[place], use.strict
        return _delegated(own, model, estimator, str(error))


def _converted(own: OwnModel, transformers: list[Any], estimator: Estimator, library: Any) -> Graph:
    build, fields = GraphBuilder(), own.fields
    op, convert = build.op, Converter(build, fields)
    dtype = FLOAT64 if transformers or estimator.categories else estimator.dtype
    columns = _inputs(build, fields, dtype)
    for step in transformers:
        columns = convert(step, columns)
    if len(columns) != estimator.width:
        raise UnconvertibleError("steps whose widths do not fit")
    for at, known in estimator.categories.items():
        if not columns[at].is_raw:
            raise UnconvertibleError("categories that an earlier step computes")
        require_plain(known)
        codes = look_up(build, columns[at], known, np.arange(len(known), dtype=dtype), np.nan)
        field, columns[at] = fields[columns[at].source], columns[at]._replace(matrix=codes, at=0)
        field.categories, field.strict = known, estimator.strict
    x = op("Cast", joined(build, columns), to=CODES[np.dtype(estimator.dtype)])
    if library is xgboost and columns[0].is_sparse:  # to it, what a sparse matrix leaves out is missing
        x = op("Where", op("Equal", x, number(x, 0)), number(x, np.nan), x)
    if not estimator.takes_nan:
        convert.require(columns)
        x = op("WithoutNaN", x)
    x, trees = estimator.prepare(op, x), estimator.margin
    total = op("Forest", x, **trees.attributes(x.dtype)) if isinstance(trees, Ensemble) else trees(op, x)
    result = estimator.link(op, _named(build, "margin", estimator.scale(op, total)))
    scores = result if estimator.classes else None
    if scores and estimator.threshold is not None:
        result = op("Cast", op("Greater", op("Gather", scores, 1, axis=1), estimator.threshold), to=CODES[INT64])
    else:
        result = op("ArgMax", result, axis=1, keepdims=0) if scores else _flat(build, result)
    tensors = {"result": result} | ({"scores": scores} if scores else {})
    if isinstance(trees, Ensemble):
        sources = [column.source for column in columns]
        shap = op("TreeShap", x, ensemble=trees, credits=sources, width=len(fields) + 1)
        shap = op("Add", shap, np.pad(trees.expected[:, None], [(0, 0), (len(fields), 0)]))
        tensors["shap"] = estimator.scale(op, shap)
    graph = _finish(build, own, tensors)
    own.inputs, own.outputs = [x.name for x in graph.inputs], [name for name in tensors if name != "shap"]
    name = sklearn.NAME if transformers else library.NAME
    has_shap = "shap" in tensors and estimator.has_shap and not transformers and library is not sklearn
    optional: Any = {tensors["shap"].name: replace(own, outputs=["shap"], classes=None)} if has_shap else {}
    outputs = [tensors[each].name for each in own.outputs]
    graph.facts.original = Original(name, own, own.inputs, outputs, ROUNDING, optional)
    for at in convert.scaled if isinstance(trees, Ensemble) else ():
        fields[at].needs_float64 = True
    kind = f"{len(trees.trees):,} trees" if isinstance(trees, Ensemble) else "no trees"
    graph.facts.notes = [f"a model of {name} with {kind}, on our own engine", *estimator.notes]
    return graph


def _inputs(build: GraphBuilder, fields: list[Field], dtype: Any) -> list[Any]:
    """The numbers are one matrix, and each column of text is another. A field that is not read has None."""
    numbers = [at for at, field in enumerate(fields) if field.input and field.kind != "text"]
    x, columns = build.input("x", dtype, ["rows", len(numbers)]) if numbers else Value(), {}
    for place, at in enumerate(numbers):
        fields[at].kind, fields[at].missing, columns[at] = "number", np.nan, Column(x, place, at)
    for at, field in enumerate(fields):
        if field.input and field.kind == "text":
            text = build.input(f"text_{at}", object, ["rows", 1])
            field.input, field.missing, columns[at] = text.name, MISSING, Column(text, 0, at)
    return list(map(columns.get, range(len(fields))))


def _delegated(own: OwnModel, model: Any, estimator: Estimator, obstacle: str) -> Graph:
    build, library, classes = GraphBuilder(), library_of(model), estimator.classes
    for field in own.fields:
        field.input, field.missing = field.input and "rows", MISSING if field.kind == "text" else np.nan
    like = {"result": Value(INT64, (1,)) if classes else Value()}
    if classes and (library is not sklearn or hasattr(model, "predict_proba")):
        like["scores"] = Value(FLOAT64, (1, len(classes)))
    own.inputs, own.outputs, rows = ["rows"], list(like), build.input("rows", object, ["rows"])
    tensors = dict(
        zip(like, build.ops("Foreign", rows, program=own, like=[*like.values()], outputs=len(like)), strict=True)
    )
    if library is not sklearn and estimator.has_shap:
        shap = Value(FLOAT64, (1, len(classes) if classes and classes[2:] else 1, len(own.fields) + 1))
        tensors["shap"] = build.op("Foreign", rows, program=replace(own, outputs=["shap"], classes=None), like=[shap])
    graph = _finish(build, own, tensors)
    graph.facts.modules = sorted(set(_modules_in(model)))
    graph.facts.unexplained = f"it has {obstacle}"
    graph.facts.notes = [f"the model's own predict runs in the workers, as it has {obstacle}", *estimator.notes]
    return graph


def _finish(build: GraphBuilder, own: OwnModel, tensors: dict[str, Value]) -> Graph:
    """`shap` is [rows, targets, fields + 1], with the baseline last. A classifier's is of the class that it predicts,
    or of the second if there are two."""
    op, graph, result, classes = build.op, build.graph, tensors["result"], own.classes
    for field in own.fields:
        field.categories = list(map(float, field.categories)) if field.kind == "number" else field.categories
    facts = graph.facts = Facts("table", fields=own.fields)
    labels = np.array(classes, object if classes and isinstance(classes[0], str) else None)
    if result.dtype is None:  # which no other node could take
        graph.outputs.append(graph.add(graph.values.pop(result.name), "prediction"))
    else:
        build.output("prediction", op("Gather", labels, result) if classes else result)
    if classes and "scores" in tensors:
        build.output("probabilities", tensors["scores"])
        facts.labels["probabilities"] = classes
    if shap := tensors.get("shap"):
        targets, read = shape_of(shap)[1], [at for at, field in enumerate(own.fields) if field.input]
        if len(classes or ()) > 2:
            predicted = op("Expand", op("Reshape", result, [-1, 1, 1]), [1, 1, len(own.fields) + 1])
            shap = op("GatherElements", shap, predicted, axis=1)
        elif targets > 1 and not classes:
            facts.unexplained = "it has several targets"
            return graph
        shap = op("Gather", shap, -1, axis=1)
        _named(build, "contributions", op("Gather", shap, read, axis=1))
        _named(build, "baseline", op("Gather", shap, -1, axis=1))
        facts.labels["contributions"] = [own.fields[at].name or f"x{at}" for at in read]
    return graph


def _named(build: GraphBuilder, name: str, value: Value) -> Value:
    """A tensor that a job can ask for, and that is no output otherwise."""
    return build.output(name, value).outputs.pop()


def _flat(build: GraphBuilder, x: Value) -> Value:
    return build.op("Squeeze", x, [1]) if shape_of(x)[1] == 1 else x


def _modules_in(value: Any, seen: set[int] | None = None) -> Iterator[str]:
    """Those of the estimators and functions inside a model."""
    seen = set() if seen is None else seen
    if id(value) in seen:
        return
    seen.add(id(value))
    is_estimator = hasattr(value, "get_params") or hasattr(value, "predict") or hasattr(value, "transform")
    if is_estimator or callable(value):
        yield getattr(value, "__module__", None) or "builtins"
    inner = getattr(value, "__dict__", {}) if is_estimator and not isinstance(value, type) else value
    for each in inner.values() if isinstance(inner, dict) else inner if isinstance(inner, list | tuple) else ():
        yield from _modules_in(each, seen)
