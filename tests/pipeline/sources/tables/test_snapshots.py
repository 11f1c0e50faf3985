"""What a table's own library reads of it is what a job reads: deletes, renamed columns and all."""

import base64
import json
import shutil
import struct
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.sources import selected_files

from ...harness import submit
from ...lake import Delta, Iceberg, Lance, day, deltalake, lake_job, read_back, rows_of, scored_ids
from ..inputs import dataset, joined

IDS = [*range(100, 110), *range(200, 210)]
Z85 = bytes.maketrans(
    base64._b85alphabet, b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
)


def rows(path, **options):
    data = dataset(path, **options)
    reader = data.reader()
    found = joined(reader, (each for file in selected_files(data) for each in reader.read(file)))
    return sorted(found.columns.to_pylist(), key=lambda row: row["id"])


def actions(path, kind):
    files = sorted((path / "_delta_log").glob("*.json"))
    return [each[kind] for file in files for each in map(json.loads, file.read_text().splitlines()) if kind in each]


def commit(path, *changes):
    version = deltalake.DeltaTable(path).version() + 1
    (path / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, changes)))


def features(*names):
    return {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": names, "writerFeatures": names}
    }


def mark_deleted(path, add, positions):
    """As Spark does: the same file, with a deletion vector."""
    bits = struct.pack("<I", 1681511377) + pytest.importorskip("pyroaring").BitMap64(positions).serialize()
    text = base64.b85encode(bits, pad=True).translate(Z85).decode()
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bits), "cardinality": len(positions)}
    remove = {key: add[key] for key in ("path", "deletionVector") if key in add} | {"dataChange": True}
    commit(path, features("deletionVectors"), {"remove": remove}, {"add": add | {"deletionVector": vector}})
    return add | {"deletionVector": vector}


def test_delta_deletion_vectors_are_part_of_a_file(tmp_path):
    Delta(path := tmp_path / "a table é%20").append(IDS)
    add = next(add for add in actions(path, "add") if "01-02" in add["path"])
    options = lake_job(path, out := tmp_path / "out", keys={"keep": ["id", "day", "_row"]})
    submit(options)
    for deleted in ([1], [1, 4, 9]):
        add = mark_deleted(path, add, deleted)
        assert submit(options).rows_scored == 10 - len(deleted)
        assert scored_ids(out) == scored_ids_of(path) == [id for id in IDS if id - 200 not in deleted]
        assert all(row["_row"] == row["id"] % 100 for row in read_back(out).to_pylist())
    deltalake.DeltaTable(path).create_checkpoint()
    assert submit(options).rows_scored == 0


def scored_ids_of(path):
    return sorted(read_back(path)["id"].to_pylist())


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_that_have_swapped_names(tmp_path, mode):
    table = pa.table({"id": [1, 2], "a": [10, 20], "b": [30, 40], "s": [{"x": 1}, None], "p": ["u", "v"]})
    deltalake.write_deltalake(tmp_path, table, partition_by="p", configuration={"delta.columnMapping.mode": mode})
    about = actions(tmp_path, "metaData")[-1]
    schema = about["schemaString"].replace('"name":"a"', '"name":"z"').replace('"name":"b"', '"name":"a"')
    commit(tmp_path, {"metaData": about | {"schemaString": schema.replace('"name":"x"', '"name":"y"')}})
    expected = [{"id": 1, "z": 10, "a": 30, "s": {"y": 1}, "p": "u"}, {"id": 2, "z": 20, "a": 40, "s": None, "p": "v"}]
    assert rows(tmp_path) == expected
    assert rows(tmp_path, where={"a": {"min": 35}}) == rows(tmp_path, where={"p": "v"}) == expected[1:]


def test_delta_added_columns_and_odd_partitions(tmp_path):
    values = {"text": ["a/b=c %2F é", None], "time": [datetime(2027, 1, 2, 3, tzinfo=UTC), None], "on": [True, None]}
    values |= {"price": [Decimal("1.50"), None]}
    deltalake.write_deltalake(tmp_path, pa.table({"id": [1, 2], **values}), partition_by=list(values))
    deltalake.write_deltalake(
        tmp_path, pa.table({"id": [3, 4], **values, "new": [5, 6]}), mode="append", schema_mode="merge"
    )
    assert rows(tmp_path) == sorted(read_back(tmp_path).to_pylist(), key=lambda row: row["id"])
    assert [row["new"] for row in rows(tmp_path, where={"time": "2027-01-02"})] == [None, 5]
    assert [row["id"] for row in rows(tmp_path, where={"new": None})] == [1, 2]


def test_what_cannot_be_read_is_refused_by_name(tmp_path):
    Delta(tmp_path).append(IDS)
    with pytest.raises(SpecError, match="version 9 of"):
        dataset(tmp_path, version=9)
    commit(tmp_path, features("secretSauce"))
    with pytest.raises(SpecError, match="secretSauce"):
        dataset(tmp_path)


