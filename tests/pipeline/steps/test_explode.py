import pyarrow as pa
import pyarrow.compute as pc
import pytest

from batchinfer.jobs import Job, RejectedRowsError, SpecError

from ..harness import write_model

ROWS = {"n": [1, 2, 3], "id": [[1.0, 2.0], [], [3.0]]}


def score(rows, *steps, **output):
    return Job(steps=steps, output={"path": "unused", **output}).score(rows)


@pytest.mark.parametrize(
    "type_",
    [pa.list_(pa.int8()), pa.large_list(pa.int8()), pa.list_view(pa.int8()), pa.large_list_view(pa.int8())],
    ids=str,
)
def test_each_item_gets_a_row_and_a_null_list_is_counted(type_):
    rows = pa.table({"items": pa.array([[9], [1, None], [], None, [3]], type_), "n": range(5)})[1:]
    with pytest.warns(UserWarning, match="'items': 1 row with a null"):
        table = score(rows, {"explode": "items"})
    assert table.to_pydict() == {"n": [1, 1, 4], "items": [1, None, 3]}
    assert table["items"].type == pa.int8()


def test_lists_of_lists_explode_twice_and_any_column_is_repeated():
    rows = {
        "name": pa.array(["a", "b"], pa.string_view()),
        "x": pa.array([[[1, 2], [3, 4]], [[5, 6]]], pa.list_(pa.list_(pa.int8(), 2))),
    }
    assert score(rows, {"explode": "x"}, {"explode": "x"}).to_pydict() == {"name": [*"aaaabb"], "x": [1, 2, 3, 4, 5, 6]}


def test_the_items_take_the_place_of_a_list_that_is_kept():
    assert score(ROWS, {"explode": "id"}, keep=["id", "n", "_row"]).to_pydict() == {
        "id": [1, 2, 3],
        "n": [1, 1, 3],
        "_row": [0, 0, 2],
    }


def test_one_bad_item_rejects_its_whole_row(tmp_path):
    rows = {"n": [1, 2, 3], "id": [[1.0], [2.0, None, 4.0], [5.0]]}
    with pytest.raises(RejectedRowsError, match="1 of 3 rows") as raised:
        score(rows, {"explode": "id"}, write_model(tmp_path / "model.onnx"), drop="id")
    assert (list(raised.value.errors), raised.value.table.to_pydict()) == ([1], {"n": [1, 3], "score": [2, 10]})


def test_a_dropped_column_still_reaches_later_steps():
    def split(batch):
        return {"word": pc.split_pattern(batch["text"], " "), "word_count": [0] * len(batch)}

    def measure(batch):
        return {"letters": pc.utf8_length(batch["word"])}

    table = score({"text": ["a bc", "def"]}, split, {"explode": "word"}, measure, drop=["word*", "text"])
    assert table.to_pydict() == {"letters": [1, 2, 3]}


@pytest.mark.parametrize(
    ("steps", "drop", "message"),
    [
        pytest.param([{"explode": "ids"}], [], "no column 'ids'.*Did you mean 'id'", id="misspelt"),
        pytest.param([{"explode": "n"}], [], "'n' is int64, but explode needs a list", id="no-list"),
        pytest.param([lambda batch: batch, {"explode": "n"}], [], "explode needs a list", id="no-list-after-python"),
        pytest.param([{"explode": "id", "by": 2}], [], "unknown key 'steps.0.by'", id="unknown-key"),
        pytest.param([{"explode": "id"}], ["m"], r"no column 'm'.*output\.drop", id="drops-nothing"),
        pytest.param([lambda batch: batch], ["m"], r"no column 'm'.*output\.drop", id="drops-nothing-after-python"),
        pytest.param([{"explode": "id"}], ["*"], "leaves no column", id="drops-all"),
        pytest.param([lambda batch: batch], ["*"], "leaves no column", id="drops-all-after-python"),
    ],
)
def test_mistakes_are_named(steps, drop, message):
    with pytest.raises(SpecError, match=message):
        score(ROWS, *steps, drop=drop)


def test_a_python_step_may_have_an_argument_called_explode():
    step = {"python": lambda batch, explode: {"given": [explode] * len(batch)}, "explode": "id"}
    assert score(ROWS, step)["given"].to_pylist() == ["id"] * 3


def test_a_step_after_an_explode_sees_the_columns_in_the_inputs_order():
    def first(batch):
        return {"first": batch.column(0)}

    table = score({"a": [1], "b": [2], "items": [[7, 8]]}, {"explode": "items"}, first, keep=["b"])
    assert table["first"].to_pylist() == [1, 1]
