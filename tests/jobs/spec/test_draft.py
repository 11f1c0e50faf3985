import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest
from PIL import Image
from tokenizers import Tokenizer

from batchinfer.jobs import Job, SpecError

from ..conftest import command, save_model

WORDS = """{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
  "model": {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "day": 2}, "unk_token": "?"}}"""


def draft(folder, data):
    """The model's options in the job that `init` prints, which must pass `check`."""
    (folder / "job.yaml").write_text(command("init", "model.onnx", data).stdout)
    assert command("check", "job.yaml").exit_code == 0
    return Job.from_yaml("job.yaml").options.steps[0]


@pytest.mark.parametrize(
    ("names", "features"),
    [
        pytest.param(["id", "age", "income", "y"], ["age", "income"], id="not-the-id-or-label"),
        pytest.param(["x", "y"], ["x", "y"], id="a-column-with-the-inputs-name"),
        pytest.param(["weight", "f1", "f2"], ["f1", "f2"], id="a-family"),
        pytest.param(["a: b #c", "null"], ["a: b #c", "null"], id="names-that-need-quotes"),
        pytest.param(["größe\x1b", "a\\b"], ["größe\x1b", "a\\b"], id="names-that-need-escapes"),
    ],
)
@pytest.mark.parametrize(("name", "write"), [("rows.csv", csv.write_csv), ("rows.parquet", pq.write_table)])
def test_features_are_found(folder, name, write, names, features):
    write(pa.table({"note": ["text", "more"]} | {column: [1.5, 2.5] for column in names}), name)
    assert draft(folder, name).inputs == {"x": features}
    assert "CHECK" in (folder / "job.yaml").read_text()


def test_a_list_column_is_found(folder):
    pq.write_table(pa.table({"id": [1], "n": [2], "vector": [[1.0, 2.0]]}), "rows.parquet")
    assert draft(folder, "rows.parquet").inputs == {"x": ["vector"]}


def test_too_few_columns_are_refused(folder):
    pq.write_table(pa.table({"a": [1.0], "note": ["text"]}), "rows.parquet")
    with pytest.raises(SpecError, match="takes 2 values a row"):
        command("init", "model.onnx", "rows.parquet")


def test_an_input_named_after_an_absent_column_is_refused(folder):
    save_model("model.onnx", "g (float[N, 1] a, float[N, 1] c) => (float[N, 1] y) { y = Add(a, c) }")
    with pytest.raises(SpecError, match="no column for the input 'c'"):
        command("init", "model.onnx", "rows.parquet")


def save_text_model():
    graph = "g (int64[N, L] input_ids) => (float[N, L, 2] hidden) <float[3, 2] e = {0, 1, 2, 3, 4, 5}>"
    save_model("model.onnx", graph + "{ hidden = Gather(e, input_ids) }")
    Tokenizer.from_str(WORDS).save("tokenizer.json")


def test_a_text_model_gets_a_folder_of_documents(folder):
    (folder / "notes").mkdir()
    (folder / "notes" / "a-name-longer-than-its-text.md").write_text("good day")
    with pytest.raises(SpecError, match="no file whose name tells its format"):
        command("init", "model.onnx", "notes")
    save_text_model()
    assert draft(folder, "notes").text.column == "text"


def test_a_text_model_gets_the_longest_text_and_no_pooling(folder):
    save_text_model()
    pq.write_table(pa.table({"tag": ["a", "b"], "body": ["good day", "day"]}), "rows.parquet")
    model = draft(folder, "rows.parquet")
    assert (model.text.column, model.outputs["hidden"].apply) == ("body", [])


def test_an_image_model_gets_the_images(folder):
    save_model("model.onnx", "g (float[N, 3, 4, 4] pixels) => (float[N, 48] logits) { logits = Flatten(pixels) }")
    (folder / "photos").mkdir()
    Image.new("RGB", (6, 5)).save("photos/one.png")
    assert draft(folder, "photos").image.column == "image"
