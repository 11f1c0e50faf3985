from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.sources import selected_files
from batchinfer.pipeline.sources.formats.parquet import Parquet

from ..harness import job, rejected_rows, submit, written_ids
from .inputs import dataset, write

NUMBERS = st.none() | st.integers(0, 9)
WANTED = (
    NUMBERS
    | st.lists(NUMBERS, max_size=3)
    | st.dictionaries(st.sampled_from(["min", "max"]), st.integers(0, 9), min_size=1)
)


def chosen(path, where, **options):
    data = dataset(path, where=where, **options)
    return [
        int(id)
        for file in selected_files(data)
        for rows in data.reader().read(file)
        for id in rows.columns["id"].to_pylist()
    ]


def fits(value, wanted):
    if isinstance(wanted, dict):
        return value is not None and wanted.get("min", 0) <= value <= wanted.get("max", 9)
    return value in (wanted if isinstance(wanted, list) else [wanted])


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=30), WANTED, WANTED, st.integers(1, 8))
def test_statistics_never_change_which_rows_are_chosen(tmp_path_factory, rows, a, b, group):
    columns = {name: pa.array(values, pa.int8()) for name, values in zip("ab", zip(*rows, strict=True), strict=True)}
    file = write(tmp_path_factory.mktemp("in") / "a.parquet", {"id": range(len(rows)), **columns}, row_group_size=group)
    assert chosen(file, {"a": a, "b": b}) == [at for at, row in enumerate(rows) if fits(row[0], a) and fits(row[1], b)]


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        pytest.param(["007", "7"], "007", id="text-of-digits"),
        pytest.param([True, False], "true", id="boolean"),
        pytest.param([date(2027, 1, 1), date(2027, 1, 2)], {"max": "2027-01-01"}, id="date"),
        pytest.param([date(2027, 1, 1), date(2027, 1, 2)], datetime(2027, 1, 1), id="date-as-midnight"),
        pytest.param([datetime(2027, 1, 1, 23, 59), datetime(2027, 1, 2)], date(2027, 1, 1), id="all-of-a-day"),
        pytest.param(
            pa.array([86_400 * 10**9 - 1, 86_400 * 10**9], pa.timestamp("ns")), "1970-01-01", id="nanoseconds"
        ),
        pytest.param(
            pa.array(
                [datetime(2027, 6, day, 22, 30, tzinfo=UTC) for day in (1, 2)], pa.timestamp("s", "Europe/Berlin")
            ),
            "2027-06-02",
            id="the-zone's-day",
        ),
        pytest.param(["2027-01-01 23:59", "2027-01-02 00:00"], "2027-01-01", id="a-day-of-text"),
        pytest.param(["2027-01-01T23:59:00Z", "2027-01-02"], {"max": "2027-01-01"}, id="up-to-a-day-of-text"),
        pytest.param(pa.array([0.1, float("nan")], pa.float32()), {"max": "0.1"}, id="float32"),
        pytest.param(pa.array(["DE", "FR"]).dictionary_encode(), ["DE", "NO"], id="dictionary"),
        pytest.param(["DE", "FR"], {"DE", "NO"}, id="a-set"),
        pytest.param(pa.array([1, 2], pa.int8()), [1, 1000], id="beyond-the-type"),
    ],
)
def test_only_the_first_value_is_wanted(tmp_path, values, wanted):
    assert chosen(write(tmp_path / "a.parquet", {"id": [0, 1], "v": values}), {"v": wanted}) == [0]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"dya": 1}, "dya"),
        ({"id": {"from": 1}}, "min and max"),
        ({"id": [["10"]]}, "a list of values"),
        ({"id": {"min": 9}}, "10 comes before 9"),
        ({"day": "2027-01-31"}, "not all like 2027-01-31.*as the input spells them"),
    ],
)
def test_what_would_choose_the_wrong_rows_is_refused(tmp_path, where, cause):
    with pytest.raises(SpecError, match=cause):
        chosen(write(tmp_path / "a.csv", "id,day\n10,31.01.2027\n"), where)


def test_a_number_that_no_integer_holds_is_refused(tmp_path):
    with pytest.raises(SpecError, match="cannot compare 'id'"):
        chosen(write(tmp_path / "a.parquet", {"id": [0, 1]}), {"id": [1, 2**70]})


def test_other_partitions_and_row_groups_are_not_read(tmp_path, monkeypatch):
    write(tmp_path / "in/day=1/a.parquet", {"id": range(40)}, row_group_size=10)
    write(tmp_path / "in/day=2/a.parquet", b"damaged")
    read, reads = Parquet.read, set()
    monkeypatch.setattr(Parquet, "read", lambda *given: reads.add(given[3:]) or read(*given))
    options = job(
        tmp_path, input={"where": {"day": 1, "id": {"min": 15, "max": 29}}}, raises=[17], run={"max_rejected": 1}
    )
    assert submit(options).rows_scored == 15 and written_ids(tmp_path) == [15, 16, *range(18, 30)]
    assert all(start >= 10 and stop <= 30 for start, stop in reads)
    assert [(row["_file"], row["_row"]) for row in rejected_rows(tmp_path)] == [("day=1/a.parquet", 17)]


def test_a_wider_where_does_not_make_a_file_new(tmp_path):
    write(tmp_path / "in/a.parquet", {"id": range(4)})
    results = [submit(job(tmp_path, input={"where": {"id": {"max": most}}})) for most in (1, 2)]
    assert (results[1].rows_scored, results[1].notes) == (1, [])


def test_a_csv_file_that_grows_by_a_day(tmp_path):
    text = "id,day\n"
    for day in (1, 2, 3):
        write(tmp_path / "in/a.csv", text := text + f"{day}0,2027-01-0{day}\n{day}1,2027-01-0{day}\n")
        assert submit(job(tmp_path, input={"where": {"day": date(2027, 1, day)}})).rows_scored == 2
    assert written_ids(tmp_path) == [10, 11, 20, 21, 30, 31]
    submit(job(tmp_path))
    assert sorted(written_ids(tmp_path)) == [10, 11, 20, 21, 30, 31]
