"""Jobs with a tolerance, on a model whose two layers are as sensitive as each test needs."""

import asyncio
import json
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.jobs import Job
from batchinfer.jobs.check.dry_run import check_job
from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.preflight import preflight
from batchinfer.pipeline.schedule import WorkerDiedError
from batchinfer.pipeline.sources import Layout, draw_from, spread_pieces
from batchinfer.pipeline.steps import Stakes
from batchinfer.pipeline.steps.tolerance import Memory, Tuner, choosing, tuner
from batchinfer.pipeline.steps.tolerance.precisions import Choice, row_errors
from batchinfer.runtime import Target

from ...harness import FakePool, FakeWorker, job, submit, write_files

needs_int8 = pytest.mark.skipif(not Target.host().is_tuned, reason="this CPU gains nothing from int8")
ROWS, WIDTH = 6000, 64
MODEL = """<ir_version: 10, opset_import: ["" : 21]>
    g (float[N, 64] x) => (float[N, 64] y, float[N, 64] z, int64[N] label) {
        [plain] y = MatMul(x, w)
        shifted = Add(x, offset)
        [touchy] z = MatMul(shifted, centred)
        label = ArgMax<axis = 1, keepdims = 0>(y)
    }"""


class Workload:
    """`w` ignores the first feature, so an outlier there costs precision and leaves the result as it is.

    `centred` ignores what is added to every feature, so `offset` does the same for all rows of its layer.
    """

    def __init__(self, folder, offset=0.0):
        rng, self.folder = np.random.default_rng(0), folder
        self.x, self.w = (rng.standard_normal((rows, WIDTH), np.float32) for rows in (ROWS, WIDTH))
        self.w[0] = 0
        self.centred = self.w - self.w.mean(axis=0)
        model = onnx.parser.parse_model(MODEL)
        constants = {"w": self.w, "centred": self.centred, "offset": np.full(WIDTH, offset, np.float32)}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
        onnx.save(model, folder / "model.onnx")

    def table(self):
        return pa.table({"x": pa.FixedSizeListArray.from_arrays(self.x.ravel(), WIDTH)})

    def model(self, tolerance, outputs=("y",)):
        outputs = outputs if isinstance(outputs, dict) else {name: name for name in outputs}
        return {"path": str(self.folder / "model.onnx"), "tolerance": tolerance, "outputs": outputs}

    def write(self):
        for start in range(0, ROWS, 1000):
            pq.write_table(self.table()[start : start + 1000], self.folder / "in" / f"{start:04}.parquet")

    def job(self, *arguments):
        if not (self.folder / "in").exists():
            (self.folder / "in").mkdir()
            self.write()
        return job(self.folder, self.model(*arguments))

    def worst(self, name="y", table=None):
        column = (table or pq.read_table(self.folder / "out"))[name].combine_chunks().flatten()
        exact = np.float64(self.x) @ (self.w if name == "y" else self.centred)
        norms = np.linalg.norm(exact, axis=1)
        distances = np.linalg.norm(column.to_numpy().reshape(-1, WIDTH) - exact, axis=1)
        return (distances / np.maximum(norms, np.median(norms))).max()

    def recorded(self):
        choices = json.loads((self.folder / "out.job" / "plan.json").read_text())["decisions"]
        return sorted(choices["0"]["tolerance"]["precisions"].values()) if choices else None


@pytest.fixture
def pool(monkeypatch):
    """One worker, in jobs that count as long."""
    monkeypatch.setattr(choosing, "MIN_JOB_SECONDS", 0)
    monkeypatch.setattr(choosing, "SAMPLE_SECONDS", 1e9)
    return FakePool(workers=1)


@needs_int8
@pytest.mark.parametrize(
    ("tolerance", "name", "least"), [(0.1, "int8", 1e-3), (1e-3, "int16", 1e-5), (2e-5, "float32", 0)]
)
def test_the_narrowest_precision_within_the_tolerance_is_used(tmp_path, pool, tolerance, name, least):
    work = Workload(tmp_path)
    result = submit(work.job(tolerance), pool)
    assert work.recorded() == [name] and least <= work.worst() <= tolerance
    assert result.precision[0].startswith(name) and (name == "float32" or "worst error seen" in result.precision[1])


