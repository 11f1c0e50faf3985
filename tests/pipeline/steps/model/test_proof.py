"""A job whose engine is wrong still gives the graph's own results, and one whose engine is right is left on it."""

import json
import warnings

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job
from batchinfer.jobs.check import check_job
from batchinfer.pipeline.steps.model.proof import Prover

from ...harness import FakePool, job, submit

ROWS = 3000
X = np.random.default_rng(0).standard_normal((ROWS, 4)).astype(np.float32)
PLUGIN = """
import numpy as np
from batchinfer.runtime import TUNED, Kernel, register

@register("Sin")
class Sine(Kernel):
    @classmethod
    def score(cls, node, target):
        return 2 * TUNED

    def run(self, call):
        [x], [y] = call.inputs, call.outputs
        y[:] = np.sin(x)
        {fault}
"""
FAULTS = {
    "always": "y += 1",
    "slightly": "y *= 1.005",
    "in-batches": "y[1:] = y[:1]",
    "last-row": "y[-1:] = 0 if len(y) > 1 else y[-1:]",
    "nan": "y[:, 0] = np.nan",
    "raises": "raise IndexError('lost')",
}


def write(folder, body="y = Sin(x)", fault=None, x=X, **weights):
    text = f'<ir_version: 10, opset_import: ["" : 21]> g (float[N, 4] x) => (float[N, ?] y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(w), name) for name, w in weights.items())
    onnx.save(model, folder / "model.onnx")
    (folder / "in").mkdir()
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 4)})
    pq.write_table(table, folder / "in" / "rows.parquet", row_group_size=500)
    if fault is None:
        return {"path": str(folder / "model.onnx")}
    (folder / f"{folder.name}.py").write_text(PLUGIN.format(fault=fault))
    return {"path": str(folder / "model.onnx"), "plugins": [folder.name]}


def assert_sines(table, rows=ROWS):
    np.testing.assert_allclose(table["y"].to_pylist(), np.sin(X[:rows]), atol=1e-6)


@pytest.mark.parametrize("fault", FAULTS)
def test_no_row_of_a_wrong_engine_is_published(tmp_path, fault):
    result = submit(job(tmp_path, write(tmp_path, fault=FAULTS[fault])), FakePool(3))
    assert_sines(pq.read_table(tmp_path / "out"))
    assert any("engine differs" in note for note in result.notes)


@pytest.mark.parametrize(
    ("body", "apply"),
    [
        pytest.param(
            "s = Sin(x) b = Cast<to = 9>(x) u = Cast<to = 2>(b) m = Cast<to = 1>(u) y = Mul(s, m)", [], id="mask"
        ),
        pytest.param("s = Sin(x) t = Add(x, time) y = Concat<axis = 1>(s, t)", [], id="beside-a-unix-time"),
        pytest.param("y = Sin(x)", ["argmax"], id="argmax"),
        pytest.param("y = Sin(x)", [{"top_k": 2}], id="top-k"),
    ],
)
def test_an_error_that_is_easy_to_overlook_is_found(tmp_path, body, apply):
    model = write(tmp_path, body, "y *= 0.9", time=1.7e9) | {"outputs": {"y": {"tensor": "y", "apply": apply}}}
    assert "engine differs" in submit(job(tmp_path, model), limit=100).notes[0]


def test_classes_that_tie_are_no_mismatch(tmp_path):
    model = write(tmp_path, "y = MatMul(x, w)", w=np.random.default_rng(0).normal(0, 60, (4, 50)))
    outputs = {"y": {"tensor": "y", "apply": ["softmax", {"top_k": 5}]}}
    assert check_job(job(tmp_path, model | {"outputs": outputs}), 200, None, 1e-4) == 0


def test_actors_agree_on_the_unrewritten_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = Job(input="in", model=write(tmp_path, fault=FAULTS["always"]), output="out", run={"workers": 2}).run()
    assert_sines(pq.read_table("out"))
    assert "y: differs in" in result.notes[0]


def test_a_resume_keeps_to_the_unrewritten_graph(tmp_path):
    options = job(tmp_path, write(tmp_path, fault=f"y[x[:, 0] == np.float32({X[0, 0]})] = 0"))
    submit(options, limit=100)
    assert json.loads((tmp_path / "out.job" / "plan.json").read_text())["decisions"]["0"]["proof"]["way"] == "plain"
    assert "engine differs" in submit(options).notes[0]
    assert_sines(pq.read_table(tmp_path / "out"))


