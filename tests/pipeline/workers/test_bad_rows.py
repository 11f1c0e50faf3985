"""Rows and workers that fail, on the in-process pool."""

import asyncio
import errno
from itertools import count
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.pipeline.errors import JobError
from batchinfer.pipeline.output import writer
from batchinfer.pipeline.output.status import read_status
from batchinfer.pipeline.schedule import WorkerLostError, backlog, scheduler
from batchinfer.pipeline.storage import lock

from .. import sample_steps as steps
from ..harness import (
    FakePool,
    assert_finished,
    job,
    parts,
    rejected_rows,
    snapshot,
    submit,
    write_files,
    write_ids,
    write_model,
    written_ids,
)

TROUBLE = {}  # what the steps below do, kept out of their fingerprints


def moody(batch):
    for each in TROUBLE.keys() & steps.ids(batch).to_pylist():
        if TROUBLE[each] and (len(batch) > 1 or TROUBLE[each].pop()):
            raise RuntimeError("not now")
    return steps.double(batch)


def opens_a_file(batch, folder):
    if 7 in steps.ids(batch).to_pylist():
        Path(folder, "missing").read_bytes()
    return steps.double(batch)


def test_a_row_whose_file_is_missing_is_rejected(tmp_path):
    ids = write_files(tmp_path, [20])
    submit(job(tmp_path, opens_a_file, folder=str(tmp_path), run={"max_rejected": 1}))
    assert_finished(tmp_path, ids, rejected=[7])


def untyped(batch):
    return {"score": [None if each < 3 else each if each < 20 else each / 2 for each in steps.ids(batch).to_pylist()]}


def drifting(batch):
    return {"score": steps.ids(batch).cast(pa.string() if batch["id"][0].as_py() >= 100 else pa.int64())}


@pytest.fixture(autouse=True)
def pool(monkeypatch):
    TROUBLE.clear()
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 0)
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 100)
    return FakePool()


def test_rejected_rows_say_where_and_why(tmp_path):
    write_files(tmp_path, [100, 100])
    result = submit(job(tmp_path, raises=[7, 150], dies=[199]))
    assert rejected_rows(tmp_path) == [
        {"_file": "00.parquet", "_row": 7, "_error": "ValueError: cannot score 7", "id": 7},
        {"_file": "01.parquet", "_row": 50, "_error": "ValueError: cannot score 150", "id": 150},
        {
            "_file": "01.parquet",
            "_row": 99,
            "_error": "the worker's process died, twice, with this row alone",
            "id": 199,
        },
    ]
    assert (result.exit_code, result.complete, result.rows_written, len(result.reasons)) == (3, False, 197, 3)
    assert "_SUCCESS" not in snapshot(tmp_path)
    assert (read_status(result.output).state, read_status(result.output).exit_code) == ("failed", 3)


class Leaky:
    def __call__(self, batch):
        for row in batch.to_pylist():
            if row["id"] == 1:
                try:
                    return {}[row["card"]]
                except KeyError:
                    raise ValueError(f"{row['name']} has {row['note']!r:.40} and {row['nested']}") from int(row["note"])
        return steps.double(batch)


@pytest.mark.parametrize("step", [Leaky, lambda batch: {}[batch["card"][0].as_py()]], ids=["text", "number"])
def test_no_column_that_is_not_kept_is_quoted_beside_the_output(tmp_path, step):
    notes = ["fine", "a diagnosis,\nwhich goes on " * 20]
    (tmp_path / "in").mkdir()
    table = {"id": [0, 1], "name": ["Ann Kept"] * 2, "card": [5500123412340000, 4111111111111111], "note": notes}
    pq.write_table(pa.table(table | {"nested": [[{"pin": "9876"}]] * 2}), tmp_path / "in" / "a.parquet")
    options = job(tmp_path, step)
    submit(options.model_copy(update={"output": options.output.model_copy(update={"keep": ["id", "name"]})}))
    told = str(rejected_rows(tmp_path)) + "".join(
        (tmp_path / "out.job" / f).read_text() for f in ("log", "status.json")
    )
    assert "KeyError: <card>" in told
    assert not [secret for secret in ("41111111", "diagnosis", "goes on", "9876") if secret in told]


