import csv
import gzip
import io
import json
import reprlib

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.pipeline.errors import SpecError, UnreadableFileError
from batchinfer.pipeline.sources import Request
from batchinfer.pipeline.sources.formats.csv.quotes import Quotes

from ...inputs import dataset, joined, read, values, write

WANTED = {"age": pa.int64(), "income": pa.float32()}
CLEAN = 'id,age,income,note\n001,34,1200.5,"a, b"\n002,51,-3.25,café\n'
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("batchinfer.pipeline.sources.formats.csv.format.block_bytes", lambda columns: 64)


@pytest.mark.parametrize("keep", [None, ["id", "note"]], ids=["features-kept", "features-not-kept"])
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeff" + CLEAN, id="bom"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param(CLEAN.rstrip(), id="no-final-newline"),
        pytest.param(f"\n{HEADER}\n{FIRST}  \n,,,\n{SECOND},,\n\n", id="empty-rows"),
        pytest.param(f"Income by age\nExported,today\n,,,\n{CLEAN}", id="title-rows"),
        pytest.param(f"Report,,,\n{CLEAN}", id="padded-title"),
        pytest.param(f"id, AGE ,Income,note\n{FIRST}{SECOND}", id="header-case-and-padding"),
        pytest.param("id\tage\tincome\tnote\n001\t34\t1200.5\ta, b\n002\t51\t-3.25\tcafé\n", id="tabs"),
        pytest.param("id|age|income|note\n001|34|1200.5|a, b\n002|51|-3.25|café\n", id="bars"),
        pytest.param("sep=;\nid;age;income;note\n001;34;1200,5;a, b\n002;51;-3,25;café\n", id="decimal-commas"),
        pytest.param("id;age;income;note\n001;34;1.200,5;a, b\n002;51;-3,25;café\n", id="thousands-points"),
        pytest.param(CLEAN.replace("1200.5", '"1,200.5"'), id="thousands-commas"),
        pytest.param(CLEAN.replace("34", " 34.0 ").replace("51", "+5.1e1").replace("-", "\u2212"), id="spellings"),
        pytest.param(CLEAN.replace("-3.25", "3.25-"), id="minus-last"),
        pytest.param(CLEAN.replace("-3.25", "(3.25)"), id="brackets"),
        pytest.param("id;age;income;note\n001;34;1.200,5;a, b\n002;51;(3,25);café\n", id="brackets-and-commas"),
        pytest.param('id, age, income, note\n001, 34, 1200.5, "a, b"\n002, 51, -3.25, café\n', id="spaced"),
        pytest.param(CLEAN.replace("\n", ",\n"), id="trailing-separator"),
        pytest.param(HEADER + (FIRST + SECOND).replace("\n", ",\n"), id="trailing-separator-below-header"),
    ],
)
def test_untidy_file_gives_the_clean_result(tmp_path, text, keep):
    rows = read(write(tmp_path / "a.csv", text), WANTED, keep)
    assert rows.columns.column_names == (["id", "note", "age", "income"] if keep else ["id", "age", "income", "note"])
    assert rows.columns.select(["id", "note"]).to_pydict() == {"id": ["001", "002"], "note": ["a, b", "café"]}
    assert (values(rows, "age"), values(rows, "income")) == ([34, 51], [1200.5, -3.25])
    assert not rows.rejected


