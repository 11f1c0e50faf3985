import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import JobError, SpecError

from ..conftest import command, rows

Y = [i + 1.0 for i in range(100)]


def test_check_reports_the_job_and_writes_nothing(folder):
    before = set(folder.rglob("*"))
    done = command("check", "job.yaml")
    assert done.exit_code == 0
    for text in ["100 rows in 1 file", "from a, b", "narrowed", "y: float = 1, 2, 3", "y: identical", "of output"]:
        assert text in done.stdout
    assert set(folder.rglob("*")) == before


def test_the_sample_is_spread_over_the_files(folder):
    (folder / "many").mkdir()
    pq.write_table(rows(), "many/0.parquet")
    pq.write_table(rows().set_column(2, "b", [[None] + [0.5] * 99]), "many/1.parquet")
    report = command("check", "job.yaml", "--set", "input=many", "--rows", 10).stdout
    assert "1 of 10 rows" in report and "1.parquet, row 0: 'b' is null" in report


def test_a_row_that_raises_is_named(folder):
    (folder / "picky.py").write_text(
        "def step(batch):\n    return {'z': [1 / (i - 7) for i in batch['id'].to_pylist()]}"
    )
    report = command("check", "job.yaml", "--set", "model=null", "--set", "steps=[{python: 'picky:step'}]").stdout
    assert "rows.parquet, row 7: ZeroDivisionError" in report


def test_a_step_that_cannot_start_is_refused(folder):
    (folder / "broken.py").write_text("class Step:\n    def __init__(self):\n        raise ValueError('no weights')")
    with pytest.raises(SpecError, match="ValueError: no weights"):
        command("check", "job.yaml", "--set", "model=null", "--set", "steps=[{python: 'broken:Step'}]")


def test_a_sample_with_no_good_row_fails(folder):
    pq.write_table(rows().set_column(2, "b", pa.nulls(100, pa.float64())), "rows.parquet")
    with pytest.raises(JobError, match="None of the sample's 100 rows"):
        command("check", "job.yaml")


@pytest.mark.parametrize(
    ("reference", "exit_code", "text"),
    [
        pytest.param({"y": Y[:20]}, 0, "20 rows matched by position", id="first-rows"),
        pytest.param({"id": [9, 3, 500], "y": [10, 4, 0]}, 0, "2 rows matched by id", id="shuffled-subset"),
        pytest.param({"mine": Y, "a": [0] * 100}, 0, "mine (most like y): identical", id="another-name"),
        pytest.param({"y": [*Y[:99], 101]}, 1, "y: differs in 1 of 100 rows", id="one-wrong"),
        pytest.param({"mine": [-y for y in Y]}, 1, "differs in 100 of 100 rows", id="another-name-wrong"),
        pytest.param({"y": ["yes"] * 100}, 1, "no result has this type", id="another-type"),
    ],
)
@pytest.mark.parametrize(("name", "write"), [("mine.csv", csv.write_csv), ("mine.parquet", pq.write_table)])
def test_against_a_reference(folder, name, write, reference, exit_code, text):
    write(pa.table(reference), name)
    done = command("check", "job.yaml", "--against", name)
    assert (done.exit_code, text in done.stdout) == (exit_code, True)


def test_a_rejected_row_does_not_shift_the_reference(folder):
    pq.write_table(rows().set_column(2, "b", [[None] + [0.5] * 99]), "rows.parquet")
    pq.write_table(pa.table({"y": Y}), "mine.parquet")
    assert "y: identical in 99 rows" in command("check", "job.yaml", "--against", "mine.parquet").stdout


def test_a_reference_with_nothing_to_compare_is_refused(folder):
    with pytest.raises(SpecError, match="has no scores"):
        command("check", "job.yaml", "--against", "rows.parquet")


def test_the_bank_model_agrees_with_its_published_scores(folder, shared_data):
    bank = shared_data / "models" / "onnx" / "bank"
    (folder / "job.yaml").write_text(command("init", bank / "model.onnx", bank / "input.csv").stdout)
    done = command("check", "job.yaml", "--against", bank / "expected.parquet")
    assert done.exit_code == 0 and "p_yes (most like output_probability.yes)" in done.stdout
