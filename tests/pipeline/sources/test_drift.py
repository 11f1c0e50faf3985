from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import JobError, SpecError
from batchinfer.pipeline.sources import Request

from .inputs import dataset, read, values, write


def write_each(folder, *tables):
    for index, table in enumerate(tables):
        write(folder / f"{index}.parquet", table)
    return folder


@pytest.mark.parametrize(
    ("a", "b", "type"),
    [
        (pa.array([1], pa.int32()), pa.array([1.5]), pa.float64()),
        (pa.array([2**24 + 1], pa.int32()), pa.array([1.5], pa.float32()), pa.float64()),
        (pa.array([-1], pa.int8()), pa.array([255], pa.uint8()), pa.int16()),
        (pa.array([None]), pa.array([9007199254740993, None]), pa.int64()),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), pa.large_string()),
        (pa.array([Decimal("1.25")]), pa.array([Decimal("100.5")]), pa.decimal128(5, 2)),
        (pa.array([datetime(2024, 1, 1)], pa.timestamp("ms")), pa.array([datetime(2024, 1, 2)]), pa.timestamp("us")),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), pa.array([[0.5, 2]]), pa.list_(pa.float64())),
        (pa.array([{"a": 1}]), pa.array([{"a": 0.5}]), pa.struct({"a": pa.float64()})),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
@pytest.mark.parametrize("order", [1, -1])
def test_types_widen_without_loss(tmp_path, a, b, type, order):
    first, second = (a, b)[::order]
    result = read(write_each(tmp_path, {"x": first}, {"x": second})).columns["x"]
    assert result.type == type
    assert result.to_pylist() == first.to_pylist() + second.to_pylist()


@pytest.mark.parametrize(
    ("a", "b"),
    [
        pytest.param([1], ["a"], id="number-and-text"),
        pytest.param([0.5], [9007199254740993], id="integer-that-float64-would-round"),
        pytest.param([[0.5]], [[9007199254740993]], id="the-same-in-a-list"),
        pytest.param([-1], pa.array([2**63], pa.uint64()), id="past-int64"),
        pytest.param([0.5], [Decimal("0.1")], id="float-and-decimal"),
        pytest.param(pa.array([1], pa.timestamp("ns")), [datetime(9999, 1, 1)], id="past-nanoseconds"),
        pytest.param(pa.array([1], pa.timestamp("us", "UTC")), [datetime(2024, 1, 1)], id="zone-and-none"),
    ],
)
def test_a_loss_names_the_file_and_the_column(tmp_path, a, b):
    write_each(tmp_path, {"id": [1], "x": a}, {"id": [2], "x": b})
    with pytest.raises(JobError, match=r"(?=.*1\.parquet)(?=.*'x').*input\.types"):
        read(tmp_path)
    assert values(read(tmp_path, keep=["id"]), "id") == [1, 2]


def test_input_types_settle_a_conflict(tmp_path):
    assert values(read(write_each(tmp_path, {"x": [1]}, {"x": ["a"]}), types={"x": "string"}), "x") == ["1", "a"]


def test_a_declared_type_that_a_column_cannot_take_is_refused_at_once(tmp_path):
    with pytest.raises(SpecError, match=r"input\.types.*'x'"):
        dataset(write_each(tmp_path, {"x": [[1]]}), types={"x": "int64"})


def test_a_file_without_a_feature_is_named_unless_it_has_no_rows(tmp_path):
    no_rows = {"x": pa.array([], pa.string())}
    write_each(tmp_path, {"x": pa.array([1], pa.int32())}, {"x": [1.5]}, no_rows, {"y": pa.array([], pa.int8())})
    assert values(read(tmp_path, {"x": pa.float32()}), "x") == [1, 1.5]
    write(tmp_path / "without.parquet", {"y": [1]})
    with pytest.raises(SpecError, match=r"without\.parquet has no column 'x'"):
        read(tmp_path, {"x": pa.float32()})


def test_columns_are_matched_by_name_and_null_where_absent(tmp_path):
    strict = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in "abc"])
    write_each(tmp_path, pa.table({"a": [1], "b": [2], "c": [3]}, strict), {"d": [6], "b": [5], "a": [4]})
    table = read(tmp_path).columns
    assert table.to_pydict() == {"a": [1, 4], "b": [2, 5], "c": [3, None], "d": [None, 6]}
    assert all(field.nullable for field in table.schema)


def test_an_inputs_own_origin_columns_are_kept_beside_ours(tmp_path):
    data = dataset(write_each(tmp_path, {"_row": [7], "_error": ["old"]}))
    [rows] = data.reader(Request([*data.schema.names, "_file", "_row"])).read(data.files[0])
    assert rows.columns.to_pylist() == [{"_input_row": 7, "_input_error": "old", "_file": "0.parquet", "_row": 0}]


def test_a_wide_table(tmp_path):
    columns = {f"f{index}": [index] for index in range(2000)}
    write_each(tmp_path, columns, dict(reversed(columns.items())))
    assert read(tmp_path).columns.to_pydict() == {name: values * 2 for name, values in columns.items()}
