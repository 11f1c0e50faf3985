"""scikit-learn's estimators and pipelines, in pickles, skops files and MLflow folders."""

import importlib
import itertools
import math
import sys

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import skops.io
import xgboost
from sklearn import ensemble, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from batchinfer.jobs import Job, RejectedRowsError, SpecError

from .tables import (
    NUMBERS,
    around,
    assert_predicts_as,
    assert_same,
    categorical,
    frame,
    is_converted,
    matrix,
    score,
    target,
)

pytestmark = pytest.mark.filterwarnings("ignore", "error:The engine")
X, SIGNAL = frame()
NEW = frame(300, seed=1)[0]
NEW.loc[:3, "city"], NEW.loc[3:6, "branch"] = "Atlantis", 3


def prepared(encoder=None, scaler=None, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), scaler or preprocessing.StandardScaler())
    encoder = encoder or preprocessing.OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer(
        (numbers, NUMBERS[1:]), (encoder, ["city", "branch"]), remainder="passthrough", **options
    )


def saved(folder, model, kind="real", x=X):
    joblib.dump(model.fit(x, target(SIGNAL, kind)), folder / "model.joblib", compress=1)
    return folder / "model.joblib"


FILLED = make_pipeline(
    SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder(drop="first", handle_unknown="ignore")
)
ORDINAL = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
RARE = preprocessing.OneHotEncoder(max_categories=3, handle_unknown="infrequent_if_exist")
PIPELINES = {
    "logistic": ("classes3", prepared(), linear_model.LogisticRegression()),
    "ridge": ("real", prepared(RARE, preprocessing.RobustScaler()), linear_model.Ridge()),
    "network": ("classes2", prepared(scaler=preprocessing.MinMaxScaler()), MLPClassifier([8, 4], max_iter=20)),
    "forest": ("classes3", prepared(ORDINAL), ensemble.RandomForestClassifier(10)),
    "boosted": (
        "classes2",
        prepared(preprocessing.TargetEncoder()),
        ensemble.GradientBoostingClassifier(n_estimators=9),
    ),
    "filled": (
        "real",
        make_column_transformer((FILLED, ["city"]), ("passthrough", ["age"])),
        ensemble.ExtraTreesRegressor(5),
    ),
    "lightgbm": ("classes2", prepared(), lightgbm.LGBMClassifier(n_estimators=9, verbose=-1)),
    "sparse-xgboost": ("real", prepared(sparse_threshold=1), xgboost.XGBRegressor(n_estimators=9)),
    "search": ("real", prepared(), GridSearchCV(linear_model.Lasso(), {"alpha": [0.1, 0.01]})),
}
OTHERS = {
    "svc": ("classes3", prepared(), SVC()),
    "calibrated": ("classes2", prepared(), CalibratedClassifierCV(linear_model.RidgeClassifier())),
    "pca": ("real", prepared(), PCA(3), lightgbm.LGBMRegressor(n_estimators=5, verbose=-1)),
    "voting": (
        "real",
        ensemble.VotingRegressor(
            [
                ("some", make_pipeline(make_column_transformer(("passthrough", ["age"])), linear_model.Ridge())),
                ("all", make_pipeline(prepared(), linear_model.Ridge())),
            ]
        ),
    ),
    "neighbours": ("real", prepared(), KNeighborsRegressor()),
    "clusters": ("real", prepared(), KMeans(3)),
    "words": (
        "classes2",
        make_column_transformer((TfidfVectorizer(), "note"), ("passthrough", ["age"])),
        linear_model.LogisticRegression(),
    ),
}


@pytest.mark.parametrize("name", PIPELINES | OTHERS)
def test_a_pipeline(tmp_path, name):
    kind, *steps = (PIPELINES | OTHERS)[name]
    x, new = (each.assign(note=each.city.fillna("no") + " street") if name == "words" else each for each in (X, NEW))
    path = saved(tmp_path, model := make_pipeline(*steps), kind, x)
    assert is_converted(path) == (name in PIPELINES)
    assert_predicts_as(model, path, new)


@pytest.mark.parametrize("name", ["logistic", "calibrated"])
def test_numbers_in_a_csv_file_stay_numbers_to_an_encoder(tmp_path, name):
    kind, *steps = (PIPELINES | OTHERS)[name]
    path = saved(tmp_path, model := make_pipeline(*steps), kind)
    NEW.to_csv(tmp_path / "rows.csv", index=False)
    Job(input=tmp_path / "rows.csv", model=path, output=tmp_path / "out").run()
    assert_same(pq.read_table(tmp_path / "out")["probabilities"], model.predict_proba(NEW))


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("real", DecisionTreeRegressor()),
        ("classes2", ensemble.RandomForestClassifier(4)),
        ("classes3", ensemble.HistGradientBoostingClassifier(max_iter=9)),
        (
            "positive",
            ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=9, categorical_features=["city", "branch"]),
        ),
    ],
)
def test_no_row_is_on_the_other_side_of_a_threshold(tmp_path, kind, model):
    columns = list(X) if kind == "positive" else NUMBERS
    path = saved(tmp_path, model, kind, X[columns])
    if hasattr(model, "_predictors"):
        tests = [(at, node["num_threshold"]) for node in model._predictors[0][0].nodes for at in range(4)]
    else:
        tree = getattr(model, "estimators_", [model])[0].tree_
        tests = zip(tree.feature, tree.threshold, strict=True)
    x = around(NEW, [(NUMBERS[at], value) for at, value in tests if at >= 0 and np.isfinite(value)])[columns]
    assert is_converted(path)
    assert_predicts_as(model, path, x)


