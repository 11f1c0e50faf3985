"""Where a job's state lies, and outputs that format 1 left behind."""

import json
import os
import shutil
import tarfile
from itertools import count
from pathlib import Path

import duckdb
import polars
import pyarrow.dataset as ds
import pyarrow.fs as pafs
import pytest

from batchinfer.jobs import Job
from batchinfer.jobs.report.page import write_report
from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.output.reporter import read_history
from batchinfer.pipeline.output.status import read_status
from batchinfer.pipeline.preflight import preflight, survey
from batchinfer.pipeline.sources.dataset import Files
from batchinfer.pipeline.storage.files import list_folder
from batchinfer.pipeline.storage.locations import Location

from ..harness import job, submit, write_files
from .test_faults import Fuse


def ids_as_read_by_each(table, polars_source=None):
    """Spark and pyarrow skip the same names: those that start with `.`, or with `_` and have no `=`."""
    return [
        sorted(ds.dataset(table, partitioning="hive").to_table()["id"].to_pylist()),
        sorted(id for (id,) in duckdb.sql(f"SELECT id FROM '{table}/**/*.parquet'").fetchall()),
        sorted(polars.read_parquet(polars_source or table)["id"]),
    ]


@pytest.mark.parametrize("partition", ["day={}", "year=2027/month=01/day={}"])
def test_the_table_above_partitions_holds_only_their_rows(tmp_path, partition):
    write_files(tmp_path, [3])
    for day in (1, 2, 1):
        output = tmp_path / "table" / partition.format(day)
        result = submit(job(tmp_path, output=output, raises=[1], run={"max_rejected": 1}))
        assert result.rejected_path == str(tmp_path / "table.job" / partition.format(day) / "rejected")
        assert read_status(str(output)).state == "done"
    assert ids_as_read_by_each(tmp_path / "table") == [[0, 0, 2, 2]] * 3


def test_a_table_with_no_room_beside_it_hides_the_state(tmp_path, monkeypatch):
    write_files(tmp_path, [3])
    table = tmp_path / "volume"
    monkeypatch.setattr(os.path, "ismount", lambda path: path in ("/", str(table)))
    options = job(tmp_path, output=table / "day=1", raises=[1], run={"max_rejected": 1})
    assert [submit(options).rows_scored for _ in range(2)] == [3, 0]
    assert submit(options).reasons == {"ValueError: cannot score 1": 1}
    assert ids_as_read_by_each(table, table / "**/*.parquet") == [[0, 2]] * 3
    assert not (tmp_path / "volume.job").exists()


@pytest.fixture
def old(shared_data, tmp_path):
    """The outputs that the last release of format 1 wrote, with their inputs and job files."""
    with tarfile.open(shared_data.parent / "formats" / "1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "format-1"


def options_of(old, name, **changes):
    options = Job.from_yaml(old / f"{name}.yaml").options
    return options.model_copy(update={key: getattr(options, key).model_copy(update=v) for key, v in changes.items()})


def files_of(folder):
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "scored", "rejected"), [("finished", 0, 0), ("unfinished", 70, 0), ("rejected", 0, 4), ("stepped", 70, 0)]
)
def test_format_1_opens_and_resumes(old, name, scored, rejected):
    output, options, before = str(old / name), options_of(old, name), files_of(old / name)
    assert read_status(output).state == ("partial" if scored else "done")
    assert read_history(Output.at(output)).entries and "mean" in Path(write_report(output, None).path).read_text()
    assert survey(preflight(options), options.output.destination(), overwrite=False).was_format_1
    result = submit(options)
    assert (result.rows_scored, result.complete, sum(result.reasons.values())) == (scored, True, rejected)
    assert before.items() <= files_of(old / name).items()
    table = ds.dataset(output).to_table()
    assert len(table) == len(table["id"].unique()) == 200 - rejected
    assert table["y"].to_pylist() == [2 * float(x) for x in table["x"].to_pylist()]
    plan = json.loads((old / f"{name}.job" / "plan.json").read_text())
    assert plan["version"] == 2 and all(Path(stamp[3]).is_file() for stamp in plan["files"])
    assert not survey(preflight(options), options.output.destination(), overwrite=False).was_format_1


