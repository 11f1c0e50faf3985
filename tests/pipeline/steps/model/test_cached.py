"""A second job with the same model reads, compiles and proves nothing, and one with any difference is not misled."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job
from batchinfer.pipeline.steps.model import cached
from batchinfer.runtime import Engine, Target

ROWS = pa.table({"x": [[float(row), -1.0] for row in range(8)]})
SCALES = "g (float[N, 2] x) => (float[N, 2] y) { y = Mul(x, w) }"
NEEDS_ONNX = """g (float[N, 2] x) => (float[N, 2] y) {
    total = ReduceSum<keepdims = 0>(w)
    positive = Greater(total, zero)
    h = If(positive) <then_branch = a () => (float[N, 2] t) { t = Relu(x) },
                      else_branch = b () => (float[N, 2] e) { e = Neg(x) }>
    y = MatMul(h, w) }"""
SUBMITS = """
import json, sys
from batchinfer.jobs import Job
Job(input="rows.parquet", model="model.onnx", output="out").run(overwrite=True)
print(json.dumps(list(sys.modules)))
"""


def scores(path, **model):
    return Job(model={"path": path, **model}).score(ROWS).columns[-1].to_pylist()


@pytest.fixture
def engines(monkeypatch):
    """The models that engines are made of."""
    made, init = [], Engine.__init__
    monkeypatch.setattr(
        Engine, "__init__", lambda self, model, threads: made.append(model) or init(self, model, threads)
    )
    return made


@pytest.mark.parametrize("graph", [SCALES, NEEDS_ONNX], ids=["ours", "with-a-subgraph"])
def test_a_warm_job_imports_no_importer_and_no_compiler(bench, graph):
    def submit():
        done = subprocess.run([sys.executable, "-c", SUBMITS], cwd=bench.folder, capture_output=True, check=True)
        return set(json.loads(done.stdout)), pq.read_table(bench.folder / "out")

    weights = np.float32([2, 3]) if graph == SCALES else np.eye(2, dtype=np.float32)
    bench.save(graph, w=weights, zero=np.float32(0))
    pq.write_table(ROWS, bench.folder / "rows.parquet")
    (cold, expected), (warm, found) = submit(), submit()
    assert found == expected and len(found) == len(ROWS)
    slow = {"batchinfer.runtime.compile.prepare", "batchinfer.runtime.importers"}
    assert slow <= cold and not warm & {*slow, "onnx", "ray"}
    assert graph != SCALES or ("onnx" not in cold and "onnxruntime" in cold - warm)


def test_other_weights_or_options_are_prepared_anew(bench):
    for weights in ([2, 3], [5, 7], [2, 3]):
        path = bench.save(SCALES, w=np.float32(weights))
        assert scores(path)[1] == [weights[0], -weights[1]]
        assert scores(path, outputs={"y": {"tensor": "y", "apply": "argmax"}})[1] == 0
        assert scores(path, outputs={"z": "x"})[1] == [1, -1]
    path = bench.save("g (float[N, 2] x, float k) => (float[N, 2] y) { y = Mul(x, k) }")
    assert [scores(path, constants={"k": k})[1][0] for k in (2, 3, 2)] == [2, 3, 2]


def test_another_cpu_or_other_code_of_ours_shares_nothing(bench, cache, monkeypatch):
    bench.save(SCALES, w=np.float32([2, 3]))
    for target in Target.available():
        assert bench.bind(ROWS).prepare(target).steps[0].model.target == target
    before = len(list(cache.iterdir()))
    monkeypatch.setattr("batchinfer.pipeline.storage.cache._makers", lambda: "a later release")
    bench.bind(ROWS).prepare()
    assert len(list(cache.iterdir())) == 2 * before - (len(Target.available()) - 1)


def test_a_model_that_is_replaced_while_it_is_read_is_not_kept(bench, cache, monkeypatch):
    def replaced_first(uri, path, load=cached._load):
        (bench.folder / "new.onnx").replace(path)
        return load(uri, path)

    path = bench.save(SCALES, w=np.float32([2, 3]))
    bench.save(SCALES, "new.onnx", w=np.float32([5, 7]))
    monkeypatch.setattr(cached, "_load", replaced_first)
    assert scores(path)[1] == [5, -7]
    assert not list(cache.glob("*"))


def test_a_proof_on_too_few_rows_is_not_kept_and_a_full_one_is(bench, engines):
    path = bench.save(SCALES, w=np.float32([2, 3]))
    counts = []
    for rows in (ROWS[:1], ROWS, ROWS):
        engines.clear()
        Job(model=path).score(rows)
        counts.append(len(engines))
    assert counts == [2, 2, 1]


def test_an_engine_that_has_once_differed_is_proven_by_every_job(bench):
    bench.save(SCALES, w=np.float32([2, 3]))
    bench.score(ROWS)
    assert bench.bind(ROWS).prepare().steps[0].plain is None
    bench.bind(ROWS).stewards({"0": {"proof": {"way": "plain", "mismatch": "y: differs"}}})
    bench.score(ROWS)
    assert bench.bind(ROWS).prepare().steps[0].plain is not None


def test_a_proof_that_has_begun_is_not_ended_by_that_of_another_job(bench):
    bench.save(SCALES, w=np.float32([2, 3]))
    first = bench.bind(ROWS)
    assert first.prepare().steps[0].plain is not None
    bench.score(ROWS)
    assert first.prepare().steps[0].plain is not None and bench.bind(ROWS).prepare().steps[0].plain is None


def test_a_job_with_a_plugin_neither_uses_the_cache_nor_fills_it(bench, cache):
    plugin = """
from batchinfer.runtime import TUNED, Kernel, register

@register("Mul")
class OwnMul(Kernel):
    score = classmethod(lambda cls, node, target: 2 * TUNED)
"""
    bench.save(SCALES, w=np.float32([2, 3]))
    bench.score(ROWS)
    before = set(cache.iterdir())
    (bench.folder / "own_mul.py").write_text(plugin)
    [step] = bench.bind(ROWS, plugins=["own_mul"]).prepare().steps
    assert "OwnMul" in str(step.model.steps[0]) and set(cache.iterdir()) == before
