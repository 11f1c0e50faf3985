"""Default exports of scikit-learn, bound with no options."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from batchinfer.pipeline.rows.findings import Findings

PEOPLE = pd.DataFrame(
    {
        "net income": np.float32([1, 2, 3, 4, 5, 6]),
        "1st age": [20, 30, 40, 50, 60, 70],
        "height": np.float32([3, 1, 2, 1, 3, 2]),
        "month": ["may", "jun", "may", "jul", "jun", "may"],
        "floor": [1, 2, 9, 1, 2, 9],
    }
)


@pytest.fixture(scope="module")
def pipeline(module_bench):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["net income", "1st age"]),
        (StandardScaler(), ["height"]),
        (OneHotEncoder(handle_unknown="ignore"), ["month"]),
        (OneHotEncoder(), ["floor"]),
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(PEOPLE, list("bacbac"))
    module_bench.save(to_onnx(pipeline, PEOPLE))
    return pipeline


def changed(**columns):
    table = pa.table(PEOPLE).to_pydict()
    return {name: [*columns.get(name, []), *cells[len(columns.get(name, [])) :]] for name, cells in table.items()}


def probabilities(scored):
    return [[row[label] for label in "abc"] for row in scored.table["output_probability"].to_pylist()]


def test_each_probability_is_under_its_own_label(module_bench, pipeline):
    scored = module_bench.score(PEOPLE)
    np.testing.assert_allclose(probabilities(scored), pipeline.predict_proba(PEOPLE), atol=1e-5)
    assert scored.table["output_label"].to_pylist() == list(pipeline.predict(PEOPLE))
    assert not scored.findings


def test_a_zipmaps_classes_label_what_is_applied_to_it(module_bench, pipeline):
    best = module_bench.values(PEOPLE, outputs={"best": {"tensor": "output_probability", "apply": "argmax"}})
    assert best == list(pipeline.predict(PEOPLE))


def test_nulls_are_imputed_only_in_the_columns_that_have_an_imputer(module_bench, pipeline):
    rows = changed(**{"net income": [None], "1st age": [20, None], "height": [3, 1, None]})
    scored = module_bench.score(rows)
    assert list(scored.errors) == [2]
    np.testing.assert_allclose(probabilities(scored), pipeline.predict_proba(pd.DataFrame(rows).drop(2)), atol=1e-5)


@pytest.mark.parametrize("encode", [pa.array, lambda cells: pa.array(cells).dictionary_encode()])
def test_an_unseen_category_gets_the_models_answer_and_a_suggestion(module_bench, pipeline, encode):
    rows = changed(month=["May", "june", "May"])
    scored = module_bench.score(rows | {"month": encode(rows["month"])})
    np.testing.assert_allclose(probabilities(scored), pipeline.predict_proba(pd.DataFrame(rows)), atol=1e-5)
    [line] = scored.findings.lines()
    assert line.startswith("'month': 3 rows")
    assert line.endswith("'May' (nearest known: 'may'), 'june' (nearest known: 'jun')")


def test_a_category_that_the_encoder_refuses_rejects_its_row(module_bench, pipeline):
    scored = module_bench.score(changed(floor=[1, 8]))
    assert list(scored.errors) == [1]
    assert "'8' (nearest known: '9')" in scored.findings.lines()[0]


def test_findings_add_up_within_a_bound(module_bench, pipeline):
    scorer = module_bench.open(PEOPLE)
    batches = (pa.table(changed(month=["May", "May", f"month {i}"])) for i in range(30))
    findings = sum((scorer.score(batch).findings for batch in batches), Findings())
    assert findings.rows == {("month", "unseen"): 90}
    assert len(findings.examples) == 5
    assert findings.examples.most_common(1)[0][1] == 60


def test_the_bank_model_scores_with_no_options(bench, shared_data):
    folder = shared_data / "models/onnx/bank"
    rows = pyarrow.csv.read_csv(folder / "input.csv", parse_options=pyarrow.csv.ParseOptions(delimiter=";"))
    expected, model = pq.read_table(folder / "expected.parquet"), {"path": str(folder / "model.onnx")}
    scored = bench.score(rows, model)
    assert scored.table["output_label"].to_pylist() == expected["label"].to_pylist()
    np.testing.assert_allclose(scored.table.flatten()["output_probability.yes"], expected["p_yes"], atol=1e-6)
    assert [line for line in scored.findings.lines() if "unknown" in line] == []

    row = rows.to_pylist()[0]
    pair = pa.Table.from_pylist([row | {"age": None, "job": None}, row | {"age": 39, "job": "blue-collar"}])
    first, second = bench.values(pair, model)
    assert first == second
