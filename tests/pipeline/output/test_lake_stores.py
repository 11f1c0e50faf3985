"""Tables and partitions on MinIO and Azurite."""

import itertools
import random
import re

import pyarrow.fs as pafs
import pytest

from batchinfer.pipeline.errors import JobError, SpecError
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.schedule import backlog
from batchinfer.pipeline.storage import Location, files_under, lock, put, read
from batchinfer.pipeline.workers.ray.launch import ray_pool

from ..azure import KEY
from ..harness import FakePool, submit
from ..lake import OUTPUTS, Delta, Folder, Lance, day, lake_job, read_back, scored_ids
from ..sample_steps import double
from .test_faults import fuse, misbehave  # noqa: F401
from .test_mirroring import days, fused  # noqa: F401
from .test_partitions import ODD, partitioned


@pytest.fixture(params=["s3_bucket", "azure_container"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def quick_takeover(monkeypatch):
    monkeypatch.setattr(lock.Lease, "_keep_renewing", lambda self: None)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.03)


def test_a_nightly_job_from_table_to_table_with_real_actors(store):
    (table := Delta(f"{store}/in")).append(days(1, 2))
    options = lake_job(table.path, out := f"{store}/out", "delta-by-day", run={"workers": 1}, where={"day": day(2)})
    assert submit(options, ray_pool).rows_scored == 10
    table.delete([205])
    assert (submit(options).rows_scored, scored_ids(out)) == (9, [id for id in days(2) if id != 205])
    state = Output.at(out).job
    assert {KEY.encode() in read(state / path) for path, _ in files_under(state)} == {False}


def test_in_a_store_folders_made_by_hand_are_no_strangers_and_empty_files_are(tmp_path, store):
    options = partitioned(tmp_path, {"v": [1, 2]}, path=str(out := Location.parse(f"{store}/out.parquet")))
    out.fs.create_dir(f"{out.path}/v=1")
    assert [submit(options).rows_scored for _ in range(2)] == [2, 0]
    put(out / "v=1" / "notes.txt", b"")
    with pytest.raises(SpecError, match=r"holds v=1/notes\.txt"):
        submit(options, overwrite=True)


def test_plain_files_and_lance_in_a_store(tmp_path, store):
    Folder(tmp_path / "files").append(days(1, 2))
    Lance(tmp_path / "lance").append(days(1, 2))
    pafs.copy_files(str(tmp_path), (root := Location.parse(store)).path, destination_filesystem=root.fs)
    for name in ("files", "lance"):
        options = lake_job(f"{store}/{name}", out := f"{store}/{name}-out")
        assert [submit(options).rows_scored for _ in range(2)] == [20, 0] and scored_ids(out) == days(1, 2)
    with Output.at(out).holding(), pytest.raises(SpecError, match="Another submit"):
        submit(options)


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_any_partition_value_comes_back(tmp_path, store, format):
    options = partitioned(tmp_path, {"v": ODD[:-1]}, path=f"{store}/out", format=format)
    assert [submit(options, overwrite=each).rows_scored for each in (False, False, True)] == [13, 0, 13]
    assert sorted((row["id"], row["v"]) for row in read_back(f"{store}/out").to_pylist()) == list(enumerate(ODD[:-1]))


@pytest.mark.parametrize("seed", range(6))
def test_random_faults(seed, tmp_path, s3_bucket, monkeypatch, fused, quick_takeover):  # noqa: F811
    chance, table, out = random.Random(seed), Delta(tmp_path / "in", by_day=False), f"{s3_bucket}/out"
    options = lake_job(
        table.path, out, [*OUTPUTS][1 + seed % 3], step={"python": double, "raises": [101]}, run={"max_rejected": 1}
    )
    misbehave(chance, fused.pool, monkeypatch)
    table.append(live := days(1, 2))
    for id in (101, 203):
        for _ in range(2):
            fused.submit(options, chance.randint(2, 20))
            found = scored_ids(out)
            assert len(found) == len(set(found))
        live.remove(id)
        assert fused.submit(options).complete and scored_ids(out) == live
        table.delete([203])


@pytest.mark.parametrize("kind", ["hive", "delta-by-day"])
def test_a_driver_that_stalls_on_any_change_and_wakes_after_a_takeover(
    kind, tmp_path, s3_bucket, s3_proxy, monkeypatch, quick_takeover
):
    """It is replacing a day, and its request is held until a second driver has done that in other shards."""
    (source := Folder(tmp_path / "in")).append(ids := days(1, each=30))
    for turn in itertools.count():
        options, changes, finished = lake_job(source.path, out := f"{s3_bucket}/out{turn}", kind), itertools.count(), []
        monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 100)
        submit(options)
        source.delete([ids.pop()])

        def stall(request, changes=changes, turn=turn, options=options, finished=finished):
            matters = re.search(r"/(part-[^/]*|\d+\.json|plan.json|discarded)$", request.path)
            if matters and request.command in ("PUT", "DELETE") and next(changes) == turn:
                monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 14)
                finished.append(submit(options, FakePool(1)).complete)

        s3_proxy.fault = stall
        try:
            submit(options, FakePool(1))
        except JobError as error:
            assert "taken over" in str(error) or "Another submit" in str(error)
        s3_proxy.fault = lambda request: None
        with monkeypatch.context() as direct:  # a query holds the GIL, which the proxy needs
            direct.setenv("AWS_ENDPOINT_URL", f"http://{s3_proxy.target}")
            assert all(finished) and scored_ids(out) == ids and submit(options).rows_scored == 0
        if not finished:
            break
    assert turn > 4
