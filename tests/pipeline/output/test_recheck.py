"""Outputs of format 1 whose stored scores this engine would, or would not, give."""

import json

import onnx
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job
from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.output import recheck
from batchinfer.pipeline.schedule import backlog

from ..harness import parts, snapshot, submit, write_ids
from .test_stored_state import files_of, old, options_of  # noqa: F401


def scale(files, column, factor):
    for file in files:
        table = pq.read_table(file)
        values = pc.multiply(table[column], pa.scalar(factor, table[column].type))
        table = table.set_column(table.schema.get_field_index(column), column, values)
        pq.write_table(table.replace_schema_metadata(pq.read_metadata(file).metadata), file)


@pytest.mark.parametrize("name", ["finished", "unfinished", "rejected"])
def test_other_scores_are_refused_each_time_and_left_whole(old, name):  # noqa: F811
    scale([part for part in sorted((old / name).glob("part-*")) if pq.read_metadata(part).num_rows][-1:], "y", 1.01)
    before = files_of(old / name), (old / f"{name}.job" / "plan.json").read_text()
    for _ in range(2):
        with pytest.raises(SpecError, match=r"(?s)earlier batchinfer.*scored again, y differs in.*--overwrite"):
            submit(options_of(old, name))
    assert (files_of(old / name), (old / f"{name}.job" / "plan.json").read_text()) == before
    assert submit(options_of(old, name), overwrite=True).rows_scored == 200


@pytest.mark.parametrize(("name", "scored"), [("unfinished", 70), ("rejected", 0), ("stepped", 70)])
def test_rounding_is_let_pass_and_the_rows_that_show_it_are_not_counted(old, name, scored):  # noqa: F811
    scale((old / name).glob("part-*"), "y", 1.00001)
    result = submit(options_of(old, name))
    assert (result.rows_scored, result.complete, result.notes) == (scored, True, [])


def test_other_scores_are_refused_though_a_python_step_follows(old):  # noqa: F811
    scale((old / "stepped").glob("part-*"), "y", 3)
    before = files_of(old / "stepped")
    with pytest.raises(SpecError, match=r"(?s)scored again, y differs in.*--overwrite"):
        submit(options_of(old, "stepped"))
    assert files_of(old / "stepped") == before


def model(folder, source, target, body="Mul({}, two)", **keys):
    text = f"""<ir_version: 10, opset_import: ["" : 21]>
        g (float[N, 1] {source}) => (float[N, 1] {target}) <float two = {{2}}> {{ {target} = {body.format(source)} }}"""
    onnx.save(onnx.parser.parse_model(text), path := folder / f"{target}.onnx")
    return {"path": path, **keys}


@pytest.fixture
def as_format_1(tmp_path, monkeypatch):
    """Runs some steps over two files with holes, in several parts, and makes the plan one of format 1."""
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 45)
    for number in range(2):
        ids = [None if n % 7 == 0 else n + 100 * number for n in range(100)]
        write_ids(tmp_path / "in" / f"{number}.parquet", ids, row_group_size=10)

    def run(*steps, **reading):
        places = {"input": {"path": tmp_path / "in", **reading}, "output": tmp_path / "out"}
        options = Job(steps=steps, run={"max_rejected": 30}, **places).options
        assert submit(options).rows_rejected == 30
        file = tmp_path / "out.job" / "plan.json"
        plan = json.loads(file.read_text())
        file.write_text(json.dumps(plan | {"version": 1, "files": [stamp[:3] for stamp in plan["files"]]}))
        return options

    return run


@pytest.mark.parametrize("at", [0, 2, -1])
@pytest.mark.parametrize("column", ["y", "z"])
def test_any_part_and_any_model_is_looked_at(tmp_path, as_format_1, at, column):
    options = as_format_1(model(tmp_path, "id", "y"), model(tmp_path, "y", "z"))
    scale([parts(tmp_path)[at]], column, 1.01)
    with pytest.raises(SpecError, match=f"{column} differs"):
        submit(options)


def test_a_tolerance_is_allowed_for_and_later_models_are_given_what_is_stored(tmp_path, as_format_1):
    options = as_format_1(model(tmp_path, "id", "y", tolerance=0.01), model(tmp_path, "y", "z"))
    for column in "yz":
        scale(parts(tmp_path), column, 1.008)
    assert submit(options).notes == []


def test_a_model_that_draws_random_numbers_resumes(tmp_path, as_format_1):
    options = as_format_1(model(tmp_path, "id", "y", "RandomUniformLike({})"))
    before = snapshot(tmp_path)
    assert (submit(options).rows_scored, snapshot(tmp_path)) == (0, before)


def test_no_python_step_is_run_and_the_models_after_one_get_a_note(tmp_path, as_format_1):
    options = as_format_1(noting, model(tmp_path, "id", "y"))
    CALLS.clear()
    (note,) = submit(options).notes
    assert note.endswith("not checked against this one's results: y") and not CALLS


def test_a_python_step_is_not_run_if_the_model_before_it_agrees(tmp_path, as_format_1):
    options = as_format_1(model(tmp_path, "id", "y"), noting)
    CALLS.clear()
    assert submit(options).notes == [] and not CALLS


@pytest.mark.parametrize("wrong", [None, "y", "z"])
def test_a_column_that_a_python_step_replaces_is_checked_through_it(tmp_path, as_format_1, wrong):
    options = as_format_1(model(tmp_path, "id", "y"), model(tmp_path, "y", "z"), negating)
    if wrong:
        scale(parts(tmp_path), wrong, 1.01)
        with pytest.raises(SpecError, match=f"{wrong} differs"):
            submit(options)
    else:
        result = submit(options)
        assert (result.rows_scored, result.complete, result.notes) == (0, True, [])


@pytest.mark.parametrize(
    ("error", "told"),
    [
        pytest.param(ValueError, "y differs", id="every-row-rejected"),
        pytest.param(ConnectionError, "Cannot run the job's steps here.*no service", id="outage"),
    ],
)
def test_a_python_step_that_now_fails_vouches_for_nothing(tmp_path, as_format_1, monkeypatch, error, told):
    def fail(column):
        raise error("no service")

    options = as_format_1(model(tmp_path, "id", "y"), negating)
    monkeypatch.setattr(pc, "negate", fail)
    with pytest.raises(SpecError, match=told):
        submit(options)


def negating(batch):
    return {"y": pc.negate(batch["y"])}


CALLS = []


def noting(batch):
    CALLS.append(len(batch))
    return batch


def test_parts_with_a_file_that_has_gone_are_passed_over(tmp_path, as_format_1):
    options = as_format_1(model(tmp_path, "id", "y"), allow_missing=True)
    (tmp_path / "in" / "0.parquet").unlink()
    assert submit(options).notes == ["Input files that are gone, with their scores kept: 1"]


def test_running_out_of_time_is_told(tmp_path, as_format_1, monkeypatch):
    options = as_format_1(model(tmp_path, "id", "y"))
    monkeypatch.setattr(recheck, "SECONDS", 0)
    assert "not checked" in submit(options).notes[0]
