"""Decimal marks and escapes, which a file may show late or never."""

import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.sources import Request
from batchinfer.pipeline.steps.chain import Chain
from batchinfer.pipeline.steps.model.step import ModelOptions
from batchinfer.pipeline.steps.python.step import PythonOptions

from ....harness import write_model
from ...inputs import dataset, read, values, write

X = {"x": pa.float64()}
PAST_THE_HEAD = 40_000


def column(*runs, delimiter=";"):
    """A file whose `x` has each (count, text) in turn."""
    cells = (f'"{text}"' if delimiter in text else text for count, text in runs for _ in range(count))
    return f"id{delimiter}x\n" + "".join(f"a{delimiter}{cell}\n" for cell in cells)


@pytest.mark.parametrize("keep", [None, ["id"]])
@pytest.mark.parametrize("delimiter", ";,\t")
@pytest.mark.parametrize(("late", "first"), [("4,5", 7250), ("1.000,25", 7250), ("1.000.000", 7250), ("4.5", 7.25)])
def test_a_later_number_shows_the_mark(tmp_path, delimiter, late, first, keep):
    path = write(tmp_path / "a.csv", column((500, "7.250"), (1, late), delimiter=delimiter))
    rows = read(path, X, keep)
    assert values(rows, "x")[0] == first and not rows.rejected
    data = dataset(path, X)
    data.reader(Request(list(X), X, X))
    assert bool(data.corrections) == (first == 7250)


@pytest.mark.parametrize("keep", [None, ["id"]])
@pytest.mark.parametrize("type", [pa.float32(), pa.int64()], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(column((3, "7.000"), (1, "12")), id="never-shown"),
        pytest.param(column((PAST_THE_HEAD, "12"), (1, "7.000")), id="late-doubt"),
        pytest.param(column((1, "7.000-"), (1, "7000")), id="minus-last"),
        pytest.param(column((PAST_THE_HEAD, "7.000"), (1, "4,5"), delimiter="\t"), id="late-comma-among-tabs"),
        pytest.param(column((PAST_THE_HEAD, "7.000"), (1, "1.000,5"), delimiter=","), id="late-quoted-comma"),
        pytest.param("x\n" + "7.000\n" * PAST_THE_HEAD + "4,5\n", id="late-comma-in-one-column"),
        pytest.param("x\n" + "7.000\n" * 5 + "4,5\n", id="rare-comma-in-one-column"),
        pytest.param(column((1, "7.000"), (1, "4,5"), (1, "4.5")), id="both-marks"),
    ],
)
def test_a_mark_in_doubt_stops_the_job_until_it_is_given(tmp_path, text, type, keep):
    path, keep = write(tmp_path / "a.csv", text), keep and []
    with pytest.raises(SpecError, match=r"input\.decimal" if keep is None else r"a\.csv.*input\.decimal"):
        read(path, {"x": type}, keep)
    assert 7000 in values(read(path, {"x": type}, keep, decimal=","), "x")


def test_a_number_in_brackets_shows_the_mark_too(tmp_path):
    assert values(read(write(tmp_path / "a.csv", column((1, "7.250"), (1, "(1.000,5)"))), X), "x") == [7250, -1000.5]


@pytest.mark.parametrize("title", ["", "Report\n"])
def test_decimal_commas_are_not_taken_for_the_delimiter_where_no_column_is_known(tmp_path, title):
    rows = read(write(tmp_path / "a.csv", title + "id;times;value\r\n" + "r0;0;4,0\r\n" * 5))
    assert (rows.columns.column_names, values(rows, "value")) == (["id", "times", "value"], ["4,0"] * 5)


@pytest.mark.parametrize("delimiter", ",\t|")
def test_three_decimals_are_decimals_where_nothing_suggests_a_comma(tmp_path, delimiter):
    assert values(read(write(tmp_path / "a.csv", column((2, "7.250"), delimiter=delimiter)), X), "x") == [7.25] * 2


def test_a_late_comma_corrects_nothing_where_no_number_depends_on_it(tmp_path):
    data = dataset(write(tmp_path / "a.csv", column((500, "7"), (1, "4,5"))), X)
    data.reader(Request(list(X), X, X))
    assert not data.corrections