def test_csv_spectrum_passes_through(shared_data):
    paths = sorted((shared_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert paths
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        assert read(path).columns.to_pylist() == expected, path.name


def test_kept_values_stay_as_typed(tmp_path):
    ids = ["001", "18446744073709551615", "", "NA", " 1.50 "]
    rows = read(write(tmp_path / "a.csv", "id,x\n" + "".join(f"{id},1.50\n" for id in ids)))
    assert rows.columns.to_pydict() == {"id": ids, "x": ["1.50"] * 5}


@pytest.mark.parametrize("keep", [None, ["id"]])
def test_a_feature_that_is_whole_for_a_million_rows(tmp_path, keep):
    rows = read(write(tmp_path / "a.csv", "id,x\n" + "a,1\n" * 1_000_000 + "b,0.5\n"), {"x": pa.float32()}, keep)
    assert len(rows) == 1_000_001
    assert values(rows, "x")[-2:] == [1, 0.5]


@pytest.mark.parametrize("keep", [None, ["id"]])
@pytest.mark.parametrize(
    ("type", "good", "bad"),
    [
        (pa.float32(), {"": None, "NA": None, "inf": float("inf"), "True": 1, "(3)": -3}, ["#DIV/0!", "(-3)", "(3"]),
        (
            pa.int64(),
            {"9007199254740993": 9007199254740993, "12.0": 12, "(7)": -7, "": None},
            ["0.5", "9223372036854775808"],
        ),
        (pa.int64(), {"0" * 50 + "7.0": 7}, ["9" * 400, str(2**128 + 5), "34028236692093846347e19"]),
        (pa.decimal128(10, 2), {"1.50": 1.5, "0": 0, "": None}, ["9" * 400, str(2**128 + 5)]),
        (pa.uint8(), {"255": 255}, ["256", "-1", "(1)"]),
        (pa.bool_(), {"TRUE": True, "0": False}, ["maybe"]),
    ],
    ids=str,
)
def test_a_value_that_does_not_fit_is_an_error_in_its_row(tmp_path, type, good, bad, keep):
    path = write(tmp_path / "a.csv", "id,x\n" + "".join(f"a,{text}\n" for text in [*good, *bad]))
    rows = read(path, {"x": type}, keep)
    assert values(rows, "x")[: len(good)] == list(good.values())
    shown = ["the value" if keep else reprlib.repr(text) for text in bad]
    assert rows.rejected == {len(good) + at: f"column 'x': {it} does not fit {type}" for at, it in enumerate(shown)}


@pytest.mark.parametrize("keep", [None, ["id"]])
@pytest.mark.parametrize(
    ("type", "large"),
    [(pa.float32(), "1e39"), (pa.float32(), "-1e400"), (pa.float64(), "1e400"), (pa.float64(), "9" * 400)],
)
def test_a_float_that_would_overflow_is_an_error_in_its_row(tmp_path, type, large, keep):
    rows = read(write(tmp_path / "a.csv", f"id,x\na,1e38\nb,{large}\nc,inf\n"), {"x": type}, keep)
    assert list(rows.rejected) == [1]


def test_a_title_that_matches_a_pattern_is_not_the_header(tmp_path):
    path = write(tmp_path / "a.csv", "february,,\nid,f0,f1\na,1,2\n")
    assert dataset(path, {"f*": pa.float32()}).schema.names == ["id", "f0", "f1"]


def test_a_header_is_found_by_the_names_that_an_exporter_gave_its_columns(tmp_path):
    data = dataset(write(tmp_path / "a.csv", "net income;1st\n1,5;2\n"), {"net_income": pa.float32()})
    assert data.schema.names == ["net income", "1st"]
    assert data.files[0].layout.decimal == ","


def test_input_types_convert_kept_columns(tmp_path):
    path = write(tmp_path / "a.csv", "id,day,price\n001,2024-02-01,1.50\n2,01/02/2024,\n")
    rows = read(path, types={"id": "int32", "day": "date", "price": "decimal(5, 2)"})
    assert rows.columns.schema.types == [pa.int32(), pa.date32(), pa.decimal128(5, 2)]
    assert list(map(str, rows.columns.to_pylist()[0].values())) == ["1", "2024-02-01", "1.50"]
    assert rows.rejected == {1: "column 'day': '01/02/2024' does not fit date32[day]"}


@pytest.mark.usefixtures("small_blocks")
def test_malformed_lines_keep_their_place(tmp_path):
    lines = ["a,1", "", "short", 'b,"2"', "too,many,fields", ","] * 20
    rows = read(write(tmp_path / "a.csv", "id,x\n" + "a,1\n" * 200 + "\n".join(lines)), {"x": pa.int64()})
    assert values(rows, "id")[200:] == ["a", None, "b", None] * 20
    assert list(rows.rejected) == list(range(201, 280, 2))
    assert rows.rejected[203] == "the line has 3 fields instead of 2"


def test_a_late_byte_that_is_not_utf8_costs_one_row(tmp_path):
    rows = read(write(tmp_path / "a.csv", b"id,x\n" + b"a,1\n" * 40_000 + b"caf\xe9,2\nb,3\n"), {"x": pa.int64()})
    assert list(rows.rejected) == [40_000]
    assert "input.encoding" in rows.rejected[40_000]
    assert values(rows, "x")[-1] == 3


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        pytest.param("001\t34\t1.5\n002\t51\t2\n", {}, "input.names", id="no-header"),
        pytest.param("1,2,3\nage,income,4\n", {}, "input.names", id="a-row-that-looks-like-the-header"),
        pytest.param("age:income\n1:2\n", {}, "input.delimiter", id="unknown-separator"),
        pytest.param(CLEAN, {"delimiter": "||"}, "input.delimiter", id="long-separator"),
        pytest.param("1,2,3\n", {"names": ["age", "income"]}, "has 3 columns, but input.names has 2", id="few-names"),
        pytest.param("age;income\n1;1,234\n", {}, "'1,234'.*input.decimal", id="comma-could-be-either"),
        pytest.param(CLEAN.encode("cp1252"), {}, "input.encoding", id="cp1252"),
        pytest.param(CLEAN.encode("utf-16"), {}, "input.encoding", id="utf-16"),
        pytest.param(CLEAN, {"encoding": "ascii"}, "input.encoding", id="wrong-encoding"),
        pytest.param(CLEAN, {"encoding": "base64"}, "input.encoding", id="not-an-encoding"),
        pytest.param("age,income,age\n1,2,3\n", {}, "two columns named 'age'", id="repeated-name"),
        pytest.param(CLEAN, {"types": {"id": "integer"}}, "unknown type 'integer'", id="unknown-type"),
        pytest.param(CLEAN, {"types": {"di": "int64"}}, "input.types names 'di'", id="unknown-column"),
        pytest.param("", {}, "is empty", id="empty-file"),
    ],
)
def test_an_ambiguous_file_names_the_key_to_set(tmp_path, content, options, message):
    with pytest.raises(SpecError, match=message):
        read(write(tmp_path / "a.tsv", content), WANTED, **options)


