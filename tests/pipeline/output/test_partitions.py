"""Hive folders, read back by the libraries that users have."""

import tracemalloc

import duckdb
import polars
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from batchinfer.jobs import Job
from batchinfer.jobs.check import check_job
from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.output import partitions, writer

from ..harness import submit
from ..lake import Folder, lake_job, read_back, scored_ids
from ..sample_steps import double
from ..sources.inputs import read, write

ODD = ["a/b", "x=y", "..", ".", None, "../../up", "100%25", "é 日本", "a+b", "_x", "*?[]", "a\\b\n", "NULL", ""]
READERS = {
    "pyarrow": lambda out: ds.dataset(out, partitioning="hive").to_table(),
    "duckdb": lambda out: pa.table(duckdb.sql(f"from read_parquet('{out}/**/*.parquet', hive_partitioning=true)")),
    "polars": lambda out: polars.scan_parquet(out).collect().to_arrow(),
    "ours": lambda out: read(out).columns,
}


def partitioned(folder, columns, **keys):
    write(folder / "in.parquet", {"id": range(len(next(iter(columns.values())))), **columns})
    output = {"path": folder / "out", "partition_by": list(columns), "keep": ["id"], **keys}
    return Job(input=folder / "in.parquet", steps=[double], output=output).options


@pytest.mark.parametrize("reader", READERS)
def test_any_value_comes_back(tmp_path, reader):
    submit(partitioned(tmp_path, {"v": ODD, "n": [at % 2 or None for at in range(len(ODD))]}))
    found = sorted(READERS[reader](str(tmp_path / "out")).to_pylist(), key=lambda row: row["id"])
    assert found == [{"id": at, "score": 2 * at, "v": v, "n": at % 2 or None} for at, v in enumerate(ODD)]
    assert {each.name for each in tmp_path.iterdir()} == {"in.parquet", "out", "out.job"}


@pytest.mark.parametrize("reader", READERS)
def test_a_space_in_a_columns_name_comes_back(tmp_path, reader):
    submit(partitioned(tmp_path, {"shop name": ["a b"]}))
    assert READERS[reader](str(tmp_path / "out"))["shop name"].to_pylist() == ["a b"]


def test_check_warns_of_a_name_that_has_to_be_escaped(tmp_path, capsys):
    check_job(partitioned(tmp_path, {"a/b": [1]}), None, None, 0)
    assert "'a%2Fb'" in capsys.readouterr().out


def test_the_model_may_be_a_partition(tmp_path):
    submit(partitioned(tmp_path, {"v": [1]}, partition_by=["_model"], format="delta"))
    assert len(read_back(tmp_path / "out")["_model"][0].as_py()) == 12


def test_many_values_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "ROW_GROUP_ROWS", 1)
    monkeypatch.setattr(partitions, "HELD_BYTES", 4000)
    monkeypatch.setattr("batchinfer.pipeline.workers.loop.MAX_CALL_ROWS", 100)
    split, held = partitions.split, []
    monkeypatch.setattr(partitions, "split", lambda table, keys: held.append(table.nbytes) or split(table, keys))
    submit(partitioned(tmp_path, {"v": [at % 700 for at in range(1000)]}))
    assert max(held) < 8000 and sorted(read_back(tmp_path / "out")["id"].to_pylist()) == list(range(1000))


def test_the_driver_holds_no_list_of_the_outputs_files(tmp_path):
    submit(options := partitioned(tmp_path, {"v": range(100)}))
    for folder in (tmp_path / "out").glob("v=*"):
        name = next(folder.iterdir()).name
        for number in range(100):
            (folder / name.replace("part-000", f"part-{number + 1:03}")).touch()
    destination = options.output.destination()
    destination.check()
    tracemalloc.start()
    try:
        destination.check()
        parts, names = destination.committed(), destination.names()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert list(parts) == names and 0 < sum(map(bool, parts.values())) < len(names) and peak < 500_000


def test_a_changed_or_damaged_day_is_replaced_and_the_others_are_untouched(tmp_path):
    (source := Folder(tmp_path / "in")).append(ids := [100, 101, 200, 201, 300, 301, 400])
    submit(options := lake_job(source.path, out := tmp_path / "out", "hive", drop_missing=True))
    first = next(out.glob("*01/*"))
    time = first.stat().st_mtime_ns
    source.delete([201])
    next(out.glob("*03/*")).write_bytes(b"cut")
    next((tmp_path / "in").glob("*04/*")).unlink()
    assert (submit(options).rows_scored, scored_ids(out)) == (3, [id for id in ids if id not in (201, 400)])
    assert first.stat().st_mtime_ns == time and not (out / "day=2027-01-04").exists()


def test_check_warns_where_readers_would_guess_another_type(tmp_path, capsys):
    check_job(partitioned(tmp_path, {"month": ["10", "01"], "shop": ["01", "a"], "n": [1, 2]}), None, None, 0)
    said = " ".join(capsys.readouterr().out.split())
    assert "'month' is text such as '01'" in said and said.count("is text") == 1 and "would score 2 rows" in said


@pytest.mark.parametrize(
    ("columns", "keys", "cause"),
    [
        ({"v": [0.5]}, {}, "'v' is double"),
        ({"v": [1]}, {"partition_by": "w"}, "names 'w'"),
        ({"v": [1]}, {"partition_by": "_model", "keep": None}, "Add it to output.keep"),
        ({"v": [1]}, {"partition_by": ["v", "id", "score"]}, "leave one"),
        ({"v": ["é" * 200]}, {}, "too long"),
        ({"v": [""]}, {"format": "delta"}, "means null"),
    ],
)
def test_what_cannot_be_a_partition_is_refused(tmp_path, columns, keys, cause):
    with pytest.raises(SpecError, match=cause):
        submit(partitioned(tmp_path, columns, **keys))
    assert not list((tmp_path / "out").rglob("*.parquet"))


def test_the_outputs_of_other_jobs_are_not_overwritten(tmp_path):
    options = partitioned(tmp_path, {"v": [1, 2]})
    submit(Job(input=tmp_path / "in.parquet", steps=[double], output=tmp_path / "out/v=1").options, limit=1)
    with pytest.raises(SpecError, match="will not delete"):
        submit(options, overwrite=True)
