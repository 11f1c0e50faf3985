"""Steps that hold a real model: their batches, GPUs, concurrency, results and time."""

import asyncio

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job, SpecError

from ....jobs.conftest import command

ROWS = pa.table({"id": range(50)})
SERVICE = """
import asyncio

class Ask:
    def __init__(self):
        self.loop, self.going = asyncio.get_running_loop(), 0

    async def __call__(self, batch):
        assert asyncio.get_running_loop() is self.loop
        ids = batch["id"].to_numpy()
        self.going += 1
        try:
            await asyncio.sleep(0.001 * (ids[0] % 5))
            if 13 in ids:
                raise ValueError("unlucky")
            return {"twice": 2 * ids, "size": [len(ids)] * len(ids), "going": [self.going] * len(ids)}
        finally:
            self.going -= 1
"""


def score(step, **run):
    return Job(steps=[{"python": step, "run": run}]).score(ROWS)


def test_calls_have_at_most_batch_rows():
    sizes = score(lambda batch: {"size": np.full(len(batch), len(batch))}, batch_rows=8)["size"]
    assert sizes.to_pylist() == [8] * 48 + [2] * 2


def test_frames_and_arrays_become_columns():
    reused = np.zeros((10, 3), np.float32)

    def fill(batch):
        reused[:] = batch["id"].to_numpy()[:, None]
        return {"vector": reused, "first": reused[:, 0]}

    found = score(fill, batch_rows=10)
    assert found["vector"].to_pylist() == [[at] * 3 for at in range(50)] and found["first"].to_pylist() == [*range(50)]
    found = score(lambda batch: batch.to_pandas().assign(name=lambda frame: frame.id.astype(str)), batch_rows=7)
    assert found.to_pydict() == {"id": [*range(50)], "name": [*map(str, range(50))]}


def test_a_frame_in_another_order_and_a_bare_array_are_refused():
    with pytest.raises(SpecError, match="another order, as its index shows"):
        score(lambda batch: pd.DataFrame({"y": -batch["id"].to_numpy()}).sort_values("y"))
    with pytest.raises(SpecError, match=r"not ndarray.*dict of arrays"):
        score(lambda batch: np.zeros(len(batch)))
    with pytest.raises(SpecError, match="returned one value for 'version'"):
        score(lambda batch: {"version": "v2"})


def test_a_series_in_another_order_and_a_bare_coroutine_are_refused():
    with pytest.raises(SpecError, match="another order, as its index shows"):
        score(lambda batch: {"y": batch.to_pandas().id.sort_values(ascending=False)})
    with pytest.raises(SpecError, match=r"returned a coroutine\. Make it an `async def`"):
        score(lambda batch: asyncio.sleep(0, batch))


def test_a_frame_leaves_the_columns_that_it_hands_back_as_they_were():
    rows = pa.table({"key": [2**60 + 1, None], "ratio": [np.nan, None], "count": [1, None]})
    found = Job(steps=[{"python": lambda batch: batch.to_pandas().fillna({"count": 0})}]).score(rows)
    assert found["key"].equals(rows["key"]) and found["ratio"].is_null().to_pylist() == [False, True]
    assert found["count"].to_pylist() == [1, 0]
    tags = pa.table({"tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))})
    assert Job(steps=[{"python": lambda _: pd.DataFrame({"tags": [1]})}]).score(tags)["tags"].to_pylist() == [1]


def test_an_array_may_be_filled_again_by_an_async_step_or_under_a_frame():
    reused = np.zeros(10)

    def as_frame(batch):
        reused[:] = batch["id"].to_numpy()
        return pd.DataFrame({"y": reused}, copy=False)

    async def later(batch):
        reused[:] = batch["id"].to_numpy()
        return {"y": reused}

    for step in (as_frame, later):
        assert score(step, batch_rows=10)["y"].to_pylist() == [*range(50)]


def test_masked_values_are_null():
    found = score(lambda batch: {"y": np.ma.masked_equal(np.tile([1.0, 2.0], (len(batch), 1)), 2)})
    assert found["y"].to_pylist() == [[1, None]] * 50


def test_an_async_class_that_exits_as_it_is_made_fails_the_job():
    class Keyless:
        def __init__(self):
            raise SystemExit("no key")

        async def __call__(self, batch):
            return batch

    with pytest.raises(Exception, match="no key"):
        score(Keyless)


def test_an_async_step_runs_inside_the_callers_own_loop():
    async def slow(batch):
        await asyncio.sleep(0)
        return {"inverse": [1 / (each - 9) for each in batch["id"].to_pylist()]}

    async def caller():
        score(slow, concurrency=4)

    with pytest.raises(ZeroDivisionError):
        asyncio.run(caller())
    with pytest.raises(SpecError, match=r"run\.concurrency needs an `async def`"):
        score(lambda batch: batch, concurrency=2)


def test_an_async_class_on_actors_with_its_time_in_the_summary_and_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.table({"id": range(3000)}), "rows.parquet")
    (tmp_path / "service.py").write_text(SERVICE)
    steps = "[{python: 'service:Ask', run: {batch_rows: 3, concurrency: 8}}]"
    (tmp_path / "job.yaml").write_text(f"{{input: rows.parquet, steps: {steps}, output: out, run: {{workers: 1}}}}")
    assert "async, 8 at once" in command("check", "job.yaml").output
    assert "1. service:Ask: " in command("submit", "job.yaml").output
    found = pq.read_table("out").to_pydict()
    assert found["twice"] == [2 * at for at in range(3000) if at != 13]
    assert (max(found["size"]), max(found["going"])) == (3, 8)
    command("report", "job.yaml", "--output", "report.html")
    assert "1. service:Ask" in (tmp_path / "report.html").read_text()


def test_a_step_that_needs_a_gpu_is_refused_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    steps = [{"python": lambda batch: {"y": batch["id"]}, "run": {"gpus": 0.5}}]
    with pytest.raises(SpecError, match=r"Each worker needs 0\.5 GPU"):
        Job(input=tmp_path / "rows.parquet", steps=steps, output=tmp_path / "out").run()