@pytest.mark.parametrize("keep", [None, []], ids=["kept", "only-parsed"])
@pytest.mark.parametrize("tail", ["", "  \n"], ids=["tidy", "untidy"])
def test_bare_separators_are_a_row_where_every_column_feeds_the_model(tmp_path, keep, tail):
    rows = read(write(tmp_path / "a.csv", f"age,income\n1,2\n,\n\n3,4\n{tail}"), WANTED, keep)
    assert (values(rows, "age"), values(rows, "income")) == ([1, None, 3], [2, None, 4])


def test_a_row_with_no_features_stays_though_its_id_is_not_kept(tmp_path):
    assert values(read(write(tmp_path / "a.csv", "id,age,income\n7,,\n,,\n8,1,2\n"), WANTED, []), "age") == [None, 1]


def test_a_file_with_no_header_is_noticed_without_knowing_any_column(tmp_path):
    with pytest.raises(SpecError, match=r"input\.names"):
        dataset(write(tmp_path / "a.tsv", "good\t1\nbad\t0\n"))


@pytest.mark.parametrize(
    ("content", "options", "income"),
    [
        pytest.param("1\t2.5\n", {"names": ["age", "income"]}, 2.5, id="names"),
        pytest.param("Age,income\n1,2.5\n", {"names": ["age", "income"]}, 2.5, id="names-and-a-header"),
        pytest.param("age:income\n1:2.5\n", {"delimiter": ":"}, 2.5, id="delimiter"),
        pytest.param("age;income\n1;1,250\n", {"decimal": ","}, 1.25, id="decimal-comma"),
        pytest.param("age;income\n1;1,250\n", {"decimal": "."}, 1250, id="decimal-point"),
        pytest.param("age,income,é\n1,2.5,é\n".encode("utf-16"), {"encoding": "utf-16"}, 2.5, id="encoding"),
        pytest.param('age\tincome\tt\n1\t2.5\t"so\n', {"quoted": False}, 2.5, id="unquoted"),
    ],
)
def test_the_key_settles_it(tmp_path, content, options, income):
    rows = read(write(tmp_path / "a.csv", content), WANTED, **options)
    assert (values(rows, "age"), values(rows, "income")) == ([1], [income])


