"""Text that feeds a model's encoders is read as a dictionary, whatever the file holds."""

import csv
import json
from itertools import islice

import polars as pl
import pyarrow as pa
import pytest

from batchinfer.pipeline.sources import CATEGORIES, Request

from .inputs import dataset, read, values, write

WANTED = {"city": CATEGORIES}
CITIES = ["Oslo", "NA", "", "001", ' a,\n"b" ', "Orléans", "Oslo", "null"]
TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.large_string()), CATEGORIES]

kept_or_not = pytest.mark.parametrize("keep", [None, ["id"]], ids=["kept", "only-parsed"])


def save(path, cities, type=None):
    is_encoded = isinstance(type, pa.DictionaryType)
    column = pa.array(cities, type.value_type).dictionary_encode().cast(type) if is_encoded else pa.array(cities, type)
    table = pa.table({"id": list(map(str, range(len(cities)))), "city": column})
    if path.suffix == ".parquet":
        return write(path, table, row_group_size=3)
    if path.suffix == ".jsonl":
        return write(path, "".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    if path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 3)
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([table.column_names, *enumerate(cities)])
    return path


@kept_or_not
@pytest.mark.parametrize(
    ("name", "type"),
    [("a.csv", None), ("a.jsonl", None), *((name, type) for name in ("a.parquet", "a.arrow") for type in TEXT_TYPES)],
    ids=str,
)
def test_values_and_nulls_arrive_as_written(tmp_path, name, type, keep):
    cities = CITIES if name == "a.csv" else [None, *CITIES, None]
    rows = read(save(tmp_path / name, cities, type), WANTED, keep)
    assert rows.columns["city"].type == CATEGORIES
    assert values(rows, "city") == cities
    assert values(read(tmp_path), "city") == cities


@kept_or_not
@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_files_whose_types_drift_give_one_dictionary_type(tmp_path, suffix, keep):
    for number, type in enumerate([pa.string(), pa.large_string(), TEXT_TYPES[3]]):
        save(tmp_path / f"{number}{suffix}", [f"city {number}", None], type)
    save(tmp_path / f"3{suffix}", [None], pa.null())
    assert values(read(tmp_path, WANTED, keep), "city") == ["city 0", None, "city 1", None, "city 2", None, None]


@kept_or_not
def test_polars_categories_and_numbers_as_text(tmp_path, keep):
    columns = {"id": [0, 1], "city": pl.Series(["Oslo", None], dtype=pl.Categorical), "age": [" 7 ", "NA"]}
    pl.DataFrame(columns).write_ipc(tmp_path / "a.arrow")
    rows = read(tmp_path, WANTED | {"age": pa.int64()}, keep)
    assert (values(rows, "city"), values(rows, "age"), rows.rejected) == (["Oslo", None], [7, None], {})


@kept_or_not
def test_numbers_that_are_declared_as_text_become_categories(tmp_path, keep):
    rows = read(save(tmp_path / "a.parquet", [10, None, 20]), WANTED, keep, types={"city": "string"})
    assert values(rows, "city") == ["10", None, "20"]


@kept_or_not
def test_a_partition_is_a_category(tmp_path, keep):
    for city in ("Oslo", "__HIVE_DEFAULT_PARTITION__"):
        write(tmp_path / f"city={city}" / "a.parquet", {"id": [1]})
    assert values(read(tmp_path, WANTED, keep), "city") == ["Oslo", None]


@kept_or_not
def test_an_untidy_csv_block_keeps_each_category_in_its_row(tmp_path, keep):
    lines = b"id,city\n" + b"0,Oslo\n" * 30_000 + b"1,NA\n,\n2,a,b\n3,\n4,Orl\xe9ans\n5,Rome\n"
    rows = read(write(tmp_path / "a.csv", lines), WANTED, keep)
    assert list(rows.rejected) == [30_001, 30_003]
    assert values(rows, "city")[30_000::2] == ["NA", "", "Rome"]


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_a_large_dictionary_does_not_shrink_the_batches(tmp_path, suffix):
    words = pa.array([f"{number:01000}" for number in range(20_000)]).dictionary_encode()
    table, path = pa.table({"city": words}), tmp_path / f"a{suffix}"
    if suffix == ".parquet":
        write(path, table)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 5000)
    data = dataset(path)
    assert len(list(islice(data.reader(Request(["city"], {}, WANTED)).read(data.files[0]), 5))) <= 4


def test_distinct_texts_do_not_pile_up_in_one_dictionary(tmp_path):
    data = dataset(write(tmp_path / "a.parquet", {"city": list(map(str, range(100_000)))}))
    for rows in data.reader(Request(["city"], WANTED, WANTED)).read(data.files[0]):
        assert len(rows.columns["city"].dictionary) == len(rows)


def test_stored_dictionaries_are_read_across_row_groups(tmp_path):
    cities = ["Oslo", None, "Rome"] * 1000 + ["Bern", "Oslo"] * 1500
    path = write(tmp_path / "a.parquet", {"city": cities}, row_group_size=2000)
    assert values(read(path, WANTED, []), "city") == cities