@needs_int8
def test_a_sensitive_layer_stays_wide(tmp_path, pool):
    work = Workload(tmp_path, offset=40)
    result = submit(work.job(0.05, ["y", "z"]), pool)
    assert result.precision[0] == "1 int8 + 1 int16 layers for 6,000 rows"
    assert 1e-3 < work.worst("y") < 0.05 and work.worst("z") < 1e-2


@needs_int8
@pytest.mark.parametrize(
    "output", ["label", {"tensor": "y", "apply": "argmax"}, {"tensor": "y", "apply": {"top_k": 2}}]
)
def test_a_label_is_judged_by_the_floats_before_it(tmp_path, pool, output):
    work = Workload(tmp_path)
    submit(work.job(0.011, {"best": output}), pool)
    assert work.recorded() == ["int16"]
    submit(work.job(0.1, {"best": output}), pool, overwrite=True)
    assert work.recorded() == ["int8"]


@needs_int8
def test_a_resume_keeps_the_choice_and_refuses_another_tolerance(tmp_path, pool, monkeypatch):
    work = Workload(tmp_path)
    submit(work.job(0.1), pool, limit=2000)
    with pytest.raises(SpecError, match=r"tolerance: was 0\.1, is 0\.2"):
        submit(work.job(0.2), pool)
    monkeypatch.setattr(FakeWorker, "answer", None)
    assert submit(work.job(0.1), pool).precision[0] == "int8 for 4,000 rows"


@needs_int8
@pytest.mark.parametrize(("outlier", "name"), [(300, "int16"), (1e6, "float32")])
def test_a_shard_that_fails_its_check_is_redone_wider(tmp_path, pool, outlier, name):
    work = Workload(tmp_path)
    submit(work.job(0.1), pool)
    work.x[:, 0] = outlier
    work.write()
    result = submit(work.job(0.1), pool)
    assert work.recorded() == [name] and work.worst() < 0.1
    assert result.precision[0].startswith(name) and "redone wider" in result.precision[-1]


@needs_int8
@pytest.mark.parametrize(("fate", "used"), [("same", "int8"), ("outliers", "int16"), ("death", "float32")])
def test_the_others_use_the_last_choice_while_one_chooses(tmp_path, pool, monkeypatch, fate, used):
    work, answer, run, guessed = Workload(tmp_path), FakeWorker.answer, FakeWorker.run, asyncio.Event()
    submit(work.job(0.1), pool)
    if fate == "outliers":
        work.x[:, 0] = 300
        work.write()

    async def late(*arguments):
        await asyncio.wait_for(guessed.wait(), 60)
        if fate == "death":
            raise WorkerDiedError("the worker's process died")
        return await answer(*arguments)

    async def unchecked(worker, task, chunk):
        brief = task.briefs[0]["tolerance"]
        brief.credit = 0
        staged = await run(worker, task, chunk)
        if brief.is_guess and str(brief.choice) == "int8":
            guessed.set()
        return staged

    monkeypatch.setattr(FakeWorker, "answer", late)
    monkeypatch.setattr(FakeWorker, "run", unchecked)
    monkeypatch.setattr(tuner, "CHECKED_SHARE", 0)
    result = submit(work.job(0.1), FakePool(workers=2), overwrite=True)
    assert guessed.is_set() and result.rows_written == ROWS and work.worst() < (1e-5 if fate == "death" else 0.1)
    assert result.precision[0].startswith(f"{used}:" if fate == "death" else f"{used} for 6,000 rows")


@pytest.mark.parametrize(("last_norm", "stands"), [(0.01, True), (1.5, True), (1000.0, False)])
def test_the_last_jobs_norms_do_not_loosen_this_jobs_checks(last_norm, stands):
    last = Choice({"layer": "int8"}, [last_norm], 100, 0.01)
    steward = Tuner(0.1, memory=Memory(lambda: last, lambda _: None))
    steward.question(Stakes(ROWS, ROWS))
    brief = steward.brief(0, again=False)
    brief.choice, brief.excess = brief.choice.wider(), 0.2
    steward.learn(replace(last, typical_norms=[1.0]))
    assert steward.verdict(brief) == stands
    steward.count(brief)
    choice = steward.brief(0, again=False).choice
    assert (str(choice), choice.typical_norms) == ("int16", [1.0])