def unreachable(batch):
    raise ConnectionError("no answer")


def test_the_place_of_an_error_that_rejects_no_row_is_shown_once(tmp_path, capsys):
    write_files(tmp_path, [10])
    with pytest.raises(JobError, match="no answer"):
        submit(job(tmp_path, unreachable))
    line = unreachable.__code__.co_firstlineno + 1
    assert capsys.readouterr().err.count(f'test_bad_rows.py", line {line}, in unreachable') == 1


def test_a_null_is_rejected_and_counted(tmp_path):
    write_ids(tmp_path / "in" / "a.parquet", [1, None, 3])
    result = submit(job(tmp_path, write_model(tmp_path / "model.onnx")))
    assert written_ids(tmp_path) == [1, 3]
    assert [row["_row"] for row in rejected_rows(tmp_path)] == [1]
    assert "null" in result.findings[0]
    assert set(result.stage_seconds) == {"read", "prepare", "model", "write"}


@pytest.mark.parametrize(("allowed", "exit_code"), [(1, 3), (2, 0), ("0.99%", 3), ("1%", 0)])
def test_max_rejected(tmp_path, allowed, exit_code):
    write_files(tmp_path, [200])
    assert submit(job(tmp_path, raises=[1, 2], run={"max_rejected": allowed})).exit_code == exit_code
    assert ("_SUCCESS" in snapshot(tmp_path)) == (exit_code == 0)


def test_a_row_must_fail_alone_twice_and_the_next_submit_retries_only_its_shard(tmp_path):
    ids = write_files(tmp_path, [100, 100, 100])
    TROUBLE.update({5: [True], 150: [True, True]})
    submit(job(tmp_path, moody))
    assert [row["id"] for row in rejected_rows(tmp_path)] == [150]
    assert submit(job(tmp_path, moody)).rows_scored == 100
    assert_finished(tmp_path, ids)


def test_batches_that_fail_with_no_row_to_blame_are_noted(tmp_path):
    ids = write_files(tmp_path, [100])
    TROUBLE[5] = [False]
    (note,) = submit(job(tmp_path, moody)).notes
    assert "RuntimeError: not now" in note
    assert_finished(tmp_path, ids)


def test_finding_a_deadly_row_takes_few_deaths(tmp_path, monkeypatch, pool):
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 4096)
    ids = write_files(tmp_path, [4096])
    submit(job(tmp_path, dies=[1234], run={"max_rejected": 1}), pool)
    assert_finished(tmp_path, ids, {1234})
    assert sum(task.span.start <= (0, 1234) < task.span.stop and not task.verdict for task in pool.tasks) == 6


@pytest.mark.parametrize(("kind", "cause"), [("raises", "cannot score 0"), ("dies", "process died")])
def test_a_job_whose_first_rows_all_fail_stops_early(tmp_path, pool, kind, cause):
    ids = write_files(tmp_path, [2000])
    with pytest.raises(JobError, match=f"Stopped early.*{cause}"):
        submit(job(tmp_path, **{kind: ids}), pool)
    assert max(task.span.start.row for task in pool.tasks) < 1000
    assert not parts(tmp_path)


@pytest.mark.parametrize("error", [OSError("timed out"), WorkerLostError("the node is lost")], ids=repr)
def test_other_trouble_never_rejects_a_row(tmp_path, pool, error):
    ids = write_files(tmp_path, [1])

    async def fail(task):
        raise error

    pool.before = fail
    with pytest.raises(JobError, match=f"00.parquet.*{error}"):
        submit(job(tmp_path), pool)
    assert len(pool.tasks) == backlog.MAX_FAILURES
    del pool.before
    submit(job(tmp_path), pool)
    assert_finished(tmp_path, ids)