def test_shap_values_are_shapleys_by_their_definition(tmp_path):
    path = saved(tmp_path, model := ensemble.RandomForestClassifier(3, max_depth=7), "classes2", X[NUMBERS].fillna(0))
    x = NEW[NUMBERS].fillna(0)[:5]

    def worth(tree, row, known, node=0):
        left, right, covers = tree.children_left[node], tree.children_right[node], tree.weighted_n_node_samples
        if left < 0:
            return tree.value[node, 0, 1]
        if tree.feature[node] in known:
            return worth(
                tree, row, known, left if np.float32(row[tree.feature[node]]) <= tree.threshold[node] else right
            )
        return sum(covers[each] * worth(tree, row, known, each) for each in (left, right)) / covers[node]

    def shapley(row, feature):
        befores = [order[: order.index(feature)] for order in itertools.permutations(range(4))]
        gains = (
            worth(each.tree_, row, {*known, feature}) - worth(each.tree_, row, known)
            for known in befores
            for each in model.estimators_
        )
        return sum(gains) / math.factorial(4) / 3

    assert_same(
        score(path, x, explain="all")["contributions"], [[shapley(row, at) for at in range(4)] for row in x.to_numpy()]
    )


def test_a_pipelines_contributions_go_to_its_own_columns(tmp_path):
    path = saved(tmp_path, model := make_pipeline(*PIPELINES["boosted"][1:]), "classes2")
    scores = score(path, NEW, explain="all")
    assert scores["contributions"].type.names == list(X)
    assert_same(
        matrix(scores["contributions"]).sum(axis=1) + scores["baseline"].to_numpy(), model.decision_function(NEW)
    )


def test_rows_that_the_library_would_refuse_are_rejected(tmp_path):
    steps = make_column_transformer((preprocessing.OneHotEncoder(), ["branch"]), ("passthrough", ["ratio"]))
    path = saved(tmp_path, make_pipeline(steps, linear_model.LogisticRegression()), "classes2", X.fillna({"ratio": 0}))
    with pytest.raises(RejectedRowsError) as caught:
        Job(model=path).score({"branch": [7, 8, 7, 7, None], "ratio": [1.0, 1.0, None, np.nan, 1.0]})
    reasons = caught.value.errors
    assert (
        list(reasons) == [1, 2, 3, 4]
        and "never seen" in reasons[1]
        and "is null" in reasons[2]
        and "is NaN" in reasons[3]
    )


def test_plain_text_and_skops(tmp_path):
    texts = (X.city.fillna("no") + " street").tolist()
    model = make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression()).fit(
        texts, target(SIGNAL, "classes2") > 0
    )
    skops.io.dump(model, tmp_path / "model.skops")
    assert_predicts_as(model, tmp_path / "model.skops", pd.DataFrame({"body": texts}), texts, inputs={"x": "body"})


def test_a_pickles_own_code_is_found_beside_the_job_and_counts_in_its_fingerprint(tmp_path, monkeypatch):
    (tmp_path / "my_features.py").write_text("def doubled(x):\n    return x * 2\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        step = preprocessing.FunctionTransformer(importlib.import_module("my_features").doubled)
        saved(tmp_path, model := make_pipeline(step, linear_model.Ridge()), x=X[["age"]])
    del sys.modules["my_features"]
    NEW.to_csv(tmp_path / "rows.csv")
    (tmp_path / "job.yaml").write_text("{input: rows.csv, model: model.joblib, output: out}")
    Job.from_yaml(tmp_path / "job.yaml").run()
    assert_same(pq.read_table(tmp_path / "out")["prediction"], model.predict(NEW[["age"]]))
    (tmp_path / "my_features.py").write_text("def doubled(x):\n    return x * 20\n")
    with pytest.raises(SpecError, match="my_features"):
        Job.from_yaml(tmp_path / "job.yaml").run()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.pkl", {"model": 1}, "holds a dict, which has no `predict`"),
        ("model.pkl", linear_model.Ridge(), "not been fitted"),
        ("model.bin", linear_model.Ridge(), "model.bin"),
    ],
)
def test_what_is_no_model_is_refused(tmp_path, name, content, message):
    joblib.dump(content, tmp_path / name)
    with pytest.raises(SpecError, match=message):
        score(tmp_path / name, NEW)


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("mlflow")


