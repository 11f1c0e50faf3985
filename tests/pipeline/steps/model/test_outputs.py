import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.pipeline.errors import SpecError

LOGITS = {"x": [[0.0, 3.0, 4.0], [2.0, 0.0, 0.0]]}
X = np.array(LOGITS["x"])
SOFTMAX = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)


@pytest.fixture
def apply(bench):
    bench.save("g (float[N,3] x) => (float[N,3] y) { negative = Neg(x) y = Neg(negative) }")
    return lambda *operations, **keys: bench.values(LOGITS, outputs={"o": {"tensor": "y", "apply": operations, **keys}})


@pytest.mark.parametrize(
    ("shape", "type_"),
    [
        pytest.param([-1], pa.float32(), id="N"),
        pytest.param([-1, 1], pa.float32(), id="N-1"),
        pytest.param([-1, 4], pa.list_(pa.float32(), 4), id="N-k"),
        pytest.param([-1, 2, 2], pa.fixed_shape_tensor(pa.float32(), [2, 2]), id="higher-rank"),
    ],
)
def test_a_tensors_shape_decides_its_column(bench, shape, type_):
    width, dims = -np.prod(shape), ",".join(map(str, ["N", *shape[1:]]))
    bench.save(f"g (float[N,{width}] x) => (float[{dims}] y) {{ y = Reshape(x, shape) }}", shape=np.int64(shape))
    rows = {"x": [[1.0] * width] * 3}
    table = bench.score(rows).table
    assert table["y"].type == bench.bind(rows).schema.field("y").type == type_
    pq.write_table(table, bench.folder / "out.parquet")
    assert pq.read_table(bench.folder / "out.parquet")["y"].to_pylist() == table["y"].to_pylist()


def test_results_whose_number_depends_on_the_data_are_a_list(bench):
    bench.save("g (float[N,3] x) => (int64[K,2] y) { found = NonZero(x) y = Transpose(found) }")
    assert bench.values({"x": [[0, 1, 1], [0, 0, 0], [1, 0, 0]]}) == [[[0, 1], [0, 2]], [], [[0, 0]]]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("softmax", SOFTMAX),
        ("sigmoid", 1 / (1 + np.exp(-X))),
        ("normalize", [[0, 0.6, 0.8], [1, 0, 0]]),
        ("argmax", [2, 0]),
    ],
)
def test_operations(apply, operation, expected):
    np.testing.assert_allclose(apply(operation), expected, atol=1e-6)


def test_an_intermediate_tensor_can_be_an_output(bench, apply):
    assert bench.values(LOGITS, outputs={"o": "negative"}) == (-X).tolist()


def test_top_k_gives_labels_and_scores(apply):
    first, _ = apply("softmax", {"top_k": 2}, labels=["a", "b", "c"])
    assert first == [{"label": label, "score": pytest.approx(SOFTMAX[0, i])} for label, i in (("c", 2), ("b", 1))]
    assert [each["label"] for each in apply({"top_k": 9})[0]] == [2, 1, 0]


def test_a_class_chosen_from_nan_is_counted(bench, apply):
    scored = bench.score({"x": [[0, np.nan, 1], [0, 1, 2]]}, outputs={"o": {"tensor": "y", "apply": "argmax"}})
    assert scored.findings.rows == {("o", "not_finite"): 1}


def test_labels_name_every_score(apply):
    assert apply(labels=["a", "b", "c"])[0] == {"a": 0, "b": 3, "c": 4}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeffa\r\nb\r\nc\r\n"),
        ("config.json", json.dumps({"id2label": {"2": "c", "0": "a", "1": "b"}})),
        ("labels.json", '["a", "b", "c"]'),
    ],
)
def test_labels_come_from_files(bench, apply, name, content):
    (bench.folder / name).write_text(content, encoding="utf-8")
    assert apply("argmax", labels=str(bench.folder / name)) == ["c", "a"]


def test_classes_before_axes_of_length_one_are_found(bench):
    bench.save("g (float[N,3,1,1] x) => (float[N,3,1,1] y) { y = Identity(x) }")
    assert bench.values(LOGITS, outputs={"o": {"tensor": "y", "apply": "argmax"}}) == [2, 0]


@pytest.mark.parametrize(
    ("operations", "keys", "message"),
    [
        pytest.param(["argmax"], {"labels": ["a", "b"]}, "2 labels for 3 classes", id="too-few-labels"),
        pytest.param([], {"labels": ["a", "a", "b"]}, "distinct", id="one-name-for-two-scores"),
        pytest.param(["argmax", "softmax"], {}, "nothing can follow", id="after-argmax"),
        pytest.param(["mean_pool"], {}, "batch, tokens, features", id="nothing-to-pool"),
        pytest.param([], {"tensor": "yy"}, "no tensor 'yy'", id="misspelt-tensor"),
    ],
)
def test_senseless_outputs_are_refused(apply, operations, keys, message):
    with pytest.raises(SpecError, match=message):
        apply(*operations, **keys)


@pytest.mark.parametrize("type_", ["uint8", "int8"])
def test_a_quantized_models_scores_can_be_ranked_and_nothing_else(bench, type_):
    bench.save(f"g ({type_}[N,3] x) => ({type_}[N,3] y) {{ y = Identity(x) }}")
    rows, labels = {"x": [[3, 9, 0], [7, 1, 2]]}, ["a", "b", "c"]
    outputs = {"best": {"tensor": "y", "apply": "argmax", "labels": labels}}
    table = bench.score(rows, outputs=outputs | {"top": {"tensor": "y", "apply": [{"top_k": 2}]}}).table
    assert table["best"].to_pylist() == ["b", "a"]
    assert table["top"].to_pylist()[1] == [{"label": 0, "score": 7}, {"label": 2, "score": 2}]
    with pytest.raises(SpecError, match="2 labels for 3 classes"):
        bench.bind(rows, outputs={"best": outputs["best"] | {"labels": labels[:2]}})
    with pytest.raises(SpecError, match="needs a tensor of floats"):
        bench.bind(rows, outputs={"p": {"tensor": "y", "apply": "softmax"}})


def test_softmax_of_one_logit_is_refused(bench):
    bench.save("g (float[N,1] x) => (float[N,1] y) { y = Neg(x) }")
    with pytest.raises(SpecError, match="sigmoid"):
        bench.bind({"x": [1.0]}, outputs={"o": {"tensor": "y", "apply": "softmax"}})


def test_the_unrewritten_graph_takes_the_same_feeds_and_outputs(bench, apply):
    scorer = bench.open(LOGITS, outputs={"o": {"tensor": "y", "apply": "softmax"}})
    np.testing.assert_allclose(scorer.score_plainly(LOGITS).table["o"].to_pylist(), SOFTMAX, atol=1e-6)
