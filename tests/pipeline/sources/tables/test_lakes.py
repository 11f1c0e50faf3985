"""Folders whose log or manifest says which files hold the rows."""

import json
import shutil
from functools import partial

import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.storage.locations import Location

from ...s3 import put
from ..inputs import dataset, read, write

ROWS = pa.table({"n": [1, 2, 3], "day": ["mon", "mon", "tue"]})


def delta(folder):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(folder, ROWS, partition_by=["day"])
    deltalake.DeltaTable(folder).delete("n = 1")


def iceberg(folder):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("test", uri="sqlite:///:memory:")
    catalog.create_namespace("space")
    table = catalog.create_table("space.t", ROWS.schema, location=folder.as_uri())
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(ROWS)


def hudi(folder):
    write(folder / ".hoodie" / "hoodie.properties", "hoodie.table.name=t\n")
    write(folder / "2027" / "01" / "file-0_0-1-1_20270101.parquet", ROWS)


@pytest.fixture(params=["disk", "s3"])
def placed(request, tmp_path):
    """Gives the place of `tmp_path`, once it is written, on a disk or in a bucket."""

    def upload():
        bucket = Location.parse(request.getfixturevalue("s3_bucket"))
        for file in (file for file in tmp_path.rglob("*") if file.is_file()):
            with bucket.fs.open_output_stream((bucket / str(file.relative_to(tmp_path))).path) as stream:
                stream.write(file.read_bytes())
        return bucket

    return upload if request.param == "s3" else lambda: Location.parse(tmp_path)


@pytest.mark.parametrize(("kind", "make"), [("Delta", delta), ("Iceberg", iceberg), ("Hudi", hudi)])
def test_a_table_is_refused_by_any_way_in(tmp_path, placed, kind, make):
    make(tmp_path / "lake" / "t")
    write(tmp_path / "lake" / "plain" / "a.parquet", ROWS)
    file = next((tmp_path / "lake" / "t").rglob("*.parquet")).relative_to(tmp_path)
    root = placed()
    for path in (file, *file.parents[:-1], file.parent / "*.parquet", "lake/t/**/*.parquet", "l*"):
        for format in (None, "parquet"):
            with pytest.raises(SpecError, match=f"lake/t, which is an? {kind} table"):
                dataset(root / str(path), format=format)
    assert read(root / "lake/pl*")["n"].to_pylist() == [1, 2, 3]


def test_a_link_does_not_hide_a_table(tmp_path):
    hudi(tmp_path / "t")
    (tmp_path / "in").symlink_to(tmp_path / "t" / "2027")
    with pytest.raises(SpecError, match="Hudi"):
        dataset(tmp_path / "in")


def test_folders_named_data_and_metadata_make_no_table(tmp_path, placed):
    write(tmp_path / "data" / "a.parquet", ROWS)
    write(tmp_path / "metadata" / "a.parquet.metadata.json", "{}")
    root = placed()
    assert read(root / "data").num_rows == read(root, format="parquet").num_rows == 3


def test_a_store_is_asked_about_the_folders_above_the_input_only_and_may_refuse(tmp_path, s3_bucket, s3_proxy):
    content, asked = write(tmp_path / "a.parquet", ROWS).read_bytes(), []
    for day in range(10):
        put(f"{s3_bucket}/team/in/day={day}/a.parquet", content)

    def deny_markers(request, answer):
        if any(name in request.path for name in ("_delta_log", ".hoodie", "metadata")):
            asked.append(request.path)
            return answer
        return None

    s3_proxy.fault = partial(deny_markers, answer=(403, "AccessDenied"))
    assert len(dataset(f"{s3_bucket}/team/in").files) == 10
    assert len(asked) == 3 * 2
    s3_proxy.fault = partial(deny_markers, answer=(400, "ExpiredToken"))
    with pytest.raises(SpecError, match="Cannot tell whether"):
        dataset(f"{s3_bucket}/team/in")


def test_saved_hugging_face_splits_are_read_without_their_leftovers(tmp_path, placed):
    datasets = pytest.importorskip("datasets")
    splits = datasets.DatasetDict({name: datasets.Dataset(ROWS) for name in ("dropped", "test", "train")})
    splits.save_to_disk(tmp_path / "saved", num_shards=dict.fromkeys(splits, 3))
    datasets.DatasetDict(test=splits["test"].select([2]), train=splits["train"]).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").filter(lambda row: row["n"] > 1).map(lambda row: {"n": 0})
    root = placed() / "saved"
    assert read(root)["n"].to_pylist() == [3, 1, 2, 3]
    assert read(root / "train")["n"].to_pylist() == read(root / "tr*/*.arrow")["n"].to_pylist() == [1, 2, 3]
    assert list(dataset(root / "train", format="arrow").corrections) == ["Hugging Face folder"]
    assert read(root / "train/data-00001-of-00003.arrow")["n"].to_pylist() == [2]


def test_a_hugging_face_folder_that_its_files_do_not_make_up_is_refused(tmp_path):
    pytest.importorskip("datasets").Dataset(ROWS).save_to_disk(tmp_path / "a", num_shards=2)
    assert not dataset(tmp_path / "a").corrections
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "a" / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(SpecError, match="lacks data-00001"):
        dataset(tmp_path / "a")
    state = json.loads((tmp_path / "b" / "state.json").read_text())
    write(tmp_path / "b" / "state.json", json.dumps(state | {"_indices_data_files": [{"filename": "indices.arrow"}]}))
    with pytest.raises(SpecError, match="flatten_indices"):
        dataset(tmp_path / "b")
