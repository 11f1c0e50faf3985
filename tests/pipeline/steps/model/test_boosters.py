"""LightGBM, XGBoost and CatBoost, from their own files."""

import json

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xgboost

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

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? with a", "error:The engine")
X, SIGNAL = frame()
NEW = frame(300, seed=1)[0]
SMALL = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 5, "min_data_per_group": 5, "cat_smooth": 1}


def lightgbm_file(folder, x, y, rounds=15, options=(), **parameters):
    booster = lightgbm.train(SMALL | parameters, lightgbm.Dataset(x, y, **dict(options)), rounds)
    booster.save_model(folder / "model.txt")
    return booster, folder / "model.txt"


def assert_explains_as(path, x, expected, tolerance=1e-6):
    """`expected` is [rows, targets and features], with each target's baseline after its features."""
    scores = score(path, x, explain="all")
    found = np.column_stack([matrix(scores["contributions"]), scores["baseline"]])
    expected = expected.reshape(len(x), -1, found.shape[1])
    chosen = scores["prediction"].to_numpy() if expected.shape[1] > 1 else 0
    np.testing.assert_allclose(found, expected[np.arange(len(x)), chosen], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("real", {"objective": "regression"}),
        ("real", {"objective": "regression", "reg_sqrt": True}),
        ("real", {"objective": "quantile", "zero_as_missing": True}),
        ("real", {"objective": "huber", "use_missing": False}),
        ("real", {"objective": "regression", "boosting": "dart"}),
        ("real", {"objective": "regression", "min_data_in_leaf": 400}),
        ("positive", {"objective": "poisson"}),
        ("positive", {"objective": "tweedie", "num_leaves": 100}),
        ("share", {"objective": "cross_entropy"}),
        ("share", {"objective": "cross_entropy_lambda"}),
        ("classes2", {"objective": "binary", "sigmoid": 0.7}),
        ("classes2", {"objective": "binary", "boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6}),
        ("classes3", {"objective": "multiclass", "num_class": 3}),
        ("classes3", {"objective": "multiclassova", "num_class": 3}),
    ],
)
def test_lightgbm(tmp_path, kind, parameters):
    booster, path = lightgbm_file(tmp_path, categorical(X), target(SIGNAL, kind), **parameters)
    splits = booster.trees_to_dataframe().query("decision_type == '<='")
    x = around(
        NEW,
        [
            (name.replace("t_i", "t i"), float(at))
            for name, at in zip(splits.split_feature, splits.threshold, strict=True)
            if at < 1e30
        ],
    )
    x.loc[:5, "city"], x.loc[5:9, "branch"], x.loc[9:14, "often_zero"] = (
        "Atlantis",
        3,
        [np.nan, 1e-36, -1e-36, np.inf, -np.inf, -0.0],
    )
    scores, expected = score(path, x), booster.predict(categorical(x))
    assert is_converted(path)
    if kind.startswith("classes"):
        expected = np.column_stack([1 - expected, expected]) if expected.ndim == 1 else expected
        assert scores["prediction"].to_pylist() == expected.argmax(axis=1).tolist()
    assert_same(scores["probabilities" if kind.startswith("classes") else "prediction"], expected, 1e-9)
    shap = booster.predict(categorical(x[:100]), pred_contrib=True)
    assert_explains_as(path, x[:100], shap / (15 if parameters.get("boosting") == "rf" else 1), 1e-9)


@pytest.mark.parametrize("ordered", [False, True])
def test_lightgbm_finds_whose_categories_its_lists_are(tmp_path, ordered):
    """A column of codes has no list, and an ordered category is not split as one."""

    def typed(x):
        size = pd.Categorical(
            np.where(x.age > 60, "large", np.where(x.age > 35, "medium", "small")),
            ["small", "medium", "large"],
            ordered,
        )
        return categorical(x).assign(age=size, ratio=(x.ratio.abs() * 4).fillna(-1))

    options = {"categorical_feature": ["ratio", "city", "branch", *["age"] * (not ordered)]}
    booster, path = lightgbm_file(tmp_path, typed(X), SIGNAL, options=options)
    assert is_converted(path)
    assert_same(score(path, typed(NEW).astype({"age": str, "branch": int}))["prediction"], booster.predict(typed(NEW)))


def test_the_best_iteration_and_a_wrappers_classes(tmp_path):
    labels = np.array(["stay", "churn"])[target(SIGNAL, "classes2")]
    model = lightgbm.LGBMClassifier(n_estimators=300, learning_rate=0.5, verbose=-1)
    model.fit(
        categorical(X)[:400],
        labels[:400],
        eval_set=[(categorical(X)[400:], labels[400:])],
        callbacks=[lightgbm.early_stopping(5, verbose=False)],
    )
    joblib.dump(model, tmp_path / "model.joblib")
    assert model.best_iteration_ < 100 and is_converted(tmp_path / "model.joblib")
    assert_predicts_as(model, tmp_path / "model.joblib", NEW, categorical(NEW))


def test_linear_trees_run_in_lightgbm(tmp_path):
    booster, path = lightgbm_file(
        tmp_path, categorical(X), target(SIGNAL, "classes2"), objective="binary", linear_tree=True
    )
    assert not is_converted(path)
    assert_same(matrix(score(path, NEW)["probabilities"])[:, 1], booster.predict(categorical(NEW)))
    with pytest.raises(SpecError, match=r"Cannot explain .*linear trees"):
        score(path, NEW, explain=3)


@pytest.mark.parametrize("linear_tree", [False, True])
def test_features_with_no_names(tmp_path, linear_tree):
    booster, path = lightgbm_file(tmp_path, X[NUMBERS].to_numpy(), SIGNAL, linear_tree=linear_tree)
    x, expected = NEW[NUMBERS].set_axis(["f1", "f2", "f3", "f10"], axis=1), booster.predict(NEW[NUMBERS].to_numpy())
    assert_same(score(path, x, inputs={"x": "f*"})["prediction"], expected)
    assert_same(score(path, pd.DataFrame({"v": list(x.to_numpy())}), inputs={"x": "v"})["prediction"], expected)
    with pytest.raises(SpecError, match=r"does not know the names of its 4 features.*inputs: \{x: "):
        score(path, x)
    with pytest.raises(SpecError, match=r"takes 4 features, but model\.inputs\.x gives 2"):
        score(path, x, inputs={"x": ["f1", "f2"]})
    if not linear_tree:
        assert score(path, x, inputs={"x": "f*"}, explain="all")["contributions"].type.names == list(x)
        assert score(path, x, inputs={"x": "f*"}, explain=9)["reasons"][0].values.field(
            "feature"
        ).sort().to_pylist() == sorted(x)


def test_reasons_are_the_largest_and_outputs_can_be_renamed(tmp_path):
    booster, path = lightgbm_file(tmp_path, categorical(X), SIGNAL)
    scores = score(path, NEW, explain=3, outputs={"risk": "prediction", "raw": "margin"})
    assert scores.column_names == ["risk", "raw", "reasons"]
    for reasons, own in zip(
        scores["reasons"].to_pylist(), booster.predict(categorical(NEW), pred_contrib=True), strict=True
    ):
        largest = sorted(zip(booster.feature_name(), own, strict=False), key=lambda pair: -abs(pair[1]))[:3]
        assert [tuple(each.values()) for each in reasons] == [(name, pytest.approx(value)) for name, value in largest]


@pytest.mark.parametrize("linear_tree", [False, True])
def test_a_job_from_csv(tmp_path, linear_tree):
    booster, path = lightgbm_file(tmp_path, categorical(X), SIGNAL, linear_tree=linear_tree)
    NEW.assign(id=range(len(NEW))).rename(columns=str.upper).to_csv(tmp_path / "rows.csv", index=False, sep=";")
    result = Job(input=tmp_path / "rows.csv", model=path, output={"path": tmp_path / "out", "keep": "ID"}).run()
    assert (
        not result.notes
        and ("/" in json.loads((tmp_path / "out.job/history.json").read_text())["entries"][0]["worker"]) != linear_tree
    )
    assert_same(pq.read_table(tmp_path / "out")["prediction"], booster.predict(categorical(NEW)))


def test_a_missing_feature_is_named(tmp_path):
    _, path = lightgbm_file(tmp_path, categorical(X), SIGNAL)
    with pytest.raises(SpecError, match=r"feature that the data lacks, 'ratio'.*Did you mean 'ration'"):
        score(path, NEW.rename(columns={"ratio": "ration"}))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("real", {"objective": "reg:squarederror"}),
        ("real", {"objective": "reg:absoluteerror", "booster": "dart", "rate_drop": 0.3}),
        ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("positive", {"objective": "count:poisson", "max_cat_to_onehot": 10}),
        ("positive", {"objective": "reg:tweedie", "num_parallel_tree": 3, "subsample": 0.7}),
        ("share", {"objective": "reg:logistic", "gamma": 0.05}),
        ("classes2", {"objective": "binary:logistic"}),
        ("classes3", {"objective": "multi:softprob"}),
        ("classes3", {"objective": "multi:softmax", "max_depth": 9}),
    ],
)
def test_xgboost(tmp_path, suffix, kind, parameters):
    kinds, y, given = (
        xgboost.XGBClassifier if "class" in kind else xgboost.XGBRegressor,
        target(SIGNAL, kind),
        categorical(X),
    )
    model = kinds(
        n_estimators=40, enable_categorical=True, early_stopping_rounds=2, learning_rate=0.6, n_jobs=1, **parameters
    )
    model.fit(given[:400], y[:400], eval_set=[(given[400:], y[400:])], verbose=False).save_model(
        path := tmp_path / f"m.{suffix}"
    )
    splits = model.get_booster().trees_to_dataframe().dropna(subset="Split")
    x = around(NEW, [each for each in zip(splits.Feature, splits.Split, strict=True) if each[0] in NUMBERS])
    assert_predicts_as(model, path, x, categorical(x))
    assert is_converted(path)
    if "quantile_alpha" not in parameters:
        rows, rounds = xgboost.DMatrix(categorical(NEW), enable_categorical=True), (0, model.best_iteration + 1)
        assert_explains_as(
            path, NEW, model.get_booster().predict(rows, pred_contribs=True, iteration_range=rounds), 1e-4
        )