@pytest.mark.parametrize(("module", "name"), [(writer, "sync"), (lock, "move")], ids=["staging", "publishing"])
def test_a_full_disk_fails_the_job_and_it_resumes(tmp_path, monkeypatch, module, name):
    ids = write_files(tmp_path, [100] * 5)
    change, calls = getattr(module, name), count()

    def change_until_full(*files, **how):
        if not files[-1].name.endswith(".json") and next(calls) >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        change(*files, **how)

    monkeypatch.setattr(module, name, change_until_full)
    with pytest.raises(JobError, match="No space left") as caught:
        submit(job(tmp_path))
    assert caught.value.exit_code == 1
    assert not list((tmp_path / "out.job" / "staging").iterdir())
    monkeypatch.setattr(module, name, change)
    assert submit(job(tmp_path)).rows_scored <= 300
    assert_finished(tmp_path, ids)


def test_an_unreadable_file_is_named_and_can_be_removed(tmp_path):
    ids = write_files(tmp_path, [100, 100])
    damaged = tmp_path / "in" / "01.parquet"
    damaged.write_bytes(b"PAR1" + b"\xff" * 200 + damaged.read_bytes()[204:])
    with pytest.raises(JobError, match=r"01\.parquet") as caught:
        submit(job(tmp_path))
    assert caught.value.exit_code == 1
    assert "_SUCCESS" not in snapshot(tmp_path)
    damaged.unlink()
    submit(job(tmp_path))
    assert_finished(tmp_path, ids[:100])


@pytest.mark.parametrize(
    ("workers", "hang_seconds", "logged"), [(1, 0.1, "hung"), (2, 600, "as it is late")], ids=["hung", "straggler"]
)
def test_a_shard_that_never_returns_is_run_again(tmp_path, monkeypatch, pool, workers, hang_seconds, logged):
    ids = write_files(tmp_path, [100] * 3)
    monkeypatch.setattr(scheduler, "STRAGGLER_SECONDS", 0)
    monkeypatch.setattr(scheduler, "FIRST_SECONDS", 0.2)

    async def hang_once(task):
        if task is pool.tasks[0]:
            await asyncio.Event().wait()

    pool.workers, pool.before = workers, hang_once
    submit(job(tmp_path, run={"hang_seconds": hang_seconds}), pool)
    assert_finished(tmp_path, ids)
    assert logged in (tmp_path / "out.job" / "log").read_text()


def test_a_step_need_not_give_types_if_its_first_shard_shows_them(tmp_path):
    write_files(tmp_path, [100, 100])
    submit(job(tmp_path, untyped))
    assert {pq.read_schema(part).field("score").type for part in parts(tmp_path)} == {pa.float64()}


def test_a_step_that_changes_its_types_fails_the_job(tmp_path):
    write_files(tmp_path, [100, 100])
    with pytest.raises(JobError, match="'score' was"):
        submit(job(tmp_path, drifting))
    assert len({pq.read_schema(part).field("score").type for part in parts(tmp_path)}) <= 1


@pytest.mark.parametrize(
    ("sizes", "bad", "uses_model"),
    [
        pytest.param([100, 100, 100], [], True, id="rows"),
        pytest.param([0], [], True, id="no-rows"),
        pytest.param([100, 100], list(range(100)), False, id="first-shard-wholly-rejected"),
    ],
)
def test_the_output_opens_as_it_is_in_every_reader(tmp_path, sizes, bad, uses_model):
    ids = write_files(tmp_path, sizes)
    step = write_model(tmp_path / "model.onnx") if uses_model else None
    folder = submit(job(tmp_path, step, raises=bad, run={"max_rejected": 100})).output
    tables = [
        pq.read_table(folder),
        pa.Table.from_pandas(pd.read_parquet(folder)),
        pl.read_parquet(folder).to_arrow(),
        duckdb.read_parquet(f"{folder}/**/*.parquet").to_arrow_table(),
    ]
    for table in tables:
        assert table.to_pydict() == {"id": ids[len(bad) :], "score": [2 * each for each in ids[len(bad) :]]}