def test_mlflow_folders(tmp_path, mlflow):
    pipeline = make_pipeline(*PIPELINES["logistic"][1:]).fit(X, target(SIGNAL, "classes3"))
    mlflow.sklearn.save_model(pipeline, "pipeline", pip_requirements=[], serialization_format="cloudpickle")
    assert is_converted(tmp_path / "pipeline")
    assert_predicts_as(pipeline, tmp_path / "pipeline", NEW)
    booster = xgboost.XGBRegressor(n_estimators=5).fit(X[NUMBERS].to_numpy(), SIGNAL)
    mlflow.xgboost.save_model(
        booster, "booster", pip_requirements=[], signature=mlflow.models.infer_signature(X[NUMBERS])
    )
    assert_predicts_as(booster, tmp_path / "booster", NEW, NEW[NUMBERS].to_numpy())


def test_any_other_flavor_is_run_by_mlflow(tmp_path, mlflow):
    class Rule(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            return pd.DataFrame({"label": model_input.city + "!", "twice": model_input.age * 2})

    x = NEW[["age", "city"]].dropna()
    mlflow.pyfunc.save_model(
        "rule", python_model=Rule(), pip_requirements=[], signature=mlflow.models.infer_signature(x)
    )
    expected = Rule().predict(None, x).to_dict("records")
    assert score(tmp_path / "rule", x.astype(str))["prediction"].to_pylist() == expected


def leaving_categories(scaler):
    return make_column_transformer((scaler, NUMBERS), remainder="passthrough").set_output(transform="pandas")


LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)
XGBOOST = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True)
AROUND_BOOSTERS = {
    "scaled": make_pipeline(leaving_categories(preprocessing.StandardScaler()), XGBOOST),
    "powers": make_pipeline(leaving_categories(preprocessing.PowerTransformer()), LIGHTGBM),
    "calibrated": CalibratedClassifierCV(LIGHTGBM, cv=2),
    "stacked": ensemble.StackingClassifier([("one", LIGHTGBM), ("other", XGBOOST)], cv=2),
    "target": TransformedTargetRegressor(lightgbm.LGBMRegressor(n_estimators=5, verbose=-1)),
}


@pytest.mark.parametrize("name", AROUND_BOOSTERS)
def test_a_booster_inside_gets_its_categories(tmp_path, name):
    path, new = saved(tmp_path, model := AROUND_BOOSTERS[name], "classes2", categorical(X)), frame(300, seed=1)[0]
    assert is_converted(path) == (name == "scaled")
    assert_predicts_as(model, path, new, categorical(new))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: CalibratedClassifierCV(inner, cv=2),
        lambda inner: ensemble.VotingClassifier([("a", inner)], voting="soft"),
    ],
    ids=["calibrated", "voting"],
)
def test_catboost_inside_gives_the_names(tmp_path, wrap):
    inner = catboost.CatBoostClassifier(iterations=5, verbose=0, allow_writing_files=False, cat_features=("branch",))
    path = saved(tmp_path, model := wrap(inner), "classes2", X[["age", "branch"]])
    assert_predicts_as(model, path, NEW, NEW[["age", "branch"]])


def test_a_frozen_pipeline_that_is_calibrated(tmp_path):
    inner = make_pipeline(prepared(), linear_model.RidgeClassifier()).fit(X, target(SIGNAL, "classes2"))
    path = saved(tmp_path, model := CalibratedClassifierCV(FrozenEstimator(inner)), "classes2")
    assert_predicts_as(model, path, NEW)


@pytest.mark.parametrize("last", [linear_model.Ridge(), KNeighborsRegressor()])
@pytest.mark.parametrize(
    "column",
    [
        pytest.param(X.city.astype(object).where(X.city.notna(), None), id="none-is-a-category"),
        pytest.param(X.branch % 1000 + 2**60, id="float64-would-merge-them"),
        pytest.param(pd.to_datetime(X.branch % 1000, unit="D"), id="dates"),
    ],
)
def test_odd_categories_of_an_encoder(tmp_path, column, last):
    x, encoder = X[["net income"]].assign(odd=column), preprocessing.OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(make_column_transformer((encoder, ["odd"]), remainder=preprocessing.StandardScaler()), last)
    assert_predicts_as(model, saved(tmp_path, model, x=x), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scaler_before_trees_rounds_as_it_does_in_the_library(tmp_path, dtype):
    x, new = (each[NUMBERS].round(1).astype(dtype) for each in (X, NEW))
    model = make_pipeline(preprocessing.StandardScaler(), xgboost.XGBRegressor(n_estimators=30)).fit(x, SIGNAL)
    joblib.dump(model, path := tmp_path / "model.joblib")
    assert_predicts_as(model, path, new)
    folder = tmp_path / "scores"
    new.to_parquet(tmp_path / "rows.parquet")
    Job(input=tmp_path / "rows.parquet", model=path, output=folder).run()
    assert_same(pq.read_table(folder)["prediction"], model.predict(new))
