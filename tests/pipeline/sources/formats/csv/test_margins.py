"""A row of units or of totals is rejected, and a row that only looks like one is not."""

import gzip

import pyarrow as pa
import pytest

from batchinfer.pipeline.sources import Request

from ...inputs import dataset, read, write

HEADER, BODY = "id,age,income,note\n", "a,30,1.25,x\nb,40,-3.5,y\nc,,10,z\nd,50,2,w\n"
JOBS = [({"age": pa.int64()}, None), ({"income": pa.float32()}, []), ({"note": pa.string()}, ["id"]), ({}, None)]


@pytest.mark.parametrize(("wanted", "keep"), JOBS, ids=["kept", "parsed", "text", "python"])
@pytest.mark.parametrize(
    ("text", "row", "word"),
    [
        pytest.param(f"{HEADER}{BODY}Total,120,9.75,\n", 4, "totals", id="total"),
        pytest.param(f"{HEADER}{BODY}\nGrand total:,40,9.75,\n,,,\n\n", 4, "totals", id="with-a-mean-and-blanks"),
        pytest.param(f'{HEADER}{BODY}"","120","9.75","SUM"', 4, "totals", id="quoted-label-last"),
        pytest.param(f"{HEADER}{BODY},120,9.75,\n", 4, "totals", id="no-label"),
        pytest.param(f"{HEADER}{BODY}Total,120,,\n".replace("\n", "\r"), 4, "totals", id="cr"),
        pytest.param(f"{HEADER}{BODY}Summe,,9.75,\n".translate({44: ";", 46: ","}), 4, "totals", id="german"),
        pytest.param(f"{HEADER},years,EUR,\n{BODY}", 0, "units", id="units"),
        pytest.param(f"{HEADER}[-],,[EUR],(text)\n{BODY}", 0, "units", id="one-unit-among-brackets"),
    ],
)
def test_the_row_is_rejected_and_keeps_its_number(tmp_path, text, row, word, wanted, keep):
    rows = read(write(tmp_path / "a.csv", text), wanted, keep)
    assert (len(rows), list(rows.rejected)) == (5, [row])
    assert word in rows.rejected[row]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"{HEADER}{BODY}Total,45,3.5,oil\n", id="a-company"),
        pytest.param(f"{HEADER}{BODY}Total,0,,\n", id="nothing-to-add-up"),
        pytest.param(f"{HEADER}{BODY}Total,120,9.75,\n{BODY}", id="not-last"),
        pytest.param(f"{HEADER}{BODY},120,3.5,\n", id="no-id-and-one-sum"),
        pytest.param(f"{HEADER}{BODY},120,9.75,words\n", id="no-id-but-text"),
        pytest.param(f"{HEADER}e,unknown,unknown,\n{BODY}", id="an-id-and-no-numbers"),
        pytest.param(f"{HEADER},nan,-inf,\n{BODY}", id="numbers-with-no-digits"),
        pytest.param(f"{HEADER},NA,,\n{BODY}", id="missing-values"),
        pytest.param("id,note\nA,B\n1,2\n", id="too-few-rows-to-tell"),
    ],
)
def test_a_row_that_may_be_data_is_data(tmp_path, text):
    assert not read(write(tmp_path / "a.csv", text)).rejected


def test_codes_that_the_model_takes_as_text_are_no_units(tmp_path):
    assert not read(write(tmp_path / "a.csv", "a,b\nX,Y\n" + "1,2\n" * 5), {"a": pa.string()}).rejected


def test_totals_are_found_at_the_end_of_a_long_file_and_by_any_range(tmp_path, monkeypatch):
    monkeypatch.setattr("batchinfer.pipeline.sources.formats.csv.format.block_bytes", lambda columns: 50_000)
    text = HEADER + BODY * 10_000 + 'Total,"1,200,000",97500,\n' + ",,,\n" * 50_000
    data = dataset(write(tmp_path / "a.csv.gz", gzip.compress(text.encode())))
    assert [list(rows.rejected) for rows in data.reader().read(data.files[0], 39_999)] == [[40_000]]


@pytest.mark.parametrize(
    ("text", "feature", "is_corrected"),
    [
        pytest.param(f"{HEADER}{BODY}Total,120,9.75,\n", "age", True, id="totals"),
        pytest.param(f"{HEADER}{BODY}Total,45,3.5,oil\n", "age", False, id="a-company"),
        pytest.param(f"{HEADER},,EUR,\n{BODY}", "age", True, id="units-that-were-scored"),
        pytest.param(f"{HEADER},,EUR,\n{BODY}", "income", False, id="units-that-were-rejected"),
    ],
)
def test_format_1_is_corrected_only_where_it_scored_such_a_row(tmp_path, text, feature, is_corrected):
    data = dataset(write(tmp_path / "a.csv", text), {feature: pa.float32()})
    data.reader(Request([feature], features=[feature]))
    assert bool(data.corrections) == is_corrected
