"""An output on S3, against a real server on loopback."""

import itertools
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.session import Session

from batchinfer.pipeline.errors import JobCancelledError, JobError, SpecError
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.output.status import read_status, request_cancel
from batchinfer.pipeline.schedule import backlog
from batchinfer.pipeline.storage import lock
from batchinfer.pipeline.storage.files import list_folder, read
from batchinfer.pipeline.storage.locations import Location
from batchinfer.pipeline.workers.ray.launch import ray_pool

from ..harness import FakePool, job, submit, write_files, write_model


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
    assert [submit(options, ray_pool).rows_scored for _ in range(2)] == [200, 0]
    assert scored_ids(output) == ids
    assert [info.base_name[:5] for info in list_folder(output.folder)] == ["_SUCC", "part-", "part-"]
    assert not list_folder(output.staging)
    for info in list_folder(output.job):
        if info.is_file:
            state = read(output.job / info.base_name).decode()
            assert os.environ["AWS_SECRET_ACCESS_KEY"] not in state and os.environ["AWS_ACCESS_KEY_ID"] not in state


def test_a_live_lease_refuses_and_a_dead_one_expires(tmp_path, s3_bucket):
    ids, output = write_files(tmp_path, [100, 100]), Output.at(f"{s3_bucket}/out")
    options = job(tmp_path, output=output.folder, raises=[5], run={"max_rejected": 1})
    with output.holding():
        assert read_status(str(output.folder)).state == "running"
        with pytest.raises(SpecError, match="Another submit"):
            submit(options)
        left_behind = read(output.job / "lock")
    output.write(output.job / "lock", left_behind)
    assert submit(options).reasons == {"ValueError: cannot score 5": 1}
    assert scored_ids(output) == [each for each in ids if each != 5]
    assert read_status(str(output.folder)).state == "done"


def test_of_many_who_find_the_lock_free_one_gets_it(s3_bucket, s3_proxy):
    output, together = Output.at(f"{s3_bucket}/out"), threading.Barrier(6)
    claims = itertools.count()

    def hold_the_claims(request):
        if "If-None-Match" in request.headers and next(claims) < 6:
            together.wait(30)

    s3_proxy.fault = hold_the_claims

    def acquire(lease):
        with suppress(SpecError):
            lease.acquire()
            return lease

    with ThreadPoolExecutor(6) as threads:
        (winner,) = filter(None, threads.map(acquire, [output.lock() for _ in range(6)]))
    winner.close()
    assert not winner.is_held()


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_a_condition_is_refused(tmp_path, s3_bucket, s3_proxy, ignored):
    def drop_the_condition(request):
        if ignored in request.headers:
            names = ["Host", "x-amz-content-sha256", *{"If-Match", "If-None-Match"} - {ignored}]
            headers = {name: request.headers[name] for name in names if name in request.headers}
            again = AWSRequest(request.command, f"http://{headers['Host']}{request.path}", headers, request.body)
            S3SigV4Auth(Session().get_credentials(), "s3", "us-east-1").add_auth(again)
            request.headers = again.headers

    write_files(tmp_path, [10])
    output, s3_proxy.fault = Output.at(f"{s3_bucket}/out"), drop_the_condition
    with pytest.raises(SpecError, match="ignores the conditions"):
        submit(job(tmp_path, output=output.folder))
    assert not list_folder(output.folder) and read_status(str(output.folder)).state == "not started"


def test_a_write_whose_answer_is_lost_counts_once(tmp_path, s3_bucket, s3_proxy):
    ids, output, seen = write_files(tmp_path, [100, 100]), Output.at(f"{s3_bucket}/out"), set()

    def lose_first_answer(request):
        if "If-None-Match" in request.headers and request.path not in seen:
            seen.add(request.path)
            request.ask_store()
            return 500, "InternalError"

    s3_proxy.fault = lose_first_answer
    assert submit(job(tmp_path, output=output.folder)).complete
    assert (scored_ids(output), len(seen)) == (ids, 3)


def first_run(folder, options):
    return {}


def overwrite(folder, options):
    submit(options)
    return {"overwrite": True}


def retry_of_rejected_rows(folder, options):
    """The stalled driver finds a part stale that its successor, by itself, would keep."""
    assert submit(options.model_copy(update={"run": options.run.model_copy(update={"max_rejected": 0})})).exit_code == 3
    return {}


