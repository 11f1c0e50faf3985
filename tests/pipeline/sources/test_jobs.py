"""What a whole job makes of a text file's blank rows, decimal mark and bad values."""

import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.options import JobOptions
from batchinfer.pipeline.steps.model.step import ModelOptions
from batchinfer.pipeline.steps.python.step import PythonOptions

from ..harness import job, parts, rejected_rows, rows, submit, write_model
from .inputs import write


def unchanged(batch):
    return batch


def test_blank_rows_are_counted_in_the_findings(tmp_path):
    write(tmp_path / "in" / "a.csv", "id,note\n\n1,a\n,\n2,b\n\n")
    write(tmp_path / "in" / "b.csv", "id,note\n3,c\n  \n")
    result = submit(job(tmp_path))
    assert (result.rows_written, result.findings) == (3, ["the input: 4 rows skipped for being blank"])


def chain(folder, *steps, keep=None):
    places = {"input": {"path": str(folder / "in")}, "output": {"path": str(folder / "out"), "keep": keep}}
    steps = [PythonOptions(**keys) if "python" in keys else ModelOptions(**keys) for keys in steps]
    return JobOptions(**places, steps=steps, run={"max_rejected": 1}, folder=str(folder))


def test_each_files_decimal_mark_holds_behind_a_python_step(tmp_path):
    write(tmp_path / "in" / "a.csv", "id;note\n7.250;a\n0,125;b\n")
    write(tmp_path / "in" / "b.csv", "id,note\n7.250,a\n0.5,b\n")
    submit(chain(tmp_path, {"python": unchanged}, write_model(tmp_path / "m.onnx")))
    assert [row["score"] for row in rows(parts(tmp_path))] == [14500, 0.25, 14.5, 1]


@pytest.mark.parametrize(("keep", "shown"), [(["note", "id"], "'secret'"), (["note"], "the value")])
def test_a_reason_quotes_a_value_only_if_it_is_kept(tmp_path, keep, shown):
    write(tmp_path / "in" / "a.csv", "id,note\n1,a\nsecret,b\n")
    submit(chain(tmp_path, write_model(tmp_path / "m.onnx"), {"python": unchanged}, keep=keep))
    assert [row["_error"] for row in rejected_rows(tmp_path)] == [f"column 'id': {shown} does not fit float"]


@pytest.mark.parametrize("keep", [None, ["note"]])
def test_a_late_decimal_comma_stops_the_job_and_names_its_file(tmp_path, keep):
    write(tmp_path / "in" / "late.tsv", "id\tnote\n" + "7.000\ta\n" * 40_000 + "4,5\tb\n")
    with pytest.raises(SpecError, match=r"late\.tsv.*input\.decimal"):
        submit(chain(tmp_path, write_model(tmp_path / "m.onnx"), keep=keep))
