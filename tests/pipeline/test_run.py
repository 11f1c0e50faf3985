"""Submitting again to an output that exists, on the in-process pool."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.pipeline import preflight
from batchinfer.pipeline.errors import JobCancelledError, JobError, SpecError
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.output.status import read_status, request_cancel
from batchinfer.pipeline.schedule import backlog
from batchinfer.pipeline.steps.chain import BoundChain

from .harness import (
    FakePool,
    assert_finished,
    job,
    parts,
    snapshot,
    submit,
    write_files,
    write_ids,
    write_model,
    written_ids,
)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 100)


@pytest.fixture
def pool():
    return FakePool()


@pytest.fixture
def ids(tmp_path, pool):
    """Of a finished job with three files, each in a part of its own."""
    ids = write_files(tmp_path, [100, 100, 100])
    submit(job(tmp_path), pool)
    return ids


def assert_refused(folder, options, message, **flags):
    before = snapshot(folder)
    with pytest.raises(SpecError, match=message):
        submit(options, **flags)
    assert snapshot(folder) == before


def test_a_finished_job_starts_no_workers_and_touches_nothing(tmp_path, ids, pool):
    before = snapshot(tmp_path)
    result = submit(job(tmp_path, run={"workers": 7}), pool)
    assert (result.rows_scored, result.rows_written, result.complete, pool.starts) == (0, 300, True, 1)
    assert snapshot(tmp_path) == before
    assert read_status(result.output).result == result


def test_new_files_come_last_whatever_their_names(tmp_path, ids):
    write_ids(tmp_path / "in" / "0.parquet", [900, 901])
    assert submit(job(tmp_path)).rows_scored == 2
    assert_finished(tmp_path, [*ids, 900, 901])


@pytest.mark.parametrize("rows", [0, 5, 450])
def test_a_changed_file_keeps_its_place(tmp_path, ids, rows):
    new = list(range(1000, 1000 + rows))
    write_ids(tmp_path / "in" / "01.parquet", new)
    assert submit(job(tmp_path)).rows_scored == rows
    assert_finished(tmp_path, ids[:100] + new + ids[200:])


def test_a_file_that_changes_during_the_run_is_no_success(tmp_path, pool):
    write_files(tmp_path, [100])

    async def rewrite(task):
        write_ids(tmp_path / "in" / "00.parquet", [7])

    pool.after = rewrite
    with pytest.raises(JobError, match=r"00\.parquet changed"):
        submit(job(tmp_path), pool)
    del pool.after
    submit(job(tmp_path), pool)
    assert_finished(tmp_path, [7])


@pytest.mark.parametrize(
    "content", [None, b"PAR1", b"PAR1\xff\xff\xff\xff\4\0\0\0PAR1"], ids=["deleted", "cut-short", "bad-footer"]
)
def test_a_deleted_or_damaged_part_is_scored_again(tmp_path, ids, content):
    parts(tmp_path)[1].write_bytes(content) if content else parts(tmp_path)[1].unlink()
    assert submit(job(tmp_path)).rows_scored == 100
    assert_finished(tmp_path, ids)


def test_a_file_that_has_gone_is_refused_unless_allowed(tmp_path, ids):
    (tmp_path / "in" / "01.parquet").rename(tmp_path / "aside")
    assert_refused(tmp_path, job(tmp_path), r"01\.parquet.*allow_missing.*--overwrite")
    write_ids(tmp_path / "in" / "03.parquet", [900])
    assert submit(job(tmp_path, input={"allow_missing": True})).rows_scored == 1
    (tmp_path / "aside").rename(tmp_path / "in" / "01.parquet")
    assert submit(job(tmp_path)).rows_scored == 0
    assert_finished(tmp_path, [*ids, 900])


def test_the_scores_of_a_gone_file_are_not_lost_to_a_neighbours_change(tmp_path):
    write_files(tmp_path, [5, 5])
    submit(job(tmp_path))
    (tmp_path / "in" / "00.parquet").unlink()
    write_ids(tmp_path / "in" / "01.parquet", [9])
    assert_refused(tmp_path, job(tmp_path, input={"allow_missing": True}), r"only scores of 00\.parquet")


@pytest.mark.parametrize("columns", [{"id": ["a"]}, {"id": [1.5]}, {"id": [1], "extra": [2]}], ids=str)
def test_a_new_file_may_not_change_the_schema(tmp_path, ids, columns):
    pq.write_table(pa.table(columns), tmp_path / "in" / "odd.parquet")
    assert_refused(tmp_path, job(tmp_path), r"odd\.parquet")


def test_two_models_scores_are_never_mixed(tmp_path):
    ids = write_files(tmp_path, [100, 100])
    submit(job(tmp_path, write_model(tmp_path / "model.onnx")), limit=100)
    tripling = job(tmp_path, write_model(tmp_path / "model.onnx", 3.0))
    assert_refused(tmp_path, tripling, r"(?s)model: was.*--overwrite")
    assert submit(tripling, overwrite=True).rows_scored == 200
    assert_finished(tmp_path, ids, factor=3)


def test_overwrite_deletes_nothing_until_the_new_job_works(tmp_path, ids):
    before = snapshot(tmp_path)
    for broken in (job(tmp_path, {"path": str(tmp_path / "missing.onnx")}), job(tmp_path, raises=ids)):
        with pytest.raises(JobError):
            submit(broken, overwrite=True)
        assert snapshot(tmp_path) == before


def test_an_overwrite_that_stops_in_its_checks_is_carried_on(tmp_path, ids, monkeypatch):
    before = snapshot(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(preflight, "Chain", lambda *arguments: 1 / 0)
        submit(job(tmp_path), overwrite=True)
    with pytest.raises(JobError, match="Stopped early"):
        submit(job(tmp_path, raises=ids))
    assert snapshot(tmp_path) == before
    assert [submit(job(tmp_path)).rows_scored for _ in range(2)] == [300, 0]


def test_an_overwrite_that_is_refused_is_forgotten(tmp_path, ids):
    assert_refused(tmp_path, job(tmp_path, input={"path": str(tmp_path / "typo")}), "does not exist", overwrite=True)
    assert submit(job(tmp_path)).rows_scored == 0


def test_a_corrected_job_is_refused_with_the_reason(tmp_path, ids, monkeypatch):
    original, correction = BoundChain.fingerprint.func, {"step 1 corrected: sides": "texts keep their ends"}
    monkeypatch.setattr(BoundChain, "fingerprint", property(lambda self: original(self) | correction))
    assert_refused(tmp_path, job(tmp_path), r"(?s)earlier batchinfer.*step 1 sides: texts keep their ends.*--overwrite")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "part-0.parquet", "part-000000009-0000000000000.parquet", "sub/a"])
def test_other_peoples_files_are_refused(tmp_path, ids, name, overwrite):
    write_ids(tmp_path / "out" / name, [1])
    assert_refused(tmp_path, job(tmp_path), "did not write", overwrite=overwrite)


@pytest.mark.parametrize("plan", [None, "{", json.dumps({"version": 99})], ids=["gone", "damaged", "newer"])
def test_parts_without_a_usable_plan_need_overwrite(tmp_path, ids, plan):
    file = tmp_path / "out.job" / "plan.json"
    file.write_text(plan) if plan else file.unlink()
    assert_refused(tmp_path, job(tmp_path), "--overwrite")
    submit(job(tmp_path), overwrite=True)
    assert_finished(tmp_path, ids)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("limit", [1, 100, 130, 999])
def test_a_limited_run_is_never_a_finished_job(tmp_path, suffix, limit):
    ids = write_files(tmp_path, [100, 100], suffix)
    for scored in (min(limit, 200), 0):
        result = submit(job(tmp_path), limit=limit)
        assert (result.exit_code, result.complete, result.rows_scored) == (0, False, scored)
        assert (written_ids(tmp_path), read_status(result.output).state) == (ids[:limit], "partial")
    assert submit(job(tmp_path)).rows_scored == len(ids[limit:])
    assert_finished(tmp_path, ids)


def test_an_output_inside_the_input_is_not_read_back(tmp_path):
    write_files(tmp_path, [100])
    options = job(tmp_path, output=tmp_path / "in" / "out", raises=[1], run={"max_rejected": 1})
    assert [submit(options).rows_scored for _ in range(2)] == [100, 0]


def test_a_part_of_the_output_is_refused_as_input(tmp_path, ids):
    options = job(tmp_path, input={"path": str(parts(tmp_path)[0])})
    assert_refused(tmp_path, options, "own output", overwrite=True)


@pytest.mark.parametrize("root", ["/", "s3://bucket"])
def test_a_root_is_refused_with_a_suggestion(root):
    with pytest.raises(SpecError, match="scores"):
        Output.at(root)


def test_a_second_submit_is_refused_under_any_name(tmp_path, ids):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with Output.at(str(tmp_path / "out")).holding():
        assert read_status(str(tmp_path / "out")).state == "running"
        assert_refused(tmp_path, job(tmp_path), "Another submit", overwrite=True)
        assert_refused(tmp_path, job(tmp_path, output=tmp_path / "link"), "Another submit")


def test_a_request_to_cancel_stops_only_the_run_that_it_was_for(tmp_path):
    ids, output = write_files(tmp_path, [100] * 20), str(tmp_path / "out")
    options = job(tmp_path, seconds_per_row=0.0005)
    assert (read_status(output).state, request_cancel(output)) == ("not started", False)
    with pytest.raises(JobCancelledError):
        submit(options, on_progress=lambda progress: request_cancel(output))
    assert (read_status(output).state, read_status(output).exit_code) == ("cancelled", 130)
    seen = []
    submit(options, on_progress=seen.append)
    assert_finished(tmp_path, ids)
    assert (seen[0].rows_done, seen[-1].rows_done, seen[-1].rows_total) == (seen[0].rows_resumed, 2000, 2000)