@pytest.mark.parametrize(
    "text",
    [
        pytest.param('id,t\n1,"x\n2,y\n', id="never-closed"),
        pytest.param('id,t\n1,"x\n2,y\n3,"z"\n', id="closed-by-another-row"),
        pytest.param('id\tt\n1\t"So" he said\n', id="speech-between-tabs"),
    ],
)
def test_a_stray_quote_never_swallows_rows(tmp_path, text):
    with pytest.raises(UnreadableFileError, match=r"a\.csv.*input\.quoted"):
        read(write(tmp_path / "a.csv", text), {"t": pa.string()})


@pytest.mark.usefixtures("small_blocks")
def test_a_stray_quote_is_told_by_its_line_and_not_its_text(tmp_path):
    text = "Title\nid,t\n" + 'a,"two\nlines"\n' * 100 + 'b,"secret\nc,d\n'
    with pytest.raises(UnreadableFileError, match="on line 203 ") as raised:
        read(write(tmp_path / "a.csv", text), {"t": pa.string()})
    assert "secret" not in str(raised.value)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("batchinfer.pipeline.sources.formats.text.MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(UnreadableFileError, match="a line of over 1 MiB"):
        read(write(tmp_path / "a.csv", "t\n" + "x" * (2 << 20)))


def test_files_agree_on_names_whatever_their_case_order_and_separator(tmp_path):
    write(tmp_path / "a.csv", "Id,F0,F1\na,1,2\n")
    write(tmp_path / "b.tsv", "f1\tf0\tID\n4\t3\tb\n")
    write(tmp_path / "c.csv", "")
    write(tmp_path / "d.csv.gz", gzip.compress(b"id,f0,f1\nd,5,6\n"))
    write(tmp_path / "e.CSV.zst", pa.compress(b"id,f0,f1\n", "zstd", asbytes=True))
    data = dataset(tmp_path, {"f*": pa.float32()})
    reader = data.reader(Request(data.schema.names, {}, ["f0", "f1"]))
    assert joined(reader, (rows for file in data.files for rows in reader.read(file))).columns.to_pydict() == {
        "Id": ["a", "b", "d"],
        "f0": ["1", "3", "5"],
        "f1": ["2", "4", "6"],
    }
    assert [file.estimated_rows for file in data.files] == [1, 1, 0, 1, 0]


def test_one_column_is_not_split_at_its_commas(tmp_path):
    rows = read(write(tmp_path / "a.csv", 'text\nwell, yes\n""\nno, never\n'), {"text": pa.string()})
    assert values(rows, "text") == ["well, yes", "", "no, never"]


def test_an_unnamed_column_with_values_is_kept(tmp_path):
    assert read(write(tmp_path / "a.csv", ",x\n0,5\n")).columns.to_pydict() == {"column_1": ["0"], "x": ["5"]}


@given(st.lists(st.tuples(*[st.text('a ,;"\n\r\té', max_size=6)] * 2), max_size=30), st.sampled_from(",;\t"))
def test_any_written_table_reads_back(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("id", "a", "b"), *(("i", *row) for row in rows)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("batchinfer.pipeline.sources.formats.csv.format.block_bytes", lambda columns: 16)
        found = read(write(tmp_path_factory.getbasetemp() / "any.csv", text.getvalue()), {"a": pa.string()})
    assert list(zip(values(found, "a"), values(found, "b"), strict=True)) == rows


@given(
    st.lists(st.lists(st.sampled_from(['5"', 'a""b', '"x\ny"', '"\n,"', '""', '"""\n"""', "a"]), min_size=1)), st.data()
)
def test_blocks_end_at_rows_whatever_the_quotes(rows, data):
    lines = [",".join(row).encode() + b"\n" for row in rows]
    stream, size = io.BufferedReader(io.BytesIO(b"".join(lines))), data.draw(st.integers(1, 30))
    row_ends = {len(b"".join(lines[:count])) for count in range(len(lines) + 1)}
    while Quotes(",", padded=False).read_rows(stream, size):
        assert stream.tell() in row_ends
    assert stream.tell() == max(row_ends)
