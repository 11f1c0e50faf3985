"""An output follows its table from submit to submit, within `input.where`, whatever befalls the driver."""

import random
import shutil

import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import JobError, SpecError
from batchinfer.pipeline.output.destinations import delta_log

from ..harness import FakePool, submit
from ..lake import OUTPUTS, Delta, Folder, Iceberg, Lance, day, deltalake, lake_job, rows_of, scored_ids
from ..sample_steps import double
from .test_faults import fuse, misbehave  # noqa: F401

KINDS = [Delta, Iceberg, Lance]
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def days(*numbers, each=10):
    return [100 * number + at for number in numbers for at in range(each)]


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_changed_is_scored(tmp_path, kind):
    table, options = kind(tmp_path / "t"), lake_job(tmp_path / "t", out := tmp_path / "out")
    for number in (1, 2):
        table.append(days(number))
        assert submit(options).rows_scored == 10
    table.append(days(2, each=15)[10:])
    table.delete([103])
    live = [id for id in days(1) + days(2, each=15) if id != 103]
    assert (submit(options).rows_scored, scored_ids(out)) == (14, live)
    assert submit(options).rows_scored == 0
    table.compact()
    assert submit(options).complete and scored_ids(out) == live
    table.delete(live)
    assert submit(options).rows_written == 0 and scored_ids(out) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_keeps_to_its_snapshot(tmp_path, kind):
    table, options = kind(tmp_path / "t"), lake_job(tmp_path / "t", out := tmp_path / "out")
    table.append(days(1))
    table.append(days(2))
    assert [submit(options, limit=limit).rows_scored for limit in (10, 12)] == [10, 2]
    table.append(days(3))
    table.delete([205])
    first = submit(options)
    assert (first.rows_scored, scored_ids(out)) == (8, days(1, 2))
    submit(options)
    assert scored_ids(out) == [id for id in days(1, 2, 3) if id != 205]
    submit(lake_job(table.path, out, version=first.notes[0].split()[2]))
    assert scored_ids(out) == days(1, 2)


def test_an_iceberg_table_with_no_snapshot_has_no_version(tmp_path):
    table, options = Iceberg(tmp_path / "t"), lake_job(tmp_path / "t", tmp_path / "out")
    assert submit(options).notes == []
    table.append(days(1))
    assert submit(options).rows_scored == 10


def test_a_resume_moves_on_if_its_snapshot_was_vacuumed_or_cannot_be_scored(tmp_path):
    table, options = Delta(tmp_path / "t"), lake_job(tmp_path / "t", out := tmp_path / "out")
    table.append(days(1, 2))
    submit(options, limit=3)
    table.delete([105, 205])
    table.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert submit(options).rows_written == 18

    table.append([*days(3, each=100), *days(4, each=100)])
    options = lake_job(
        table.path, out, where={"day": {"min": day(3)}}, step={"python": double, "raises": [*range(300, 500)]}
    )
    with pytest.raises(JobError, match="Stopped early"):
        submit(options, overwrite=True)
    table.delete(range(300, 500))
    assert submit(options).complete


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("kind", [Delta, Folder])
def test_a_nightly_job_leaves_other_days_alone(tmp_path, kind, output):
    table, out = kind(tmp_path / "t"), tmp_path / "out"

    def night(where):
        return submit(lake_job(table.path, out, output, where={"day": where}, drop_missing=True)).rows_scored

    table.append(days(1, 2, 3))
    assert (night(day(9)), night(day(1)), night("2027-01-02"), scored_ids(out)) == (0, 10, 10, days(1, 2))
    table.delete([*days(1), 204])
    before = {file: file.stat().st_mtime_ns for file in out.rglob("*.parquet")}
    assert (night(day(3)), scored_ids(out)) == (10, days(1, 2, 3))
    assert all(file.stat().st_mtime_ns == time for file, time in before.items())
    assert night({"min": day(2)}) == 9 and scored_ids(out) == [id for id in days(1, 2, 3) if id != 204]


def test_a_day_with_no_rows_is_told_from_one_that_is_done(tmp_path):
    (table := Delta(tmp_path / "t")).append(days(1))
    nights = [submit(lake_job(table.path, tmp_path / "out", where={"day": day(number)})) for number in (2, 1, 1, 2)]
    assert [any("No row" in note for note in each.notes) for each in nights] == [True, False, False, True]


def test_rejected_rows_of_another_day_do_not_fail_this_one(tmp_path):
    (table := Delta(tmp_path / "t")).append(days(1, 2))
    step, out = {"python": double, "raises": [101]}, tmp_path / "out"
    results = [submit(lake_job(table.path, out, step=step, where={"day": day(number)})) for number in (1, 2)]
    assert [(each.exit_code, each.rows_scored, each.complete) for each in results] == [(3, 10, False), (0, 10, True)]


def test_a_column_that_the_table_gains_need_not_cost_the_old_scores(tmp_path):
    (table := Delta(tmp_path / "t")).append(days(1))
    submit(lake_job(table.path, out := tmp_path / "out"))
    wider = rows_of([200]).append_column("z", [[1]])
    deltalake.write_deltalake(table.path, wider, mode="append", schema_mode="merge")
    with pytest.raises(SpecError, match=r"'z' was absent.*output.keep"):
        submit(lake_job(table.path, out))
    assert submit(lake_job(table.path, out, keys={"keep": ["id", "day"]})).rows_scored == 1