def test_a_short_job_stays_in_float32_and_leaves_the_choice_open(tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "MIN_JOB_SECONDS", 1e9)
    work = Workload(tmp_path)
    assert "cannot pay" in submit(work.job(0.1)).precision[0]
    assert work.recorded() is None and work.worst() < 1e-5


def test_a_worker_that_dies_while_choosing_leaves_the_job_in_float32(tmp_path, pool, monkeypatch):
    async def die(*arguments):
        raise WorkerDiedError("the worker's process died")

    monkeypatch.setattr(FakeWorker, "answer", die)
    work = Workload(tmp_path)
    assert "did not finish" in submit(work.job(0.1), pool).precision[0] and work.worst() < 1e-5


@needs_int8
def test_a_table_is_scored_narrow_and_redone_if_a_row_fails(tmp_path, pool):
    work = Workload(tmp_path)
    scorer = Job(model=work.model(0.1))
    assert 1e-3 < work.worst(table=scorer.score(work.table())) < 0.1
    work.x[:, 0] = 1e6
    assert work.worst(table=scorer.score(work.table())) < 1e-5


@needs_int8
def test_check_shows_each_precision_and_the_labels_that_change(tmp_path, pool, capsys):
    assert check_job(Workload(tmp_path).job(1e-3, ["y", "label"]), 50, None, 1e-4) == 0
    lines = {line.partition(":")[0].split()[-1]: line for line in capsys.readouterr().out.splitlines() if line}
    assert "rows/s" in lines["float32"] and "labels changed in 0 rows" in lines["int16"]
    assert "e-0" in lines["int8"] and "changed in 0 rows" not in lines["int8"]
    assert any("a run would use int16" in line for line in lines.values())


@pytest.mark.parametrize(("sizes", "suffix"), [([3000], ".csv"), ([1000, 0, 2000], ".parquet"), ([2] * 150, ".csv")])
def test_the_sample_comes_from_across_the_input(tmp_path, sizes, suffix):
    ids = write_files(tmp_path, sizes, suffix)
    checked = preflight(job(tmp_path))
    pieces = spread_pieces(Layout(dict(enumerate(checked.dataset.files))), 64)
    drawn = [int(each) for each in draw_from(checked.reader, pieces, 64).columns["id"].to_pylist()]
    assert 32 <= len(set(drawn)) == len(drawn) <= 96
    assert {8 * each // len(ids) for each in drawn} == set(range(8))


@given(st.floats(0.05, 0.4), st.integers(32, 2000), st.integers(10_000, 10**9))
def test_the_margin_follows_the_spread_and_the_number_of_rows(spread, sampled, rows):
    quantile = NormalDist(-8, spread).inv_cdf
    errors = np.exp([quantile((i + 0.5) / sampled) for i in range(sampled)])
    expected = choosing.HEAVIER_TAIL * np.exp(quantile(1 - choosing.RISK / rows))
    assert choosing.likely_worst(errors, rows) == pytest.approx(expected, rel=1e-4)


def test_errors_are_relative_to_the_row_or_the_typical_norm_and_nan_must_match():
    exact = np.float32([[30, 40], [0, 0], [np.nan, 5], [np.inf, 5], [3, 4]])
    found = np.float32([[30, 41], [0, 1], [np.nan, 6], [np.inf, 5], [np.nan, 4]])
    errors = row_errors(*([pa.FixedSizeListArray.from_arrays(values.ravel(), 2)] for values in (found, exact)), [10.0])
    assert errors.tolist() == [0.02, 0.1, 0.1, 0, np.inf]


def test_hopeless_precisions_are_not_prepared():
    assert [len(choosing.precisions_within(each)) for each in (None, 1e-6, 1e-2, 0.02)] == [1, 1, 2, 3]
