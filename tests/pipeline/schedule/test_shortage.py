"""Running out of memory. The requests are for more than any address space holds, so no memory is taken."""

import math

import numpy as np
import onnx.parser
import onnxruntime
import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import JobError
from batchinfer.pipeline.schedule import backlog, crew
from batchinfer.pipeline.shortage import is_out_of_memory
from batchinfer.runtime import Engine

from .. import sample_steps as steps
from ..harness import FakePool, assert_finished, job, rejected_rows, submit, write_files, written_ids

TOO_MUCH = 1 << 57
LIMITS = {}  # kept out of the steps' fingerprints
FILL = """<ir_version: 10, opset_import: ["" : 21]>
    fill (int64[1] size) => (float[N] y) { y = ConstantOfShape(size) }"""


def in_onnx_runtime(folder):
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(FILL).SerializeToString())
    session.run(None, {"size": np.array([TOO_MUCH])})


def in_the_engine(folder):
    onnx.save(onnx.parser.parse_model(FILL), folder / "fill.onnx")
    Engine.load(folder / "fill.onnx").run({"size": np.array([TOO_MUCH])})


def under_another_error(folder):
    try:
        bytearray(TOO_MUCH)
    except MemoryError as error:
        raise ValueError("could not score") from error


@pytest.mark.parametrize(
    "allocate",
    [
        pytest.param(lambda folder: np.empty(TOO_MUCH), id="numpy"),
        pytest.param(lambda folder: pa.allocate_buffer(TOO_MUCH), id="arrow"),
        in_onnx_runtime,
        in_the_engine,
        under_another_error,
    ],
)
def test_a_failed_allocation_is_known(tmp_path, allocate):
    with pytest.raises(Exception) as caught:
        allocate(tmp_path)
    assert is_out_of_memory(caught.value)


@pytest.mark.parametrize("kind", [ValueError, RuntimeError, OSError])
def test_a_row_that_speaks_of_memory_is_no_lack_of_it(kind):
    assert not is_out_of_memory(kind("cannot parse 'std::bad_alloc: Failed to allocate memory, out of memory'"))


def greedy(batch):
    if len(batch) > LIMITS.get("rows", math.inf) or LIMITS.get("id") in steps.ids(batch).to_pylist():
        LIMITS["failures"] = LIMITS.get("failures", 0) + 1
        np.empty(TOO_MUCH)
    return steps.double(batch)


@pytest.fixture
def pool(monkeypatch):
    LIMITS.clear()
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 100)
    return FakePool(workers=4)


def test_batches_shrink_until_they_fit_and_stay_small(tmp_path, pool):
    ids, pool.workers, LIMITS["rows"] = write_files(tmp_path, [3000]), 1, 10
    (note,) = submit(job(tmp_path, greedy), pool).notes
    assert_finished(tmp_path, ids)
    assert "MemoryError" in note and LIMITS["failures"] < 20


def test_a_row_that_never_fits_fails_the_job_and_is_scored_once_it_does(tmp_path, pool):
    ids, LIMITS["id"] = write_files(tmp_path, [100] * 5), 350
    with pytest.raises(JobError, match=r"one row on one worker does not fit.* row 50 of 03\.parquet") as caught:
        submit(job(tmp_path, greedy, run={"max_rejected": 5}), pool)
    assert (caught.value.exit_code, rejected_rows(tmp_path), written_ids(tmp_path)[:300]) == (1, [], ids[:300])
    LIMITS.clear()
    submit(job(tmp_path, greedy), pool)
    assert_finished(tmp_path, ids)


@pytest.mark.parametrize("room_for", [1, 2])
def test_the_pool_shrinks_while_workers_are_killed(tmp_path, pool, room_for, capsys):
    ids, started = write_files(tmp_path, [2000]), []
    start_worker = pool.start_worker

    async def start_and_note():
        started.append(await start_worker())
        return started[-1]

    async def kill_if_crowded(task):
        if sum(not worker._is_dead for worker in started) > room_for:
            raise MemoryError("killed")

    pool.start_worker, pool.before = start_and_note, kill_if_crowded
    submit(job(tmp_path), pool)
    assert_finished(tmp_path, ids)
    assert len(started) <= 5 and pool.tasks[-1].most_rows < 100
    assert "Memory is short" in capsys.readouterr().err


def test_steps_that_cannot_be_loaded_even_once_fail_the_job(tmp_path, pool):
    class Heavy:
        def __init__(self):
            np.empty(TOO_MUCH)

    write_files(tmp_path, [1000])
    with pytest.raises(JobError, match="Even one worker cannot load"):
        submit(job(tmp_path, Heavy), pool)


def test_a_ration_grows_back_and_waits_longer_each_time_that_was_too_soon(monkeypatch):
    ration, clock = crew.Ration(print, str), [0.0]
    monkeypatch.setattr(crew, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def after(seconds):
        clock[0] += seconds
        ration.grow()
        return ration.workers, ration.rows

    ration.shrink(MemoryError(), 8, 800)
    assert [after(29), after(2)] == [(8, 100), (10, 200)]
    ration.shrink(MemoryError(), 9, 200)
    assert [after(59), after(2)] == [(9, 25), (11, 50)]
