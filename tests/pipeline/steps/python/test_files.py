"""The files that a step's arguments name, between one submit and the next."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.output.plan import Plan
from batchinfer.pipeline.steps.python import files as step_files
from batchinfer.pipeline.storage.locations import Location

from ... import sample_steps as steps
from ...harness import assert_finished, job, submit, write_files, write_ids, written_ids


def score(batch, given=None):
    return steps.double(batch)


@dataclass
class Holder:
    path: Path

    def __call__(self, batch):
        return score(batch)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The job's. The current one is another."""
    for name in ("job/weights.bin", "job/checkpoint/layers/0.bin", "job/job.yaml", "current/here.bin"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("old")
    monkeypatch.chdir(tmp_path / "current")
    write_files(tmp_path / "job", [4])
    return tmp_path / "job"


def giving(given, **run):
    return {"python": score, "given": given, "run": run}


@pytest.mark.parametrize(
    ("step", "file", "told"),
    [
        pytest.param(lambda at: giving("weights.bin"), "weights.bin", "has changed", id="from-the-jobs-folder"),
        pytest.param(lambda at: giving("here.bin"), "../current/here.bin", "has changed", id="from-the-current-one"),
        pytest.param(lambda at: giving([{"a": (at / "weights.bin",)}]), "weights.bin", "has changed", id="nested-path"),
        pytest.param(lambda at: giving(f"file://{at}/weights.bin"), "weights.bin", "has changed", id="uri"),
        pytest.param(lambda at: giving("checkpoint/"), "checkpoint/layers/0.bin", "has changed", id="in-a-folder"),
        pytest.param(lambda at: giving("checkpoint"), "checkpoint/epoch-2.bin", "is new", id="added-to-a-folder"),
        pytest.param(lambda at: giving("later.bin"), "later.bin", "is new", id="absent-at-first"),
        pytest.param(lambda at: giving("."), "weights.bin", "has changed", id="beside-the-job"),
        pytest.param(lambda at: partial(score, given="weights.bin"), "weights.bin", "has changed", id="partial"),
        pytest.param(lambda at: Holder(at / "weights.bin"), "weights.bin", "has changed", id="instance"),
    ],
)
def test_a_resume_is_refused_and_names_the_file(folder, step, file, told):
    options = job(folder, step(folder))
    submit(options, limit=2)
    (folder / file).write_text("new")
    with pytest.raises(SpecError, match=f"{Path(file).name} {told}.*ignore_files"):
        submit(options)
    assert written_ids(folder) == [0, 1]


@pytest.mark.parametrize("ignored", ["checkpoint/train.log", "checkpoint/*.log", "checkpoint"])
def test_a_log_can_be_exempted_after_the_refusal(folder, ignored):
    (folder / "checkpoint/train.log").write_text("one line")
    submit(job(folder, giving("checkpoint")), limit=2)
    (folder / "checkpoint/train.log").write_text("one line more")
    assert submit(job(folder, giving("checkpoint", ignore_files=str(folder / ignored)))).rows_scored == 2


def test_a_file_that_is_only_touched_has_not_changed(folder):
    submit(job(folder, giving("weights.bin")), limit=2)
    os.utime(folder / "weights.bin", (1, 1))
    assert submit(job(folder, giving("weights.bin"))).rows_scored == 2


@pytest.mark.parametrize("given", ["/", ".", "..", "~", "", "/proc", "/dev/zero", "out", "out.job/log", "in", "a\0b"])
def test_places_where_things_come_and_go_do_not_stop_a_resume(folder, given):
    submit(job(folder, giving(given)), limit=2)
    write_ids(folder / "in" / "01.parquet", [4])
    for name in ("job.yaml", "notes.txt", "../notes.txt"):
        (folder / name).write_text("new")
    submit(job(folder, giving(given)))
    assert_finished(folder, range(5))


def test_a_step_that_names_no_file_has_no_entry(folder):
    submit(job(folder, giving(["weights", "https://example.invalid/weights.bin", "x" * 5000, "\udc80"])))
    assert "files" not in Plan.load(Output.at(str(folder / "out"))).fingerprint


def test_large_files_are_not_read_and_huge_folders_are_not_followed(folder, monkeypatch):
    monkeypatch.setattr(step_files, "MAX_READ_BYTES", 1)
    monkeypatch.setattr(step_files, "MAX_ENTRIES", 2)
    (folder / "checkpoint/head.bin").write_text("old")
    submit(job(folder, giving("checkpoint")), limit=1)
    (folder / "checkpoint/layers/0.bin").write_text("past the limit")
    assert submit(job(folder, giving("checkpoint")), limit=2).rows_scored == 1
    os.utime(folder / "checkpoint/head.bin", (1, 1))
    with pytest.raises(SpecError, match=r"head\.bin has changed"):
        submit(job(folder, giving("checkpoint")))


@pytest.mark.parametrize("given", ["model/weights.bin", "model/"])
def test_an_object_that_is_replaced_at_once_by_one_of_its_size(folder, s3_bucket, given):
    def put(content):
        with Location.parse(f"{s3_bucket}/model/weights.bin").in_store() as (store, key):
            store.put(key, content)

    options = job(folder, giving(f"{s3_bucket}/{given}"))
    put(b"old")
    submit(options, limit=1)
    assert submit(options, limit=2).rows_scored == 1
    put(b"new")
    with pytest.raises(SpecError, match=r"model/weights\.bin has changed"):
        submit(options)