@pytest.mark.parametrize("kind", [Iceberg, Lance])
def test_a_name_that_passes_to_another_column_is_scored_again(tmp_path, kind):
    table, rows = kind(tmp_path / "t"), rows_of([100, 101]).append_column("fixed", [[110, 111]])
    if kind is Iceberg:
        table.table.update_schema().union_by_name(rows.schema).commit()
        table.table.append(rows)
    else:
        pytest.importorskip("lance").write_dataset(rows, table.path)

    def rename(old, new):
        if kind is Iceberg:
            table.table.update_schema().rename_column(old, new).commit()
        else:
            table.table.alter_columns({"path": old, "name": new})

    submit(options := lake_job(table.path, out := tmp_path / "out", keys={"keep": ["id", "day"]}))
    if kind is Iceberg:
        table.table.update_schema().union_by_name(pa.schema({"later": pa.int64()})).commit()
    assert submit(options).rows_scored == 0
    rename("fixed", "better")
    assert submit(options).rows_scored == 2  # the step is given it
    rename("id", "former")
    rename("better", "id")
    assert (submit(options).rows_scored, scored_ids(out)) == (2, [110, 111])


def test_missing_files_may_be_kept_and_another_table_is_refused(tmp_path):
    (table := Delta(tmp_path / "t")).append(days(1, 2))
    submit(lake_job(table.path, out := tmp_path / "out"))
    table.delete(days(1))
    assert submit(lake_job(table.path, out, allow_missing=True)).rows_written == 20
    shutil.copytree(table.path, tmp_path / "copy")
    assert submit(lake_job(tmp_path / "copy", out, allow_missing=True)).rows_scored == 0
    Delta(tmp_path / "other").append(days(3))
    with pytest.raises(SpecError, match="another table"):
        submit(lake_job(tmp_path / "other", out))
    assert scored_ids(out) == days(1, 2)
    submit(lake_job(tmp_path / "other", out, drop_missing=True))
    assert scored_ids(out) == days(3)


@pytest.fixture
def fused(fuse, monkeypatch):  # noqa: F811
    """The driver may also die just before or after a commit to a Delta log."""
    commit, step = delta_log.DeltaLog.commit, fuse.guard(lambda log: None)

    def guarded(log, lock, *arguments):
        step(lock._file)
        done = commit(log, lock, *arguments)
        step(lock._file)
        return done

    monkeypatch.setattr(delta_log.DeltaLog, "commit", guarded)
    return fuse


@pytest.mark.parametrize("seed", range(48))
def test_random_changes_and_faults_lose_and_double_nothing(seed, tmp_path, monkeypatch, fused):
    chance, out, output = random.Random(seed), tmp_path / "out", [*OUTPUTS][seed % 4]
    table = [Delta, Folder, Lance, Delta, Folder, Iceberg][seed // 4 % 6](tmp_path / "t", by_day=seed // 24 % 2)
    unused, live, earlier = chance.sample(days(1, 2, 3, 4, each=40), 160), set(), set()
    misbehave(chance, fused.pool, monkeypatch)
    for round in range(4):
        for change in chance.choices(["append", "delete", "compact"], k=2) if round else ["append"] * 2:
            if change == "append":
                table.append(new := sorted(unused.pop() for _ in range(chance.randint(3, 18))))
                live.update(new)
            elif change == "delete" and len(live) > 4:
                table.delete(old := chance.sample(sorted(live), 2))
                live.difference_update(old)
            else:
                table.compact()
        low, high = sorted(chance.choices(range(1, 5), k=2))
        where, wanted = chance.choice(
            [
                ({}, range(500)),
                ({"day": {"min": day(low), "max": day(high)}}, range(100 * low, 100 * high + 100)),
                ({"day": [day(low), day(high)]}, {*days(low, high, each=40)}),
                ({"id": {"max": 100 * high + 20}}, range(100 * high + 21)),
            ]
        )
        options = lake_job(table.path, out, output, where=where, drop_missing=True)
        for _ in range(chance.randint(0, 2)):
            fused.submit(options, chance.randint(0, 24))
            found = scored_ids(out) if "delta" not in output or (out / "_delta_log").exists() else []
            assert len(found) == len(set(found))
        if round < 3 and chance.random() < 0.25:
            continue  # the next job finds this one unfinished
        fused.submit(options)  # which may have kept to an earlier snapshot
        assert fused.submit(options).complete
        found = scored_ids(out)
        assert len(found) == len(set(found))
        assert {id for id in found if id in wanted} == {id for id in live if id in wanted}
        assert earlier & live <= set(found)
        earlier = set(found)
        if output.startswith("delta") and chance.random() < 0.5:
            Delta(out).compact()
            Delta(out).table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert submit(lake_job(table.path, out, output, drop_missing=True), FakePool()).complete
    assert scored_ids(out) == sorted(live)