def test_xgboost_refuses_an_unseen_category_and_keeps_its_own_missing_value(tmp_path):
    model = xgboost.XGBRegressor(n_estimators=9, enable_categorical=True, missing=0.0).fit(categorical(X), SIGNAL)
    joblib.dump(model, path := tmp_path / "model.pkl")
    assert_predicts_as(model, path, NEW, categorical(NEW))
    with pytest.raises(RejectedRowsError, match="'city' holds a category that the model has never seen"):
        score(path, NEW.replace({"city": {"Lima": "Quito"}}))


def test_categories_outside_ascii(tmp_path):
    x, new = (each.replace({"city": {"Bern": "Bärn", "Kyiv": "Kyïv"}}) for each in (X, NEW))
    booster, path = lightgbm_file(tmp_path, categorical(x), SIGNAL)
    assert_same(score(path, new)["prediction"], booster.predict(categorical(new)))
    model = xgboost.XGBRegressor(n_estimators=9, enable_categorical=True).fit(categorical(x), SIGNAL)
    model.save_model(path := tmp_path / "model.json")
    assert_predicts_as(model, path, new, categorical(new))
    with pytest.raises(RejectedRowsError, match="'city' holds a category that the model has never seen"):
        score(path, new.replace({"city": {"Pune": "Pu"}}))
    model.fit(categorical(X.assign(city=np.resize(["Київ", "Львів", "Ялта"], len(X)))), SIGNAL).save_model(path)
    with pytest.raises(SpecError, match="XGBoost lost some categories of city"):
        score(path, new)


