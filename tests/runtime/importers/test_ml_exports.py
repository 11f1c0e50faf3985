"""Default exports of real libraries run with no delegate, need no correction, and give ONNX Runtime's results."""

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from batchinfer.runtime import Target, load_graph
from batchinfer.runtime.backends.cpu.kernels.tabular.forest_bitmask import BitmaskForest
from batchinfer.runtime.execute import ArrowStrings

from ..harness import assert_close, floats, guarded_engine, ops_of, run_onnxruntime

X = floats(600, 6)
SCORE = X[:, 0] * X[:, 1] + X[:, 2] + floats(600)
GAPS = np.where(floats(600, 6, seed=1) > 1.3, np.nan, X)
BINARY, CLASSES = np.where(SCORE > 0, "yes", "no"), np.digitize(SCORE, [-1, 0, 1])
FEW = {"n_estimators": 4, "random_state": 0}


def as_arrays(outputs):
    return {
        name: np.float32([list(row.values()) for row in y]) if isinstance(y, list) else y for name, y in outputs.items()
    }


def assert_like_onnxruntime(model, inputs, fed=None, kernel=None):
    assert not load_graph(model).corrections
    actual = guarded_engine(model, Target.host(), kernel).run(fed or inputs)
    assert_close(as_arrays(actual), as_arrays(run_onnxruntime(model, inputs)), 1e-6)


@pytest.mark.parametrize(
    ("estimator", "x", "y"),
    [
        (ensemble.RandomForestClassifier(**FEW), X, BINARY),
        (ensemble.ExtraTreesClassifier(**FEW), X, CLASSES),
        (ensemble.RandomForestRegressor(**FEW), X, np.stack([SCORE, -SCORE], axis=1)),
        (ensemble.GradientBoostingClassifier(**FEW), X, BINARY),
        (ensemble.GradientBoostingClassifier(**FEW), X, CLASSES),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), GAPS, CLASSES),
        (ensemble.HistGradientBoostingRegressor(max_iter=4), GAPS, SCORE),
        (ensemble.IsolationForest(**FEW), X, None),
        (
            make_pipeline(SimpleImputer(), preprocessing.MinMaxScaler(), linear_model.LogisticRegression()),
            GAPS,
            CLASSES,
        ),
        (make_pipeline(preprocessing.Normalizer(), preprocessing.Binarizer(), linear_model.Ridge()), X, SCORE),
    ],
    ids=lambda each: "" if each is None or isinstance(each, np.ndarray) else type(each).__name__,
)
def test_scikit_learn(estimator, x, y):
    model = to_onnx(estimator.fit(x, y), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    assert_like_onnxruntime(model, {"X": x})


@pytest.mark.parametrize("y", [SCORE > 0, CLASSES, SCORE], ids=["binary", "multiclass", "regression"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosting_libraries(library, y):
    kind = "Regressor" if y is SCORE else "Classifier"
    estimator = getattr(lightgbm, f"LGBM{kind}") if library == "lightgbm" else getattr(xgboost, f"XGB{kind}")
    fitted = estimator(**FEW, n_jobs=1, verbosity=-(library == "lightgbm")).fit(GAPS, y * 1)
    model = getattr(onnxmltools, f"convert_{library}")(fitted, initial_types=[("x", FloatTensorType([None, 6]))])
    assert_like_onnxruntime(model, {"x": GAPS})


def test_lightgbm_categories_are_chains_of_equalities_that_the_bitmask_takes():
    x = np.random.default_rng(0).integers(12, size=(600, 3)).astype(np.float32)
    estimator = lightgbm.LGBMRegressor(**FEW, n_jobs=1, verbosity=-1, min_data_per_group=5, min_child_samples=20)
    fitted = estimator.fit(x, np.sin(x * 7).sum(axis=1), categorical_feature=[0, 1, 2])
    model = onnxmltools.convert_lightgbm(fitted, initial_types=[("x", FloatTensorType([None, 3]))])
    assert "BRANCH_EQ" in load_graph(model).nodes[0].attributes["nodes_modes"]
    x[::7, 1] = np.nan
    assert_like_onnxruntime(model, {"x": x}, kernel=BitmaskForest)


def test_a_pipeline_with_an_input_for_each_column(monkeypatch):
    words = {name: np.array(["a", "b", "?", "dd"], object)[np.roll(CLASSES, at)] for at, name in enumerate("pqr")}
    table = pd.DataFrame({"x": GAPS[:, 0], "n": CLASSES, **words}).astype(dict.fromkeys(words, object))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), ["x"]),
        (preprocessing.OneHotEncoder(), ["n"]),
        (
            make_pipeline(SimpleImputer(missing_values="?", strategy="most_frequent"), preprocessing.OneHotEncoder()),
            ["p"],
        ),
        (preprocessing.OneHotEncoder(drop="first"), ["p", "q"]),
        (preprocessing.OrdinalEncoder(), ["q", "r"]),
    )
    model = to_onnx(make_pipeline(columns, linear_model.LogisticRegression()).fit(table, BINARY), table[:1])
    inputs = {name: table[[name]].to_numpy() for name in table}
    monkeypatch.setattr(ArrowStrings, "__array__", None)
    assert_like_onnxruntime(model, inputs, inputs | {name: pa.array(words[name]) for name in words})


def test_xgboost_wine(shared_data):
    model = onnx.load(shared_data / "models/onnx/xgboost_wine/model.onnx")
    assert_like_onnxruntime(model, {"input": np.exp(floats(300, 13, scale=3))})


def test_bank_reads_each_string_column_once(shared_data):
    model = onnx.load(shared_data / "models/onnx/bank/model.onnx")
    text = shared_data / "models/onnx/bank/input.csv"
    table = pyarrow.csv.read_csv(text, parse_options=pyarrow.csv.ParseOptions(delimiter=";"))
    inputs = {x.name: table[x.name].to_numpy().reshape(-1, 1) for x in load_graph(model).inputs}
    strings = {name: table[name] for name in inputs if inputs[name].dtype == object}
    assert ops_of(model).count("Lookup") == len(strings)
    assert_like_onnxruntime(model, inputs, inputs | strings)
    nothing = guarded_engine(model, Target.host()).run({name: x[:0] for name, x in (inputs | strings).items()})
    assert [len(y) for y in nothing.values()] == [0, 0]
