"""Exports give what the library that trained them gives, with rewrites and without."""

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import impute, linear_model, multiclass, neighbors, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

from batchinfer.runtime import load_graph

RNG = np.random.default_rng(0)
X, ROWS = RNG.standard_normal((150, 4), np.float32), RNG.standard_normal((30, 4), np.float32)
TWO, THREE = np.where(X[:, 0] + X[:, 1] > 1, 8, 5), np.array([9, 4, 6])[np.digitize(X[:, 2], [-0.5, 0.5])]
TEXTS = [
    "The café is a GOOD place, I think",
    "ÉCOLE naïve straße İstanbul ΟΔΟΣ",
    "bad  dull\nfilm of the year",
    "Привет мир 東京 x_1 42",
    "good film, the good plot",
    "the",
]
NEW_TEXTS = [*TEXTS, "", "a", "CAFÉ école good a place", "οδος МИР the film of year!"]


def results(bench, model, rows):
    """Each column as an array."""
    bench.save(model)
    rows = rows if isinstance(rows, pa.Table) else pa.table({model.graph.input[0].name: rows})
    scorer = bench.open(rows)
    tuned, plain = (
        [
            np.array([list(cell.values()) if isinstance(cell, dict) else cell for cell in column.to_pylist()])
            for column in score(rows).table.columns
        ]
        for score in (scorer.score, scorer.score_plainly)
    )
    for a, b in zip(tuned, plain, strict=True):
        assert np.allclose(a, b, atol=1e-5) if a.dtype.kind == "f" else np.array_equal(a, b)
    return tuned


def lists(x):
    return pa.FixedSizeListArray.from_arrays(pa.array(x.ravel(), from_pandas=True), x.shape[1])


def assert_counts_alike(bench, vectorizer, texts, **options):
    model = to_onnx(vectorizer, initial_types=[("text", StringTensorType([None, 1]))], options=options)
    [found] = results(bench, model, texts)
    np.testing.assert_allclose(found, vectorizer.transform(texts).toarray(), atol=1e-6)


@pytest.mark.filterwarnings("ignore:The conversion of CountVectorizer")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": False, "stop_words": "english", "binary": True},
        {"ngram_range": (1, 3), "sublinear_tf": True},
        {"ngram_range": (1, 2), "max_df": 0.3},
        {"ngram_range": (2, 2), "token_pattern": r"(?u)\b\w+\b"},
        {"ngram_range": (1, 2), "analyzer": "char"},
    ],
    ids=str,
)
def test_text_is_counted_in_any_script(bench, options):
    assert_counts_alike(bench, TfidfVectorizer(**options).fit(TEXTS), NEW_TEXTS)


def test_a_normalizer_inside_a_scan(bench):
    assert_counts_alike(bench, CountVectorizer().fit(TEXTS), NEW_TEXTS, keep_empty_string=True)


@pytest.mark.parametrize("stop_words", [None, "english"])
def test_n_grams_skip_english_stop_words_if_training_did(bench, stop_words):
    words = [f"{a}{b}x" for a in "bcdfghjklmnpqrs" for b in "bcdfghjklmnpqrs"]
    texts = [f"{a} of the {b} {c}" for a, b, c in zip(words, words[1:], words[2:], strict=False)]
    vectorizer = CountVectorizer(ngram_range=(1, 2), stop_words=stop_words).fit(texts)
    assert_counts_alike(bench, vectorizer, [*texts[:3], "bbx whereas bcx", "bbx unknown bcx"])


def test_n_grams_skip_the_stop_words_that_an_older_export_lists(bench):
    vectorizer = CountVectorizer(ngram_range=(1, 2), stop_words=["the", "is"]).fit(TEXTS)
    vectorizer.stop_words_ = {"rare", "rare film"}
    assert_counts_alike(bench, vectorizer, [*NEW_TEXTS, "good rare film"])