@pytest.mark.parametrize("scenario", [first_run, overwrite, retry_of_rejected_rows])
def test_a_driver_that_stalls_on_any_change_and_wakes_after_a_takeover(
    scenario, tmp_path, s3_bucket, s3_proxy, monkeypatch
):
    """Its request is held until a second driver, which cuts other shards, has finished the job."""
    pool = FakePool(workers=1)
    monkeypatch.setattr(lock.Lease, "_keep_renewing", lambda self: None)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.03)
    ids = write_files(tmp_path, [20], row_group_size=1)
    for turn in itertools.count():
        output, changes = Output.at(f"{s3_bucket}/out{turn}"), itertools.count()
        options = job(tmp_path, output=output.folder, raises=[15], run={"max_rejected": 1})
        monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 10)
        s3_proxy.fault, left = lambda request: None, []
        flags = scenario(tmp_path, options)

        def stall(request, changes=changes, turn=turn, options=options, output=output, left=left):
            matters = re.search(r"/(part-[^/]*|_SUCCESS|plan.json|discarded|lock)$", request.path)
            if matters and request.command in ("PUT", "DELETE") and next(changes) == turn:
                monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 7)
                left.extend([submit(options, pool).complete, contents(output)])

        s3_proxy.fault = stall
        try:
            submit(options, pool, **flags)
        except JobError as error:
            assert "taken over" in str(error) or "Another submit" in str(error)
        s3_proxy.fault = lambda request: None
        if not left:
            break
        assert left[0] and scored_ids(output) == [each for each in ids if each != 15]
        assert len(pq.read_table(output.rejected.path, filesystem=output.folder.fs)) == 1
        if turn and (now := contents(output)) != left[1]:  # the first change takes the lock, and may then succeed
            assert flags or now == {name: data for name, data in left[1].items() if name != "_SUCCESS"}
        assert submit(options, pool).complete
    assert turn > 6


def contents(output):
    files = [folder / info.base_name for folder in (output.folder, output.rejected) for info in list_folder(folder)]
    return {file.path.removeprefix(f"{output.folder.path}/"): read(file) for file in [*files, output.plan]}


def test_the_policy_in_the_manual_is_enough(tmp_path, s3_bucket, s3_endpoint, monkeypatch):
    ids, bucket = write_files(tmp_path, [100, 100]), Location.parse(s3_bucket)
    write_model(tmp_path / "model.onnx")
    pafs.copy_files(str(tmp_path), f"{bucket.path}/data", destination_filesystem=bucket.fs)
    manual = (Path(__file__).parents[3] / "docs" / "stores.md").read_text()
    policy = json.dumps(json.loads(re.search(r"```json(.*?)```", manual, re.S)[1].replace("BUCKET", bucket.path)))
    sts = Session().create_client("sts", region_name="us-east-1")
    keys = sts.assume_role(RoleArn="arn:aws:iam::123456789012:role/job", RoleSessionName="job", Policy=policy)
    for variable, key in [("ACCESS_KEY_ID", "AccessKeyId"), ("SECRET_ACCESS_KEY", "SecretAccessKey")]:
        monkeypatch.setenv(f"AWS_{variable}", keys["Credentials"][key])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["Credentials"]["SessionToken"])
    model, source = {"path": f"{s3_bucket}/data/model.onnx"}, {"path": f"{s3_bucket}/data/in"}
    options = job(tmp_path, model, input=source, output=f"{s3_bucket}/scores")
    assert [submit(options, overwrite=each).rows_scored for each in (False, False, True)] == [200, 0, 200]
    assert scored_ids(Output.at(f"{s3_bucket}/scores")) == ids
    with pytest.raises(SpecError, match="DENIED"):
        submit(job(tmp_path, model, input=source, output=f"{s3_bucket}/elsewhere"))


def test_a_file_is_the_same_in_a_listing_and_by_name(tmp_path, s3_bucket):
    write_files(tmp_path, [100])
    bucket = Location.parse(s3_bucket)
    pafs.copy_files(str(tmp_path), bucket.path, destination_filesystem=bucket.fs)
    paths = [f"{s3_bucket}/in", f"{s3_bucket}/in/00.parquet", f"{s3_bucket}/in/*"]
    assert [submit(job(tmp_path, input={"path": path})).rows_scored for path in paths] == [100, 0, 0]


def test_cancel_and_resume(tmp_path, s3_bucket, monkeypatch):
    monkeypatch.setattr("batchinfer.pipeline.output.reporter.REMOTE_SAVE_SECONDS", 0)
    ids, output = write_files(tmp_path, [100] * 10), Output.at(f"{s3_bucket}/out")
    options = job(tmp_path, output=output.folder, seconds_per_row=0.001)
    with pytest.raises(JobCancelledError):
        submit(options, on_progress=lambda progress: request_cancel(str(output.folder)))
    assert read_status(str(output.folder)).state == "cancelled"
    assert submit(options).complete
    assert scored_ids(output) == ids
