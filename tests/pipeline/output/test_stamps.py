"""An input that is pointed elsewhere, widened, narrowed or moved: no score is lost, and no row is there twice."""

import os
import shutil

import pytest
from PIL import Image

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.output import stamps
from batchinfer.pipeline.schedule import backlog

from ..harness import job, submit, write_ids, written_ids

MONDAY, TUESDAY = [10, 11, 12, 13], [20, 21, 22, 23]


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch):
    """Two folders whose files have the same names, sizes and times."""
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 2)
    for day, ids in {"mon": MONDAY, "tue": TUESDAY}.items():
        for name, some in {"a.csv": ids[:2], "b.csv": ids[2:]}.items():
            write_ids(tmp_path / "in" / day / name, some)
            os.utime(tmp_path / "in" / day / name, (10**9, 10**9))


def score(folder, *paths, keep=None, **reading):
    options = job(folder, input={"path": [str(folder / path) for path in paths], **reading})
    return submit(options.model_copy(update={"output": options.output.model_copy(update={"keep": keep})})).rows_scored


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("pattern", ["", "/*.csv", "/a.csv"])
def test_another_folder_with_the_same_names_is_other_data(tmp_path, pattern, is_deleted):
    rows = score(tmp_path, f"in/mon{pattern}")
    if is_deleted:
        shutil.rmtree(tmp_path / "in/mon")
    with pytest.raises(SpecError, match=r"mon/a\.csv.* has gone"):
        score(tmp_path, f"in/tue{pattern}")
    assert [score(tmp_path, f"in/tue{pattern}", allow_missing=True) for _ in range(2)] == [rows, 0]
    assert written_ids(tmp_path) == MONDAY[:rows] + TUESDAY[:rows]


def test_one_sample_that_differs_outweighs_all_equal_sizes_and_times(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "MOST_SAMPLES", 1)
    score(tmp_path, "in/mon")
    shutil.rmtree(tmp_path / "in/mon")
    with pytest.raises(SpecError, match="was scored into"):
        score(tmp_path, "in/tue")


@pytest.mark.parametrize(("link", "target"), [("latest", ""), ("latest/day", ""), ("latest/day.csv", "a.csv")])
def test_a_link_that_is_pointed_elsewhere_is_other_data(tmp_path, link, target):
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(tmp_path / "in/mon" / target)
    rows = score(tmp_path, "latest")
    assert score(tmp_path, f"in/mon/{target}") == 0
    (tmp_path / link).unlink()
    (tmp_path / link).symlink_to(tmp_path / "in/tue" / target)
    with pytest.raises(SpecError, match="has gone"):
        score(tmp_path, "latest")
    assert written_ids(tmp_path) == MONDAY[:rows]


@pytest.mark.parametrize("wider", [["in"], ["in/*/*.csv"], ["in/mon", "in/tue"], ["in/mon/b.csv", "in"]], ids=str)
def test_widening_scores_what_is_new_and_narrowing_nothing(tmp_path, wider):
    score(tmp_path, "in/tue")
    assert score(tmp_path, *wider) == 4
    with pytest.raises(SpecError, match="has gone"):
        score(tmp_path, "in/mon")
    assert score(tmp_path, "in/mon", allow_missing=True) == score(tmp_path, *wider) == 0
    assert written_ids(tmp_path)[:4] == TUESDAY and sorted(written_ids(tmp_path)[4:]) == MONDAY


def test_a_root_may_not_shift_under_a_kept_file_name(tmp_path):
    score(tmp_path, "in/mon", keep=["id", "_file"])
    with pytest.raises(SpecError, match=r"a\.csv.* is now called mon/a\.csv\. So '_file'"):
        score(tmp_path, "in", keep=["id", "_file"])


@pytest.mark.parametrize("paths", [("in/day=mon", "in"), ("in", "in/day=mon")], ids=["wider", "narrower"])
def test_a_root_may_not_shift_across_a_partition(tmp_path, paths):
    for day in ("mon", "tue"):
        (tmp_path / "in" / day).rename(tmp_path / "in" / f"day={day}")
    score(tmp_path, paths[0], keep=["id"])
    with pytest.raises(SpecError, match="So 'day'"):
        score(tmp_path, paths[1], keep=["id"], allow_missing=True)


def test_a_root_may_not_shift_under_the_paths_of_images(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "in/mon/x.png")
    step = {"python": lambda batch: {"score": [1] * len(batch)}}
    submit(job(tmp_path, step, input={"path": str(tmp_path / "in/mon"), "format": "images"}))
    with pytest.raises(SpecError, match="So 'path'"):
        submit(job(tmp_path, step, input={"format": "images"}))


@pytest.mark.parametrize("samples", [1, 32])
@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("with_output", [False, True])
def test_a_data_set_may_move_and_grow(tmp_path, monkeypatch, move, with_output, samples):
    monkeypatch.setattr(stamps, "MOST_SAMPLES", samples)
    score(tmp_path, "in")
    move(tmp_path / "in", tmp_path / "moved/in")
    for name in ("out", "out.job") if with_output else ():
        move(tmp_path / name, tmp_path / "moved" / name)
    folder, path = (tmp_path / "moved", "in") if with_output else (tmp_path, "moved/in")
    assert score(folder, path) == 0
    write_ids(folder / path / "wed/a.csv", [30])
    write_ids(folder / path / "mon/a.csv", [40])
    assert score(folder, path) == 2
    assert written_ids(folder) == [40, *MONDAY[2:], *TUESDAY, 30]


def test_a_copy_with_new_times_takes_the_place_of_its_original(tmp_path):
    score(tmp_path, "in")
    shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copyfile)
    assert score(tmp_path, "copy", allow_missing=True) == 8
    assert written_ids(tmp_path) == MONDAY + TUESDAY


def test_an_edited_copy_is_the_same_data_set_only_once_the_original_has_gone(tmp_path):
    score(tmp_path, "in")
    shutil.copytree(tmp_path / "in", tmp_path / "copy")
    write_ids(tmp_path / "copy/tue/b.csv", [9])
    with pytest.raises(SpecError, match="--overwrite"):
        score(tmp_path, "copy", allow_missing=True)
    shutil.rmtree(tmp_path / "in")
    assert score(tmp_path, "copy") == 1
    assert written_ids(tmp_path) == [*MONDAY, 20, 21, 9]


@pytest.mark.parametrize(("old", "new"), [("mon", "monday"), ("mon/a.csv", "mon/z.csv"), ("tue/b.csv", "b.csv")])
def test_a_renamed_file_is_not_scored_twice_even_where_files_may_go(tmp_path, old, new):
    score(tmp_path, "in")
    (tmp_path / "in" / old).rename(tmp_path / "in" / new)
    with pytest.raises(SpecError, match="scored twice"):
        score(tmp_path, "in", allow_missing=True)