@pytest.mark.parametrize(
    ("norm", "dtype"), [("l1", "f4"), ("l2", "f4"), ("max", "f4"), ("l1", "f8"), ("l2", "f8")], ids=str
)
def test_normalizer_before_support_vectors(bench, norm, dtype):
    x, rows = X.astype(dtype), np.vstack([ROWS, 0 * ROWS[:1], -abs(ROWS[:1])]).astype(dtype)
    last = svm.SVR() if dtype == "f4" else linear_model.Ridge()
    pipeline = make_pipeline(preprocessing.Normalizer(norm), last).fit(x, x[:, 0])
    [found] = results(bench, to_onnx(pipeline, x[:1]), lists(rows))
    np.testing.assert_allclose(found, pipeline.predict(rows), atol=1e-5)


@pytest.mark.parametrize(
    "steps",
    [
        [impute.KNNImputer(n_neighbors=3)],
        [preprocessing.StandardScaler(), impute.KNNImputer()],
        [preprocessing.MinMaxScaler(clip=True), impute.SimpleImputer()],
    ],
    ids=["knn", "scaled-knn", "clipped"],
)
def test_nulls_reach_an_imputer(bench, steps):
    x, rows = (np.where(np.random.default_rng(1).random(each.shape) < 0.2, np.nan, each) for each in (X, ROWS))
    rows[0] = np.nan
    pipeline = make_pipeline(*steps, linear_model.LogisticRegression()).fit(x, THREE)
    labels, probabilities = results(bench, to_onnx(pipeline, x[:1]), lists(rows))
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(rows), atol=1e-5)
    assert labels.tolist() == pipeline.predict(rows).tolist()


def test_text_categories_and_gaps_side_by_side(bench):
    table = pd.DataFrame({"text": TEXTS, "kind": [*"abcabc"]}, dtype=object)
    table["size"] = np.float32([1, 2, np.nan, 4, 5, 9])
    columns = make_column_transformer(
        (TfidfVectorizer(), "text"), (preprocessing.OneHotEncoder(), ["kind"]), (impute.KNNImputer(), ["size"])
    )
    pipeline = make_pipeline(columns, linear_model.LogisticRegression()).fit(table, [0, 1, 1, 0, 1, 0])
    _, probabilities = results(bench, to_onnx(pipeline, table[:1]), pa.table(table))
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(table), atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("classifier", "y"),
    [
        (svm.SVC(), TWO),
        (neighbors.KNeighborsClassifier(weights="distance"), THREE),
        (neighbors.RadiusNeighborsClassifier(3.0, weights="distance"), THREE),
        (multiclass.OneVsOneClassifier(svm.LinearSVC()), THREE),
        (multiclass.OneVsOneClassifier(svm.LinearSVC()), THREE.astype(str)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_classifiers(bench, classifier, y):
    labels, scores = results(bench, to_onnx(classifier.fit(X, y), X[:1]), lists(ROWS))
    assert labels.ravel().tolist() == classifier.predict(ROWS).tolist()
    expected = getattr(classifier, "predict_proba", None) or classifier.decision_function
    np.testing.assert_allclose(scores[:, 1] if y is TWO else scores, expected(ROWS), atol=1e-5)


@pytest.mark.parametrize(
    ("y", "options", "corrections"),
    [
        (TWO // 8, {}, []),
        (TWO, {}, ["two classes"]),
        (TWO.astype(str), {"boost_from_average": True}, ["base values"]),
        (TWO, {"loss_function": "MultiClass"}, ["two classes"]),
        (THREE, {}, []),
    ],
)
def test_catboost(bench, y, options, corrections):
    quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    classifier = pytest.importorskip("catboost").CatBoostClassifier(iterations=8, depth=2, **quiet, **options).fit(X, y)
    path = bench.folder / "it.onnx"
    classifier.save_model(path, format="onnx")
    labels, probabilities = results(bench, onnx.load(path), lists(ROWS))
    np.testing.assert_allclose(probabilities, classifier.predict_proba(ROWS), atol=1e-5)
    assert labels.tolist() == classifier.predict(ROWS).ravel().tolist()
    assert list(load_graph(path).corrections) == corrections