def test_a_late_proof_that_finds_rows_mixed_is_obeyed():
    prover = Prover(1e-3, None, lambda target: None, thorough=False)
    first, late = prover.brief(1, again=False), prover.brief(1, again=True)
    for proof, way in [(first, "plain"), (late, "one by one")]:
        proof.way, proof.mismatch, proof.rows = way, "y differs", 10
        prover.take_back(proof, died=False)
    assert (prover.verdict(first), prover.verdict(late)) == (False, True)


def test_a_graph_that_fails_on_nudged_inputs_still_proves_the_engine(tmp_path):
    body = """f = Floor(x) d = Sub(x, f) e = Mul(d, big) i = Cast<to = 7>(e) z = Gather(zero, i)
        s = Sin(x) y = Add(s, z)"""
    x = np.floor(np.abs(X)) + 1
    result = submit(job(tmp_path, write(tmp_path, body, FAULTS["always"], x, big=1e9, zero=[0])), limit=100)
    assert not result.rows_rejected and "engine differs" in result.notes[0]
    np.testing.assert_allclose(pq.read_table(tmp_path / "out")["y"].to_pylist(), np.sin(x[:100]), atol=1e-6)


def test_rows_that_never_reach_the_model_leave_the_proof_to_later_ones(tmp_path):
    model = write(tmp_path, fault=FAULTS["always"])
    pq.write_table(pa.table({"x": pa.nulls(4000, pa.list_(pa.float32()))}), tmp_path / "in" / "first.parquet")
    result = submit(job(tmp_path, model, run={"max_rejected": 4000}))
    assert result.rows_rejected == 4000
    assert_sines(pq.read_table(tmp_path / "out"))


@pytest.mark.parametrize(("fault", "exit_code"), [("pass", 0), (FAULTS["in-batches"], 1)])
def test_check_fails_for_a_wrong_engine(tmp_path, capsys, fault, exit_code):
    assert check_job(job(tmp_path, write(tmp_path, fault=fault)), 100, None, 1e-4) == exit_code
    assert ("engine differs" in capsys.readouterr().out) == bool(exit_code)


def test_a_table_is_scored_right_and_its_caller_is_told_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scorer, table = Job(model=write(tmp_path, fault=FAULTS["slightly"])), pq.read_table("in")
    with pytest.warns(UserWarning, match="engine differs"):
        assert_sines(scorer.score(table))
    with warnings.catch_warnings(action="error"):
        assert_sines(scorer.score(table[:5]), 5)


@pytest.mark.parametrize(
    ("body", "x", "weights"),
    [
        pytest.param("a = MatMul(x, w) y = Sigmoid(a)", X - 4, {"w": np.ones((4, 1))}, id="tiny-probabilities"),
        pytest.param(
            "y = MatMul(x, w)", X + 1e5, {"w": [[1.1] * 9, [-2.3] * 9, [0.5] * 9, [0.7] * 9]}, id="cancelling"
        ),
        pytest.param("y = Relu(x)", np.where(X > 0, np.float32("nan"), X), {}, id="nan-is-fed"),
    ],
)
def test_rounding_is_no_mismatch(tmp_path, body, x, weights):
    assert submit(job(tmp_path, write(tmp_path, body, x=x, **weights)), limit=300).notes == []


def test_a_random_graph_is_said_to_be_unproven(tmp_path):
    [note] = submit(job(tmp_path, write(tmp_path, "a = RandomNormalLike(x) y = Add(x, a)")), limit=20).notes
    assert "not proven" in note and "random" in note


def test_a_rewrite_that_crashes_shows_in_the_summary(tmp_path, monkeypatch):
    monkeypatch.delenv("BATCHINFER_RAISE_CRASHES")
    monkeypatch.setattr("batchinfer.runtime.compile.canonical.apply", lambda *rules, **options: [][0])
    [note] = submit(job(tmp_path, write(tmp_path))).notes
    assert "IndexError" in note and "bug" in note
    assert_sines(pq.read_table(tmp_path / "out"))