def test_a_file_takes_its_mark_from_those_with_its_delimiter(tmp_path):
    write(tmp_path / "a.csv", column((1, "7.250")))
    write(tmp_path / "b.csv", column((1, "0.5")))
    assert values(read(tmp_path, X), "x") == [7.25, 0.5]
    write(tmp_path / "b.csv", column((1, "0,5")))
    assert values(read(tmp_path, X), "x") == [7250, 0.5]
    write(tmp_path / "c.csv", column((1, "7.250"), delimiter="\t"))
    with pytest.raises(SpecError, match=r"c\.csv has '7\.250'"):
        read(tmp_path, X)


@pytest.mark.parametrize(
    ("runs", "options", "expected"),
    [
        pytest.param([(1, "7.250"), (1, "1,250")], {"decimal": ","}, [7250, 1.25], id="given"),
        pytest.param([(1, "7.250"), (1, "1.000,5")], {}, [7250, 1000.5], id="found"),
        pytest.param([(1, "7.250"), (1, "1,000.5")], {}, [7.25, 1000.5], id="point"),
        pytest.param([(1, "7.250")], {}, None, id="in-doubt"),
    ],
)
def test_numbers_that_are_parsed_after_a_python_step(tmp_path, runs, options, expected):
    data = dataset(write(tmp_path / "a.csv", column(*runs)), **options)
    [rows] = data.reader(Request(["x"])).read(data.files[0])
    model = ModelOptions(**write_model(tmp_path / "model.onnx", factor=1.0), inputs={"id": "x"})
    chain = Chain([PythonOptions(python=lambda batch: batch), model], str(tmp_path), ["x"])
    scorer = chain.bind(data.schema).prepare().open()
    if expected:
        assert scorer.score(rows, {}).columns["score"].to_pylist() == expected
    else:
        with pytest.raises(SpecError, match=r"'x'.*input\.decimal"):
            scorer.score(rows, {})


def as_spark_writes(text):
    """It quotes only what it must, and escapes only inside quotes."""
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"' if re.search(r'[",\n]|^$', text) else text


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('a,"\\\n', max_size=6), max_size=20))
def test_sparks_text_reads_back(tmp_path_factory, texts):
    texts = ['a "word" here', *texts]
    content = "id,t\n" + "".join(f"i,{as_spark_writes(text)}\n" for text in texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("batchinfer.pipeline.sources.formats.csv.format.block_bytes", lambda columns: 16)
        rows = read(write(tmp_path_factory.getbasetemp() / "spark.csv", content), {"t": pa.string()})
    assert values(rows, "t") == texts


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('a,"\\\n', max_size=6), max_size=20))
def test_a_backslash_before_a_doubled_or_closing_quote_is_text(tmp_path_factory, texts):
    content = "id,t\n" + "".join('i,"' + text.replace('"', '""') + '"\n' for text in texts)
    rows = read(write(tmp_path_factory.getbasetemp() / "plain.csv", content), {"t": pa.string()})
    assert values(rows, "t") == texts


def test_sparks_part_files_share_their_escapes(tmp_path):
    texts = ["C:\\a, C:\\b", 'a 5" disk']
    for number, text in enumerate(texts):
        write(tmp_path / f"{number}.csv", f"id,t\ni,{as_spark_writes(text)}\n")
    write(tmp_path / "2.csv", 'id,t\ni,"C:\\"\nj,"""x"""\n')
    assert values(read(tmp_path), "t") == [*texts, "C:\\", '"x"']
    data = dataset(tmp_path)
    data.reader(Request(["t"]))
    assert list(data.corrections) == ["backslash escapes"]


def test_an_escape_that_comes_late_stops_the_job_until_it_is_given(tmp_path):
    path = write(tmp_path / "a.csv", "id,t\n" + "i,abc\n" * PAST_THE_HEAD + r'j,"a \"b\" c"' + "\n")
    with pytest.raises(SpecError, match=r"input\.escape"):
        read(path)
    assert read(path, escape="backslash").columns["t"][-1].as_py() == 'a "b" c'
