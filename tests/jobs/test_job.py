import asyncio
import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job, JobError, JobHandle, RejectedRowsError, SpecError, TooManyRejectedError

from .conftest import rows

MODEL = {"path": "model.onnx", "inputs": {"x": ["a", "b"]}}


def test_a_job_runs_inside_an_event_loop_and_twice(folder):
    job, reports = Job.from_yaml("job.yaml"), []

    async def notebook():
        return job.run(limit=30, on_progress=reports.append), await job.run_async(), job.run()

    assert [result.rows_scored for result in asyncio.run(notebook())] == [30, 70, 0]
    assert reports[-1].rows_done == 30
    assert pq.read_table("scores")["y"].to_pylist() == list(range(1, 101))


def test_a_submitted_job_takes_its_python_steps_along(folder):
    factor = 3
    steps = [MODEL, lambda batch: {"z": batch["y"].to_numpy() * factor}]
    handle = Job(input="rows.parquet", steps=steps, output="scores", run={"workers": 1}).submit()
    with pytest.raises(TimeoutError):
        handle.wait(timeout=0)
    assert handle.wait(timeout=120).rows_written == 100
    assert (JobHandle("scores").status().state, handle.cancel()) == ("done", False)
    assert pq.read_table("scores")["z"].to_pylist() == list(range(3, 303, 3))


def test_too_many_rejected_rows_raise_however_the_job_is_awaited(folder):
    pq.write_table(rows().set_column(2, "b", [[None] + [0.5] * 99]), "rows.parquet")
    for wait in (Job.from_yaml("job.yaml").run, JobHandle("scores").wait):
        with pytest.raises(TooManyRejectedError, match=r"(?s)1 of 100 rows.*'b' is null") as raised:
            wait()
        error = pickle.loads(pickle.dumps(raised.value))
        assert (error.exit_code, error.result.rows_written, error.result.complete) == (3, 99, False)


def test_waiting_for_a_job_that_never_ran_raises(folder):
    with pytest.raises(JobError, match="not started"):
        JobHandle("scores").wait()


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda table: pa.concat_tables([table[:1], table[1:]]), id="arrow-chunks"),
        pytest.param(lambda table: table.to_batches()[0], id="arrow-batch"),
        pytest.param(lambda table: table.to_pandas().set_index(pd.Index([7, 3, 5])), id="pandas-filtered"),
        pytest.param(pl.from_arrow, id="polars"),
    ],
)
def test_score_takes_any_table(folder, convert):
    table = rows(3).append_column("name", [["p", None, "q"]])
    scored = Job(model=MODEL).score(convert(table))
    assert scored.to_pydict() == table.to_pydict() | {"y": [1, 2, 3]}
    assert not list(folder.glob("scores*"))


def test_score_prepares_once_and_follows_the_schema(folder):
    class Count:
        made = 0

        def __init__(self):
            Count.made += 1

        def __call__(self, batch):
            return batch

    job = Job(steps=[MODEL, Count], output={"path": "scores", "keep": ["_row"]})
    assert [job.score(rows(size)).to_pydict()["_row"] for size in (1, 2)] == [[0], [0, 1]]
    assert Count.made == 1
    assert job.score({"b": [1], "a": ["2"]})["y"].to_pylist() == [4]


def test_score_of_no_rows_has_the_columns(folder):
    assert Job(model=MODEL).score(rows()[:0]).schema == Job(model=MODEL).score(rows()).schema


def test_score_never_drops_a_row_silently(folder):
    with pytest.raises(RejectedRowsError, match="row 1: 'b' is null") as raised:
        Job.from_yaml("job.yaml").score(pa.table({"id": [1, 2], "a": [1.0, 2.0], "b": [1.0, None]}))
    assert (list(raised.value.errors), raised.value.table["id"].to_pylist()) == ([1], [1])


def test_score_warns_of_odd_data(folder):
    with pytest.warns(UserWarning, match="not finite"):
        Job(model=MODEL).score({"a": [float("inf")], "b": [0.0]})


def test_a_job_without_files_cannot_run(folder):
    with pytest.raises(SpecError, match="no input and no output"):
        Job(model=MODEL).run()
