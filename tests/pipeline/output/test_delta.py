"""A Delta table as the output."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from batchinfer.jobs import Job
from batchinfer.pipeline.errors import JobError, SpecError

from ..harness import FakePool, submit, write_files, write_model
from ..lake import Delta, deltalake, lake_job, read_back, scored_ids
from ..sources.inputs import write
from .test_partitions import ODD, partitioned

IDS = [100, 101, 102, 200, 201]


def test_types_that_delta_lacks_are_widened(tmp_path):
    columns = {f"u{bits}": pa.array([2**bits - 1], f"uint{bits}") for bits in (8, 16, 32, 64)}
    columns |= {"half": pa.array(np.float16([0.1])), "label": pa.array(["a"]).dictionary_encode(), "none": pa.nulls(1)}
    columns |= {
        "local": pa.array([datetime(2027, 1, 1)], pa.timestamp("ms")),
        "big": pa.array([b"x"], pa.large_binary()),
    }
    columns |= {"instant": pa.array([datetime(2027, 1, 1, tzinfo=UTC)], pa.timestamp("ms", "Asia/Tokyo"))}
    columns |= {"deep": pa.array([{"v": [255, 0]}], pa.struct({"v": pa.list_(pa.uint8(), 2)}))}
    columns |= {"tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 2), np.uint16))}
    columns |= {"map": pa.array([[("k", 200)]], pa.map_(pa.string(), pa.uint8()))}
    table = pa.table({"id": [1], **columns})
    submit(lake_job(write(tmp_path / "a.parquet", table), tmp_path / "out", "delta"))
    assert read_back(tmp_path / "out").select(table.column_names).to_pylist() == table.to_pylist()


@pytest.mark.parametrize(
    "column", [pa.array([1], pa.timestamp("ns")), pa.array([[1]], pa.list_(pa.duration("s")))], ids=str
)
def test_other_types_are_refused_before_scoring(tmp_path, column):
    options, pool = (
        lake_job(write(tmp_path / "a.parquet", {"id": [1], "t": column}), tmp_path / "out", "delta"),
        FakePool(),
    )
    with pytest.raises(SpecError, match=r"Delta has no type for .* in the column 't'"):
        submit(options, pool)
    assert not pool.starts


def test_any_partition_value_comes_back(tmp_path):
    values = [each for each in ODD if each != ""]
    times = pa.array([datetime(2027, 1, 1, 23, tzinfo=UTC)] * len(values), pa.timestamp("ms", "Asia/Tokyo"))
    submit(partitioned(tmp_path, {"v": values, "t": times, "on": [True] * len(values)}, format="delta"))
    found = sorted((row["id"], row["v"], row["t"]) for row in read_back(tmp_path / "out").to_pylist())
    assert found == list(zip(range(len(values)), values, times.to_pylist(), strict=True))


@pytest.mark.parametrize("kind", ["delta", "delta-by-day"])
def test_progress_survives_optimize_vacuum_and_a_cleaned_log(tmp_path, kind):
    source, out = Delta(tmp_path / "in"), Delta(tmp_path / "out")
    for id in IDS:
        source.append([id])
    submit(options := lake_job(source.path, out.path, kind))
    out.table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    out.table.alter.add_columns(deltalake.Field("note", "string"))
    out.compact()
    out.table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    out.table.create_checkpoint()
    out.table.cleanup_metadata()
    assert len(out.table.file_uris()) <= 2 and not (tmp_path / f"out/_delta_log/{0:020}.json").exists()
    assert submit(options).rows_scored == 0
    source.delete([101])
    source.append([300])
    assert (submit(options).rows_scored, scored_ids(out.path)) == (1, [100, 102, 200, 201, 300])


def test_the_user_may_optimize_during_a_run(tmp_path):
    source, out, pool = Delta(tmp_path / "in"), Delta(tmp_path / "out"), FakePool(1)
    for id in IDS:
        source.append([id])
    submit(options := lake_job(source.path, out.path, "delta"), limit=2)

    async def optimize(task):
        if task.span.start.file == 2:
            out.compact()

    pool.before = optimize
    assert submit(options, pool).complete and scored_ids(out.path) == IDS
    assert "OPTIMIZE" in [each["operation"] for each in out.table.history()]


def test_a_commit_that_another_driver_has_preceded_comes_to_nothing(tmp_path):
    (source := Delta(tmp_path / "in")).append(IDS)
    submit(options := lake_job(source.path, out := tmp_path / "out", "delta"), limit=1)
    destination = options.output.destination()
    names = destination.names()
    submit(options)
    with destination.output.holding() as lock, pytest.raises(JobError, match="Another submit"):
        destination.discard(lock, names)
    assert scored_ids(out) == IDS


def test_an_overwrite_may_change_columns_and_partitions_and_keeps_the_history(tmp_path):
    (source := Delta(tmp_path / "in")).append(IDS)
    submit(lake_job(source.path, out := tmp_path / "out", "delta", keys={"keep": ["id"]}))
    before = Delta(out).table
    submit(lake_job(source.path, out, "delta-by-day"), overwrite=True)
    about = Delta(out).table.metadata()
    assert (scored_ids(out), about.partition_columns, about.id) == (IDS, ["day"], before.metadata().id)


def test_a_table_or_folder_of_the_users_is_refused(tmp_path):
    (source := Delta(tmp_path / "in")).append(IDS)
    Delta(tmp_path / "theirs").append([900])
    submit(lake_job(source.path, tmp_path / "flat"))
    for name in ("theirs", "flat"):
        with pytest.raises(SpecError, match="will not delete"):
            submit(lake_job(source.path, tmp_path / name, "delta"), overwrite=True)
    assert read_back(tmp_path / "theirs")["id"].to_pylist() == [900]


def test_each_row_tells_its_model(tmp_path):
    write_files(tmp_path, [3])
    marks = []
    for factor, keep in ((2.0, ["_model", "id"]), (2.0, ["_model"]), (3.0, ["id", "_model"])):
        output = {"path": tmp_path / "out", "format": "delta", "keep": keep}
        job = Job(input=tmp_path / "in", model=write_model(tmp_path / "m.onnx", factor), output=output)
        job.run(overwrite=True)
        table = read_back(tmp_path / "out")
        assert table.column_names == [*keep, "score", "_batchinfer_part"]
        marks += {*table["_model"].to_pylist(), *job.score({"id": [1]})["_model"].to_pylist()}
    assert len(marks) == 3 and marks[0] == marks[1] != marks[2] and len(marks[0]) == 12
