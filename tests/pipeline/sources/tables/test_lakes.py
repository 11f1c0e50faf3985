"""Tables whose log says which of their Parquet files hold the rows."""

from functools import partial

import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import SpecError

from ...s3 import put
from ..inputs import dataset, read, values, write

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


@pytest.mark.parametrize(("kind", "make"), [("Delta", delta), ("Iceberg", iceberg), ("Hudi", hudi)])
def test_the_files_of_a_table_are_refused_by_any_way_in(tmp_path, placed, kind, make):
    make(tmp_path / "lake" / "t")
    write(tmp_path / "lake" / "plain" / "a.parquet", ROWS)
    file = next((tmp_path / "lake" / "t").rglob("*.parquet")).relative_to(tmp_path)
    root = placed()
    for path in (file, *file.parents[:-1], file.parent / "*.parquet", "lake/t/**/*.parquet", "l*"):
        for format in (None, "parquet") if str(path) != "lake/t" or kind == "Hudi" else ():
            with pytest.raises(SpecError, match=f"lake/t, which is an? {kind} table"):
                dataset(root / str(path), format=format)
    assert values(read(root / "lake/pl*"), "n") == [1, 2, 3]


def test_a_link_does_not_hide_a_table(tmp_path):
    hudi(tmp_path / "t")
    (tmp_path / "in").symlink_to(tmp_path / "t" / "2027")
    with pytest.raises(SpecError, match="Hudi"):
        dataset(tmp_path / "in")
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "a.parquet").symlink_to(next((tmp_path / "t").rglob("*.parquet")))
    with pytest.raises(SpecError, match="Hudi"):
        dataset(tmp_path / "files")


def test_folders_named_data_and_metadata_make_no_table(tmp_path, placed):
    write(tmp_path / "data" / "a.parquet", ROWS)
    write(tmp_path / "metadata" / "a.parquet.metadata.json", "{}")
    root = placed()
    assert read(root / "data").columns.num_rows == read(root, format="parquet").columns.num_rows == 3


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
    assert len(asked) == 3 * 2 + 2  # and whether it is itself a Delta or Iceberg table
    s3_proxy.fault = partial(deny_markers, answer=(400, "ExpiredToken"))
    with pytest.raises(SpecError, match="Cannot tell whether"):
        dataset(f"{s3_bucket}/team/in")
