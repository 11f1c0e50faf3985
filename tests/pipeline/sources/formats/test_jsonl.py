import json
import re

import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.sources import Request
from batchinfer.pipeline.sources.formats import FormatOptions
from batchinfer.pipeline.sources.formats.jsonl import JsonLines

from ..inputs import dataset, read, values, write


@pytest.fixture
def short_head(monkeypatch):
    """Types are inferred from the first line alone."""
    monkeypatch.setattr("batchinfer.pipeline.sources.formats.jsonl.HEAD_BYTES", 1)


def lines(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


@pytest.mark.parametrize("untidy", [False, True], ids=["by-arrow", "line-by-line"])
def test_values_stay_as_written(tmp_path, untidy):
    records = [
        {"id": 9007199254740993, "day": "2024-01-02", "tags": ["é"], "in": {"at": "2024-01-02", "x": 0.5}, "ok": True},
        {"id": None, "day": "2024-01-03", "tags": [], "in": None, "ok": None},
    ]
    text = "\ufeff" + lines(records[0], "  ", records[1], *["{broken"] * untidy).replace("\n", "\r\n")
    rows = read(write(tmp_path / "a.jsonl", text))
    assert rows.columns.to_pylist()[:2] == records
    assert list(rows.rejected) == [2] * untidy


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        pytest.param([18446744073709551615, 1], ["18446744073709551615", "1"], id="past-int64"),
        pytest.param([9007199254740993, 0.5], ["9007199254740993", "0.5"], id="float64-would-round"),
        pytest.param([1, "a", [True]], ["1", "a", "[true]"], id="mixed"),
        pytest.param([{}, {}], ["{}", "{}"], id="empty-object"),
        pytest.param([json.loads("[" * 60 + "]" * 60)], ["[" * 60 + "]" * 60], id="too-deep"),
    ],
)
def test_values_that_no_one_type_holds_become_text(tmp_path, written, expected):
    assert values(read(write(tmp_path / "a.jsonl", lines(*({"v": value} for value in written)))), "v") == expected


def test_objects_whose_keys_are_data_become_text(tmp_path):
    rows = read(write(tmp_path / "a.jsonl", lines(*({"id": row, "counts": {f"w{row}": 1}} for row in range(6000)))))
    assert rows.columns.to_pylist()[-1] == {"id": 5999, "counts": '{"w5999": 1}'}


def test_features_may_be_nan_or_text(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({"x": float("nan"), "y": "1.5"}, {"x": 1, "y": 2}, {"y": "n/a"}))
    rows = read(path, {"x": pa.float32(), "y": pa.float32()})
    assert str(values(rows, "x")) == "[nan, 1.0, None]"
    assert values(rows, "y") == [1.5, 2, None]


@pytest.mark.usefixtures("short_head")
def test_a_feature_that_starts_whole_takes_a_fraction(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({"x": 1, "v": [1], "t": None}, {"x": 0.5, "v": [0.5], "t": "late"}))
    rows = read(path, {"x": pa.float32(), "v": pa.float32()})
    assert rows.columns.to_pylist()[1] == {"x": 0.5, "v": [0.5], "t": "late"}


@pytest.mark.usefixtures("short_head")
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        pytest.param('{"n": 0.5}', "0.5 does not fit int64.*input.types", id="fraction"),
        pytest.param('{"n": true}', "True does not fit int64", id="boolean"),
        pytest.param('{"new": 1}', "'new'.*input.types", id="new-key"),
        pytest.param('{"s": {"b": 1}}', "does not fit struct", id="new-nested-key"),
        pytest.param('{"n": 1', "not JSON", id="cut-short"),
        pytest.param('{"n": 1}{"n": 2}', "not JSON", id="two-objects"),
        pytest.param("[1]", "not a JSON object", id="array"),
        pytest.param('{"t": "\\ud800"}', "column 't'", id="half-a-surrogate"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_a_line_that_does_not_fit_is_an_error_in_its_row(tmp_path, line, reason):
    rows = read(write(tmp_path / "a.jsonl", lines({"n": 1, "s": {"a": 1}, "t": ""}, line, {"n": 3.0})))
    assert values(rows, "n") == [1, None, 3]
    assert list(rows.rejected) == [1]
    assert re.search(reason, rows.rejected[1])


@pytest.mark.usefixtures("short_head")
def test_late_keys_can_be_declared_or_left_out(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({"n": 1}, {"n": 2, "new": "2024-01-02"}))
    assert not read(path, keep=["n"]).rejected
    rows = read(path, types={"new": "date32", "n": "string"})
    assert [list(map(str, row.values())) for row in rows.columns.to_pylist()] == [
        ["1", "None"],
        ["2", "2024-01-02"],
    ]


@pytest.mark.usefixtures("short_head")
@pytest.mark.parametrize("line", ['{"id": "a", "x": "secret"}', '{"id": "a", "mail": "secret', '["secret"]'])
def test_a_reason_quotes_nothing_that_is_not_kept(tmp_path, line):
    data = dataset(write(tmp_path / "a.jsonl", lines({"id": "a", "x": 1}, line)))
    [rows] = data.reader(Request(["id", "x"], {}, ["x"], kept=["id"])).read(data.files[0])
    assert "secret" not in rows.rejected[1]


@pytest.mark.parametrize("large", ["1e400", "-1.8e308", "100e307", "9" * 400 + ".5"])
@pytest.mark.parametrize("head_bytes", [1, 1000])
def test_a_number_too_large_for_a_float_is_not_infinity(tmp_path, monkeypatch, large, head_bytes):
    monkeypatch.setattr("batchinfer.pipeline.sources.formats.jsonl.HEAD_BYTES", head_bytes)
    path = write(tmp_path / "a.jsonl", lines({"x": 0.5}, f'{{"x": {large}}}', {"x": float("inf")}))
    assert list(read(path, {"x": pa.float64()}).rejected) == [1]


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_array_is_refused(tmp_path, indent):
    with pytest.raises(SpecError, match="one object on each line"):
        read(write(tmp_path / "a.json", json.dumps([{"x": 1}], indent=indent)))


def test_files_drift_as_in_any_format(tmp_path):
    write(tmp_path / "k=1" / "a.jsonl", lines({"x": 1, "y": None}))
    write(tmp_path / "k=2" / "b.ndjson", lines({"y": 2, "x": 1.5}))
    write(tmp_path / "k=2" / "c.jsonl", "")
    assert read(tmp_path).columns.to_pydict() == {"x": [1, 1.5], "y": [None, 2], "k": [1, 2]}


def test_keys_are_parsed_in_the_files_order_which_arrow_finds_fastest(tmp_path):
    names = [f"f{number}" for number in range(20)]
    data = dataset(write(tmp_path / "a.jsonl", json.dumps(dict.fromkeys(names, 1))))
    request = data.reader(Request(names[::-1])).request
    [chunk] = JsonLines(FormatOptions()).read(data.files[0], request, 0, None)
    assert chunk.batch.schema.names == names
