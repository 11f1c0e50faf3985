"""The binary formats, and what every format must do."""

import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.pipeline.errors import SpecError, UnreadableFileError
from batchinfer.pipeline.sources import Request
from batchinfer.pipeline.storage.locations import Location

from ..inputs import dataset, joined, read, values, write

ROWS = 100
TABLE = pa.table({"x": range(ROWS), "t": [f"row {row}" for row in range(ROWS)]})


def written(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def ipc(new_writer, table=TABLE, **options):
    def save(buffer):
        with new_writer(buffer, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=30)

    return written(save)


CSV = ("x,t\n" + "".join(f"{row},row {row}\n" for row in range(ROWS))).encode()
JSONL = "\n".join(map(json.dumps, TABLE.to_pylist())).encode()
FILES = {
    "a.parquet": written(lambda buffer: pq.write_table(TABLE, buffer, row_group_size=30)),
    "a.feather": ipc(pa.ipc.new_file, compression="lz4"),
    "a.arrow": ipc(pa.ipc.new_stream),
    "a.npy": written(lambda buffer: np.save(buffer, np.arange(ROWS))),
    "a.csv": CSV,
    "a.csv.gz": gzip.compress(CSV[:99]) + gzip.compress(CSV[99:]),
    "a.jsonl": JSONL,
    "a.jsonl.zst": pa.compress(JSONL, "zstd", asbytes=True),
}


def assert_ranges_are_exact(path, name):
    data = dataset(path, {"x": pa.int64()}, types={"x": "int64"})
    reader, [file] = data.reader(Request(["x", "_file", "_row"], {}, ["x"])), data.files
    assert file.rows in (None, ROWS)
    assert file.estimated_rows == pytest.approx(ROWS, rel=0.3)
    for start, stop in [(0, None), (0, 0), (29, 31), (30, 60), (45, None), (99, 500), (500, None)]:
        rows = joined(reader, reader.read(file, start, stop))
        expected = [{"x": row, "_file": name, "_row": row} for row in range(ROWS)[start:stop]]
        assert (rows.columns.to_pylist(), rows.rejected) == (expected, {})


@pytest.mark.parametrize("name", FILES)
def test_any_range_of_rows(tmp_path, name):
    assert_ranges_are_exact(write(tmp_path / name, FILES[name]), name)


@pytest.mark.parametrize("name", FILES)
def test_any_range_of_rows_on_s3(s3_bucket, name):
    location = Location.parse(s3_bucket) / name
    with location.fs.open_output_stream(location.path, compression=None) as stream:
        stream.write(FILES[name])
    assert_ranges_are_exact(location, name)


@pytest.mark.parametrize("name", sorted(FILES.keys() - {"a.csv", "a.jsonl"}))
def test_a_truncated_file_is_named(tmp_path, name):
    with pytest.raises(UnreadableFileError, match=name):
        read(write(tmp_path / name, FILES[name][:-20]))


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_changes_or_goes_is_named(tmp_path, name):
    data = dataset(write(tmp_path / name, FILES[name]))
    reader = data.reader()
    write(tmp_path / name, FILES[name] * 2)
    with pytest.raises(UnreadableFileError, match="changed"):
        list(reader.read(data.files[0]))
    (tmp_path / name).unlink()
    with pytest.raises(UnreadableFileError, match=name):
        list(reader.read(data.files[0]))


def test_clean_files_are_read_without_heavy_imports(tmp_path):
    paths = [str(write(tmp_path / name, content)) for name, content in {**FILES, "a.png": b"x"}.items()]
    script = """
import sys, pyarrow as pa
from batchinfer.pipeline.options import InputOptions
from batchinfer.pipeline.sources import Request, open_dataset
for path in sys.argv[1:]:
    data = open_dataset(InputOptions(path=[path]), {}, ())
    list(data.reader(Request(data.schema.names, {"x": pa.float32()} if "csv" in path else {}, [])).read(data.files[0]))
print([name for name in ("pandas", "pyarrow.dataset") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True).strip() == "[]"


def test_parquet_testing_passes_through_a_read_and_a_write(shared_data, tmp_path):
    paths = sorted((shared_data / "parquet-testing").rglob("*.parquet"))
    assert paths
    for path in paths:
        result = pq.read_table(write(tmp_path / "out.parquet", read(path).columns))
        expected = pq.read_table(path, coerce_int96_timestamp_unit="us" if "spark" in path.name else None)
        if "int96_from_spark" in path.name:
            expected = expected.cast(pa.schema({"a": pa.timestamp("us", "UTC")}))
        assert result.schema == expected.schema, path.name
        assert result.equals(expected) or repr(result.to_pydict()) == repr(expected.to_pydict()), path.name  # NaN


def test_sparks_far_timestamps_do_not_wrap_round(shared_data):
    rows = read(shared_data / "parquet-testing" / "int96_from_spark.parquet")
    assert rows.columns["a"][2].as_py() == datetime(9999, 12, 31, 3, tzinfo=UTC)


def test_another_writers_far_timestamps_fail_until_their_type_is_given(tmp_path):
    times = [datetime(2020, 1, 1), None, datetime(9999, 12, 31)]
    path = write(tmp_path / "a.parquet", {"id": [1, 2, 3], "until": times}, use_deprecated_int96_timestamps=True)
    with pytest.raises(UnreadableFileError, match=r"a\.parquet.*'until'.*input\.types"):
        read(path)
    assert read(path, keep=["id"]).columns.num_rows == 3
    assert values(read(path, types={"until": "timestamp[us]"}), "until") == times


def nested_times(time):
    entries = pa.array([[("k", time)]], pa.map_(pa.string(), pa.scalar(time).type))
    return pa.table({"at": [time], "list": [[time]], "struct": [{"n": 1, "at": time}], "map": entries})


@pytest.mark.parametrize("key", ["org.apache.spark.version", "org.apache.spark.sql.parquet.row.metadata"])
def test_sparks_timestamps_are_instants_at_any_depth(tmp_path, key):
    table = nested_times(datetime(9999, 12, 31, 23, tzinfo=UTC)).append_column("id", [[1]])
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({key: "{}"})
    write(tmp_path / "b.parquet", table)
    assert read(tmp_path).columns.to_pylist() == table.to_pylist() * 2
    data = dataset(tmp_path)
    data.reader(Request(["id"]))
    assert not data.corrections
    data.reader(Request(["list"]))
    assert list(data.corrections) == ["Spark's timestamps"]


@pytest.mark.parametrize("column", ["list", "struct", "map"])
def test_another_writers_nested_timestamps_never_wrap_round(tmp_path, column):
    near, far = nested_times(datetime(2020, 1, 1)), nested_times(datetime(9999, 1, 1))
    path = write(tmp_path / "a.parquet", near, use_deprecated_int96_timestamps=True)
    assert values(read(path, keep=[column]), column) == near[column].to_pylist()
    with pytest.raises(UnreadableFileError, match=f"'{column}' has times outside"):
        read(write(path, far, use_deprecated_int96_timestamps=True), keep=[column])
    assert read(path, keep=["list"], types={"list": "list<timestamp[us]>"}).columns["list"] == far["list"].chunk(0)


@pytest.mark.parametrize("views_first", [True, False])
def test_files_may_mix_views_with_plain_text_and_bytes(tmp_path, views_first):
    def table(text, binary):
        types = {"t": text, "b": binary, "l": pa.list_(text), "s": pa.struct({"b": binary}), "m": pa.map_(text, text)}
        return pa.Table.from_pylist([row], pa.schema(types))

    row = {"t": "1.5", "b": b"\xff", "l": ["more than twelve bytes"], "s": {"b": b"x"}, "m": [("k", "v")]}
    write(tmp_path / f"{int(views_first)}.arrow", ipc(pa.ipc.new_file, table(pa.string(), pa.binary())))
    write(tmp_path / f"{int(not views_first)}.arrow", ipc(pa.ipc.new_file, table(pa.string_view(), pa.binary_view())))
    assert read(tmp_path).columns.to_pylist() == [row, row]
    assert values(read(tmp_path, {"t": pa.float32()}, []), "t") == [1.5, 1.5]


def test_a_damaged_parquet_page_is_not_taken_for_io_trouble(tmp_path):
    content = bytearray(write(tmp_path / "a.parquet", TABLE, write_page_checksum=True).read_bytes())
    content[100] ^= 0xFF
    with pytest.raises(UnreadableFileError, match=r"a\.parquet"):
        read(write(tmp_path / "a.parquet", bytes(content)))


@pytest.mark.parametrize("kind", ["distinct", "dictionary"])
def test_one_huge_row_group_is_read_in_bounded_memory(tmp_path, kind):
    noise = np.random.default_rng(0).bytes(10_000)
    blobs = pa.array([noise + (b"%d" % row if kind == "distinct" else b"") for row in range(16_000)])
    data = dataset(write(tmp_path / "a.parquet", {"blob": blobs}, compression="none", write_batch_size=64))
    del blobs
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in data.reader(Request(["blob"])).read(data.files[0])]
    assert data.files[0].seek_rows == (0,)
    assert max(held) < 80 << 20  # of 160 MB


def test_a_column_with_a_dot_is_not_taken_for_a_nested_one(tmp_path):
    path = write(tmp_path / "a.parquet", {"a": [{"b": 1, "c": 2}], "a.b": [3]})
    assert read(path, keep=["a.b"]).columns.to_pylist() == [{"a.b": 3}]


def test_arrow_views_become_types_that_can_be_filtered(tmp_path):
    table = pa.table(
        {"t": pa.array(["a", None], pa.string_view()), "l": pa.array([["b"], []], pa.list_(pa.string_view()))}
    )
    result = read(write(tmp_path / "a.arrow", ipc(pa.ipc.new_file, table))).columns
    assert result.filter([True, True]).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">i8", "f2", "?", "U3"])
@pytest.mark.parametrize("shape", [(7,), (7, 3), (7, 2, 3), (0, 3)])
def test_npy_rows(tmp_path, shape, dtype, order):
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", values)
    data = dataset(tmp_path, {"id": None, "input": pa.float32()})
    reader = data.reader(Request(["input"], {}, ["input"]))
    result = joined(reader, reader.read(data.files[0], 2)).columns["input"]
    assert result.to_pylist() == [row.reshape(-1).tolist() if row.ndim else row.item() for row in values[2:]]
    assert getattr(result.type, "shape", None) == ([2, 3] if len(shape) == 3 else None)


def test_npy_columns_by_field_or_by_input_names(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]))
    np.save(tmp_path / "b.npy", np.array([[1, 2.5]]))
    assert read(tmp_path, names=["a", "b"]).columns.to_pylist() == [{"a": 1, "b": 2.5}] * 2


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("names", [pytest.param(("é", "b"), id="latin-1"), pytest.param(("é", "重量"), id="utf-8")])
def test_npy_fields_keep_their_names(tmp_path, names):
    np.save(tmp_path / "a.npy", np.array([(1, 2)], [(name, "i4") for name in names]))
    assert read(tmp_path).columns.to_pylist() == [{names[0]: 1, names[1]: 2}]


def test_npy_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(SpecError, match="pickled"):
        dataset(tmp_path)


def test_an_image_folder_is_a_row_for_each_image(tmp_path, monkeypatch):
    images = ["A.JPG", "_DSC1.jpg", "b.webp", "cats/c.png", "cats/d.tiff"]
    for name in [*images, ".DS_Store", "._b.webp", "labels.csv", "notes.txt"]:
        write(tmp_path / name, name)
    assert read(tmp_path).columns.to_pylist() == [{"path": name, "image": name.encode()} for name in images]
    assert dataset(tmp_path).skipped == 4
    monkeypatch.setattr("batchinfer.pipeline.sources.formats.files.MAX_FILE_BYTES", 1)
    assert "over the limit" in read(tmp_path).rejected[0]