@pytest.mark.parametrize("parameters", [{"booster": "gblinear"}, {"multi_strategy": "multi_output_tree"}])
def test_xgboost_runs_what_we_do_not_convert(tmp_path, parameters):
    model = xgboost.XGBClassifier(n_estimators=5, **parameters).fit(X[NUMBERS], target(SIGNAL, "classes3"))
    model.save_model(path := tmp_path / "model.json")
    assert not is_converted(path)
    assert_predicts_as(model, path, NEW, NEW[NUMBERS])


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("real", {}),
        ("real", {"nan_mode": "Max", "grow_policy": "Lossguide"}),
        ("positive", {"loss_function": "Poisson", "depth": 8}),
        ("classes2", {}),
        ("classes3", {"grow_policy": "Depthwise"}),
        ("classes3", {"depth": 3}),
    ],
)
def test_catboost(tmp_path, kind, parameters):
    y, kinds = target(SIGNAL, kind), catboost.CatBoostClassifier if "class" in kind else catboost.CatBoostRegressor
    model = kinds(iterations=20, verbose=0, allow_writing_files=False, thread_count=1, **parameters).fit(X[NUMBERS], y)
    model.save_model(path := tmp_path / "model.cbm")
    x = around(
        NEW, [(NUMBERS[at], each) for at, own in model.get_borders().items() for each in own if abs(each) < 1e30]
    )
    assert_predicts_as(model, path, x, x[NUMBERS])
    assert is_converted(path)
    if parameters.get("grow_policy") == "Lossguide":  # its own values do not add up to its prediction
        found = score(path, NEW, explain="all")
        assert_same(matrix(found["contributions"]).sum(axis=1) + found["baseline"], model.predict(NEW[NUMBERS]))
    else:
        assert_explains_as(path, NEW, model.get_feature_importance(catboost.Pool(NEW[NUMBERS]), "ShapValues"))