def add_deletes(table, content, rows, **keys):
    manifest = pytest.importorskip("pyiceberg.manifest")
    task = next(iter(table.scan().plan_files()))
    pq.write_table(pa.table(rows(task.file.file_path)), path := f"{table.location()}/data/{content}.parquet"[7:])
    about = {"file_format": manifest.FileFormat.PARQUET, "partition": task.file.partition, "record_count": 2}
    kind = manifest.DataFileContent[content]
    file = manifest.DataFile.from_args(content=kind, file_path=f"file://{path}", file_size_in_bytes=1, **about, **keys)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def test_iceberg_delete_files(tmp_path):
    (source := Iceberg(tmp_path / "t", by_day=False)).append(IDS)
    submit(options := lake_job(source.path, out := tmp_path / "out"))
    add_deletes(source.table, "POSITION_DELETES", lambda file: {"file_path": [file] * 2, "pos": [0, 12]})
    assert submit(options).rows_scored == 18
    assert (
        scored_ids(out)
        == source.table.scan().to_arrow()["id"].to_pylist()
        == [id for id in IDS if id not in (100, 202)]
    )
    add_deletes(source.table, "EQUALITY_DELETES", lambda file: {"id": [101, 102]}, equality_ids=[1])
    with pytest.raises(SpecError, match=r"(?i)equality deletes"):
        submit(options)


def test_iceberg_schema_changes_by_each_way_in(tmp_path, monkeypatch):
    types, catalogs = pytest.importorskip("pyiceberg.types"), pytest.importorskip("pyiceberg.catalog")
    table = Iceberg(tmp_path / "t").table
    table.update_schema().add_column("a", types.IntegerType()).add_column("b", types.StringType()).commit()
    table.append(rows_of([100, 200]).append_column("a", pa.array([1, 2], pa.int32())).append_column("b", [["x", "y"]]))
    table.update_schema().delete_column("b").update_column("a", types.LongType()).commit()
    table.update_schema().rename_column("a", "b").rename_column("day", "date").commit()
    table.update_schema().add_column("a", types.StringType()).commit()
    table.append(pa.table({"id": [300], "date": [day(3)], "b": [2**40], "a": ["new"]}))
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{tmp_path}/t.db")
    monkeypatch.setattr(catalogs, "_ENV_CONFIG", catalogs.Config())
    expected = sorted(table.scan().to_arrow().to_pylist(), key=lambda row: row["id"])
    for path in (tmp_path / "t", table.metadata_location, "iceberg://lake/space.t"):
        assert rows(path) == expected
    assert rows(tmp_path / "t", where={"b": [2, 2**40], "date": {"max": day(2)}}) == expected[1:2]


def test_lance_added_columns_and_vectors(tmp_path):
    (source := Lance(tmp_path / "t")).append(IDS)
    source.delete([101, 205])
    source.table.add_columns({"twice": "id * 2"})
    source.table.merge(pa.table({"id": IDS, "v": pa.array([[id, 1] for id in IDS], pa.list_(pa.float32(), 2))}), "id")
    expected = source.table.to_table().to_pylist()
    assert rows(source.path) == expected
    assert rows(source.path, where={"twice": {"min": 410}}) == [row for row in expected if row["id"] >= 205]


@pytest.mark.parametrize("kind", [Delta, Iceberg, Lance])
def test_a_missing_library_gets_its_line(tmp_path, kind, monkeypatch):
    kind(tmp_path / "t").append(IDS)
    for module in ("deltalake", "pyiceberg.io.pyarrow", "lance"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SpecError, match=rf"pip install 'batchinfer\[{kind.__name__.lower()}\]'"):
        dataset(tmp_path / "t")


def test_a_saved_hugging_face_data_set_is_mirrored(tmp_path):
    datasets, options = pytest.importorskip("datasets"), lake_job(tmp_path / "t", out := tmp_path / "out")
    for ids, shards in ((IDS, 2), (IDS[3:], 3)):
        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        datasets.Dataset(rows_of(ids)).save_to_disk(tmp_path / "t", num_shards=shards)
        assert submit(options).rows_scored == len(ids) and scored_ids(out) == ids


def test_an_output_inside_the_table_is_refused(tmp_path):
    Delta(tmp_path / "t").append([100])
    with pytest.raises(SpecError, match="clean-up would delete it"):
        submit(lake_job(tmp_path / "t", tmp_path / "t/scores"))


def test_a_renamed_field_of_a_delta_struct_is_scored_again(tmp_path):
    table = pa.table({"id": [1], "s": [[{"x": 1, "y": 2}]]})
    deltalake.write_deltalake(source := tmp_path / "t", table, configuration={"delta.columnMapping.mode": "name"})
    options = lake_job(source, tmp_path / "out", keys={"keep": ["id"]})
    assert [submit(options).rows_scored for _ in range(2)] == [1, 0]
    about = actions(source, "metaData")[-1]
    commit(source, {"metaData": about | {"schemaString": about["schemaString"].replace('"name":"x"', '"name":"z"')}})
    assert submit(options).rows_scored == 1