def test_format_1_takes_on_the_files_of_its_steps(old, monkeypatch):
    monkeypatch.setattr("batchinfer.pipeline.steps.python.files._texts", lambda *arguments: ["weights"])
    (old / "weights").write_text("one")
    assert submit(options_of(old, "stepped")).rows_scored == 70
    (old / "weights").write_text("other")
    with pytest.raises(SpecError, match="step 2 files: weights has changed"):
        submit(options_of(old, "stepped"))


def test_format_1_has_a_changed_file_scored_again(old):
    os.utime(old / "data" / "1.parquet")
    result = submit(options_of(old, "finished"))
    assert 100 <= result.rows_scored < result.rows_written == 200


@pytest.mark.parametrize("allow_missing", [False, True])
@pytest.mark.parametrize("path", ["other", "wider"])
def test_format_1_is_not_confused_by_another_root(old, path, allow_missing):
    shutil.copytree(old / "data", old / "wider" / "data")
    shutil.copytree(old / "data", old / "other", copy_function=shutil.copyfile)
    before = files_of(old / "finished")
    with pytest.raises(SpecError, match="--overwrite"):
        submit(options_of(old, "finished", input={"path": [str(old / path)], "allow_missing": allow_missing}))
    assert files_of(old / "finished") == before


def test_a_correction_to_reading_refuses_only_format_1(old, monkeypatch):
    submit(options_of(old, "finished"))
    before, plain = files_of(old / "unfinished"), Files.__init__

    def corrected(self, *arguments, **keywords):
        plain(self, *arguments, **keywords)
        self.corrections = {"dates": "they are now read in UTC"}

    monkeypatch.setattr(Files, "__init__", corrected)
    with pytest.raises(SpecError, match=r"(?s)earlier batchinfer.*dates: they are now read in UTC"):
        submit(options_of(old, "unfinished"))
    assert files_of(old / "unfinished") == before
    assert submit(options_of(old, "finished")).rows_scored == 0


def test_format_1_in_a_partition_moves_out_of_the_table_wherever_it_is_killed(old, monkeypatch):
    fuse = Fuse(monkeypatch)
    for steps in count():
        output = old / f"table{steps}" / "day=1"
        for suffix in ("", ".job"):
            shutil.copytree(old / f"rejected{suffix}", f"{output}{suffix}")
        options, before = options_of(old, "rejected", output={"path": str(output)}), files_of(output)
        assert read_status(str(output)).state == "done"
        survived = fuse.submit(options, steps)
        assert files_of(output) == before and read_history(Output.at(str(output))).entries
        result = fuse.submit(options)
        assert (result.rows_scored, sum(result.reasons.values()), files_of(output)) == (0, 4, before)
        assert list(output.parent.iterdir()) == [output]
        if survived:
            break
    assert steps > 6


def test_format_1_in_a_partition_waits_for_its_old_driver(old):
    output = Output.at(str(old / "table" / "day=1"))
    with output.with_state_beside().holding(), pytest.raises(SpecError, match="Another submit"):
        submit(options_of(old, "finished", output={"path": str(output.folder)}))


@pytest.mark.parametrize("table", ["/table", ""], ids=["in-a-folder", "whole-bucket"])
def test_format_1_in_a_partition_on_s3(old, s3_bucket, table):
    output = Location.parse(f"{s3_bucket}{table}/day=1")
    for suffix in ("", ".job"):
        pafs.copy_files(str(old / f"rejected{suffix}"), output.path + suffix, destination_filesystem=output.fs)
    result = submit(options_of(old, "rejected", output={"path": str(output)}))
    assert (result.rows_scored, sum(result.reasons.values())) == (0, 4)
    assert {info.base_name for info in list_folder(output.parent)} == {"day=1"} | (set() if table else {"_job"})
    assert ds.dataset(output.parent.path, filesystem=output.fs).count_rows() == 196