def test_catboost_counts_its_own_categories(tmp_path):
    x, new, y = X.fillna({"city": "?"}), NEW.fillna({"city": "?"}), np.array(["no", "yes"])[target(SIGNAL, "classes2")]
    model = catboost.CatBoostClassifier(iterations=9, verbose=0, allow_writing_files=False).fit(
        x, y, ["city", "branch"]
    )
    model.save_model(path := tmp_path / "model.cbm")
    assert not is_converted(path)
    assert_predicts_as(model, path, new)
    assert_explains_as(
        path, new, model.get_feature_importance(catboost.Pool(new, cat_features=["city", "branch"]), "ShapValues")
    )


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("name", ["model.txt", "model.json", "model.ubj", "model.cbm", "model.pkl"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, share):
    path, (booster, _) = tmp_path / name, lightgbm_file(tmp_path, X[NUMBERS], SIGNAL)
    if name.endswith(("json", "ubj")):
        xgboost.XGBRegressor(n_estimators=3).fit(X[NUMBERS], SIGNAL).save_model(path)
    elif name.endswith("cbm"):
        catboost.CatBoostRegressor(iterations=3, verbose=0, allow_writing_files=False).fit(
            X[NUMBERS], SIGNAL
        ).save_model(path)
    elif name.endswith("pkl"):
        joblib.dump(booster, path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(SpecError, match=f"Cannot load .*{name}: it is (damaged|cut short)"):
        score(path, NEW)


def test_windows_line_ends_and_a_missing_library(tmp_path, monkeypatch):
    booster, path = lightgbm_file(tmp_path, categorical(X), SIGNAL)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    with monkeypatch.context() as patch, pytest.raises(SpecError, match=r"pip install 'batchinfer\[lightgbm\]'"):
        patch.setattr("batchinfer.runtime.importers.define.find_spec", lambda name: None)
        score(path, NEW)
    assert_same(score(path, NEW)["prediction"], booster.predict(categorical(NEW)))


def test_a_conversion_that_differs_gives_way_to_the_library(tmp_path, monkeypatch):
    booster, path = lightgbm_file(tmp_path, categorical(X), SIGNAL)
    monkeypatch.setattr("batchinfer.runtime.importers.boosters.lightgbm.bits", lambda words: [0])
    with pytest.warns(UserWarning, match="The engine differs from LightGBM"):
        scores = score(path, NEW, explain="all")
    assert_same(scores["prediction"], booster.predict(categorical(NEW)))
    assert_same(scores["contributions"], booster.predict(categorical(NEW), pred_contrib=True)[:, :-1])


QUIET = {"iterations": 9, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (lightgbm.LGBMClassifier(objective="cross_entropy", n_estimators=5, verbose=-1), "model.pkl"),
        (lightgbm.LGBMRegressor(objective="binary", n_estimators=5, verbose=-1), "model.pkl"),
        (xgboost.XGBClassifier(objective="reg:logistic", n_estimators=5), "model.json"),
        (xgboost.XGBClassifier(objective="binary:logitraw", n_estimators=5), "model.pkl"),
        (xgboost.XGBClassifier(objective="binary:hinge", n_estimators=5), "model.pkl"),
        (xgboost.XGBRegressor(objective="binary:logistic", n_estimators=5), "model.json"),
    ],
)
def test_a_wrapper_and_not_its_objective_says_whether_it_classifies(tmp_path, model, name):
    model.fit(X[NUMBERS], target(SIGNAL, "classes2"))
    model.save_model(tmp_path / name) if name.endswith("json") else joblib.dump(model, tmp_path / name)
    assert_predicts_as(model, tmp_path / name, NEW, NEW[NUMBERS])


@pytest.mark.parametrize("categories", [[], ["branch"]])
def test_catboosts_own_threshold(tmp_path, categories):
    columns = NUMBERS + categories
    model = catboost.CatBoostClassifier(**QUIET).fit(X[columns], target(SIGNAL, "classes2"), categories)
    model.set_probability_threshold(0.8)
    model.save_model(path := tmp_path / "model.cbm")
    assert_predicts_as(model, path, NEW, NEW[columns])


def test_catboost_with_flags_for_categories_and_with_text(tmp_path):
    x = pd.DataFrame({"is_zero": X.often_zero == 0, "note": X.city.fillna("no") + " street " + X.branch.astype(str)})
    model = catboost.CatBoostClassifier(**QUIET).fit(x, target(SIGNAL, "classes2"), ["is_zero"], ["note"])
    model.save_model(path := tmp_path / "model.cbm")
    assert_predicts_as(model, path, x)
    rows = catboost.Pool(x, cat_features=["is_zero"], text_features=["note"])
    assert_explains_as(path, x, model.get_feature_importance(rows, "ShapValues"))


def test_catboosts_json_is_named(tmp_path):
    catboost.CatBoostRegressor(**QUIET).fit(X[NUMBERS], SIGNAL).save_model(path := tmp_path / "model.json", "json")
    with pytest.raises(SpecError, match=r"CatBoost's JSON\. Save the model as \.cbm"):
        score(path, NEW)


def test_categories_that_float64_would_merge(tmp_path):
    x, new = (each.assign(branch=each.branch % 1000 + 2**60) for each in (X, NEW))
    booster, path = lightgbm_file(tmp_path, categorical(x), SIGNAL)
    new["branch"] = new.branch.astype("Int64").mask(new.age < 25)
    assert_same(score(path, new)["prediction"], booster.predict(categorical(new)))
