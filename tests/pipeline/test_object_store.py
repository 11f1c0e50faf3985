"""An output on S3, against a real server on loopback."""

import json
import os

import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest

from batchinfer.pipeline import backlog, lock
from batchinfer.pipeline.errors import JobCancelledError, JobError, SpecError
from batchinfer.pipeline.output import Output, list_folder, read
from batchinfer.pipeline.status import read_status, request_cancel
from batchinfer.pipeline.storage import Location

from .harness import LocalPool, job, submit, write_files, write_model


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2.0)
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 100)


def scored_ids(output):
    return pq.read_table(output.folder.path, filesystem=output.folder.fs)["id"].to_pylist()


def test_input_model_and_output_on_s3_with_real_actors(tmp_path, s3_bucket):
    ids = write_files(tmp_path, [100, 100])
    write_model(tmp_path / "model.onnx")
    bucket = Location.parse(s3_bucket)
    pafs.copy_files(str(tmp_path), bucket.path, destination_filesystem=bucket.fs)
    model, output = {"path": f"{s3_bucket}/model.onnx"}, Output.at(f"{s3_bucket}/out")
    options = job(tmp_path, model, input={"path": f"{s3_bucket}/in"}, output=output.folder, run={"workers": 1})
    assert [submit(options).rows_scored for _ in range(2)] == [200, 0]
    assert scored_ids(output) == ids
    assert [info.base_name[:5] for info in list_folder(output.folder)] == ["_SUCC", "part-", "part-"]
    assert not list_folder(output.staging)
    for info in list_folder(output.job):
        if info.is_file:
            state = read(output.job / info.base_name).decode()
            assert os.environ["AWS_SECRET_ACCESS_KEY"] not in state and os.environ["AWS_ACCESS_KEY_ID"] not in state


def test_a_live_lease_refuses_and_a_dead_one_expires(tmp_path, s3_bucket, monkeypatch):
    LocalPool(monkeypatch)
    ids, output = write_files(tmp_path, [100, 100]), Output.at(f"{s3_bucket}/out")
    options = job(tmp_path, output=output.folder, raises=[5], run={"max_rejected": 1})
    with lock.holding(output):
        assert read_status(str(output.folder)).state == "running"
        with pytest.raises(SpecError, match="Another submit"):
            submit(options)
        left_behind = read(output.job / "lock")
    output.write(output.job / "lock", left_behind)
    assert submit(options).reasons == {"ValueError: cannot score 5": 1}
    assert scored_ids(output) == [each for each in ids if each != 5]
    assert read_status(str(output.folder)).state == "done"


def test_a_driver_that_has_lost_its_lease_publishes_nothing(tmp_path, s3_bucket, monkeypatch):
    pool, output = LocalPool(monkeypatch), Output.at(f"{s3_bucket}/out")
    write_files(tmp_path, [100])
    monkeypatch.setattr(lock.Lease, "_keep_renewing", lambda self: None)  # as if it were suspended

    async def take_over(task):
        output.write(output.job / "lock", json.dumps({"owner": "another"}).encode())

    pool.after = take_over
    with pytest.raises(JobError, match="taken over"):
        submit(job(tmp_path, output=output.folder))
    assert not list_folder(output.folder)
    assert b"another" in read(output.job / "lock")


def test_cancel_and_resume(tmp_path, s3_bucket, monkeypatch):
    LocalPool(monkeypatch)
    monkeypatch.setattr("batchinfer.pipeline.reporter.REMOTE_SAVE_SECONDS", 0)
    ids, output = write_files(tmp_path, [100] * 10), Output.at(f"{s3_bucket}/out")
    options = job(tmp_path, output=output.folder, seconds_per_row=0.001)
    with pytest.raises(JobCancelledError):
        submit(options, on_progress=lambda progress: request_cancel(str(output.folder)))
    assert read_status(str(output.folder)).state == "cancelled"
    assert submit(options).complete
    assert scored_ids(output) == ids
