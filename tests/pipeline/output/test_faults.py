"""The real scheduler, scorers and sink, with workers that fail at random and a driver that dies at any step."""

import asyncio
import os
import random
import shutil
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job
from batchinfer.jobs.report import write_report
from batchinfer.pipeline.output import folders, sink
from batchinfer.pipeline.output.destinations import hive, parquet
from batchinfer.pipeline.output.status import read_status
from batchinfer.pipeline.schedule import WorkerDiedError, WorkerLostError, backlog, scheduler
from batchinfer.pipeline.sources.shards import reading
from batchinfer.pipeline.storage import lock
from batchinfer.pipeline.workers import loop as worker

from ..harness import (
    FakePool,
    assert_finished,
    job,
    parts,
    rejected_rows,
    rows,
    submit,
    write_files,
    write_ids,
    written_ids,
)
from ..sample_steps import double
from ..sample_steps import ids as ids_of


class DriverDied(Exception):
    pass


class Fuse:
    """Lets so many changes to the files through. After that the driver is dead, and can clean up nothing."""

    def __init__(self, monkeypatch):
        self.steps_left, self.pool = float("inf"), FakePool()
        for module, name in [
            (folders, "move"),
            (lock, "move"),
            *((each, "delete") for each in (folders, lock, parquet, hive, sink)),
        ]:
            monkeypatch.setattr(module, name, self.guard(getattr(module, name)))

    def guard(self, change):
        def guarded(*files, **flags):
            self.steps_left -= files[-1].name not in ("status.json", "log", "history.json")
            if self.steps_left < 0:
                raise DriverDied
            change(*files, **flags)

        return guarded

    def submit(self, options, steps=float("inf"), **flags):
        """None if the driver died."""
        self.steps_left = steps
        try:
            return submit(options, self.pool, **flags)
        except DriverDied:
            return None


@pytest.fixture
def fuse(monkeypatch):
    """Also makes shards small, retries quick, and nearly any cut in a file a reason to stream it."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 12)
    monkeypatch.setattr(backlog, "SPLIT_WAYS", 4)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 0)
    monkeypatch.setattr(reading, "CHUNK_BYTES", 1)
    monkeypatch.setattr(backlog, "MAX_SKIP_SECONDS", 5e-7)
    return Fuse(monkeypatch)


def assert_sound(folder, ids):
    """What must hold at every instant: whole files, no row twice, input order, and no early `_SUCCESS`."""
    written = written_ids(folder)
    assert written == [each for each in ids if each in set(written)]
    if (folder / "out" / "_SUCCESS").exists():
        assert sorted(written + [int(row["id"]) for row in rejected_rows(folder)]) == sorted(ids)


def mark_as_old(folder):
    """Gives the parts scores that this job would not, and leaves their footers as they are."""
    for part in parts(folder):
        table = pq.read_table(part)
        if len(table):
            table = table.set_column(table.schema.get_field_index("score"), "score", [[-1] * len(table)])
            pq.write_table(table.replace_schema_metadata(pq.read_metadata(part).metadata), part)


def has_old_scores(folder):
    ages = {row["score"] == -1 for row in rows(parts(folder))}
    assert len(ages) <= 1, "old and new scores are mixed"
    return True in ages


def write_by_chance(chance, folder):
    sizes = [chance.choice([0, 1, 7, 30, 45]) for _ in range(chance.randint(0, 3))] + [20]
    if chance.random() < 0.5:
        return write_files(folder, sizes, ".csv")
    return write_files(folder, sizes, row_group_size=chance.choice([5, 100]))


def misbehave(chance, pool, monkeypatch):
    struck = set()

    async def maybe_fail(task):
        await asyncio.sleep(chance.choice([0, 0, 0.002]))
        place = task.span.start if hasattr(task, "span") else (task.number, task.start, task.stop)
        if chance.random() < 0.08 and place not in struck:  # a sound row that dies twice alone would be rejected
            struck.add(place)
            raise chance.choice([WorkerDiedError, WorkerLostError, OSError])("by chance")

    pool.before = pool.after = maybe_fail
    monkeypatch.setattr(backlog, "MAX_FAILURES", 20)
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: chance.choice([3, 12, 60]))
    monkeypatch.setattr(scheduler, "STRAGGLER_SECONDS", chance.choice([-100, 100]))  # every shard twice, or none
    monkeypatch.setattr(worker, "MAX_CALL_ROWS", 8)
    if chance.random() < 0.3:  # workers end their shards early
        monkeypatch.setattr(scheduler.Scheduler, "_budget", lambda self, shard: 0.001)
    return pool


@pytest.mark.parametrize("seed", range(200))
def test_random_faults_lose_and_repeat_nothing(seed, tmp_path, monkeypatch, fuse):
    chance = random.Random(seed)
    ids = write_by_chance(chance, tmp_path)
    bad = chance.sample(ids, chance.randint(0, 3))
    options = job(tmp_path, raises=bad[::2], dies=bad[1::2], run={"max_rejected": 3})

    pool = misbehave(chance, fuse.pool, monkeypatch)
    if chance.random() < 0.3:
        fuse.submit(options, steps=chance.choice([12, float("inf")]))
        mark_as_old(tmp_path)
        shutil.rmtree(tmp_path / "out.job" / "staging")
        fuse.submit(options, steps=chance.randint(2, 16), overwrite=True)  # the second step puts it on record
    for _ in range(chance.randint(1, 3)):
        pool.workers = chance.randint(1, 3)
        fuse.submit(options, steps=chance.randint(0, 16))
        assert_sound(tmp_path, ids)
        has_old_scores(tmp_path)
    before = [] if has_old_scores(tmp_path) else written_ids(tmp_path)
    result = fuse.submit(options)
    assert_finished(tmp_path, ids, bad)
    assert (result.rows_written, result.rows_rejected) == (len(ids) - len(bad), len(bad))
    assert 0 <= len(ids) - len(before) - result.rows_scored <= len(bad)


def pieces_of(id, first):
    """None, one or many, and none before `first`."""
    return [10 * id + n for n in range([0, 1, 4][id % 3])] if id >= first else []


def split(batch, first):
    return {"piece": pa.array([pieces_of(id, first) for id in ids_of(batch).to_pylist()], pa.list_(pa.int64()))}


def weigh(batch, raises, dies):
    return double(batch.select(["piece"]).rename_columns(["id"]), raises, dies)


def exploding(folder, first, raises=(), dies=()):
    steps = [{"python": split, "first": first}, {"explode": "piece"}, {"python": weigh, "raises": raises, "dies": dies}]
    return Job(input=folder / "in", steps=steps, output=folder / "out", run={"max_rejected": 3}).options


def written_pieces(folder):
    return [(int(row["id"]), row["piece"], row["score"]) for row in rows(parts(folder))]


def assert_one_schema(folder):
    assert len({pq.read_schema(part).remove_metadata() for part in parts(folder)}) == 1


@pytest.mark.parametrize("seed", range(45))
def test_random_faults_keep_the_pieces_of_a_row_together(seed, tmp_path, monkeypatch, fuse):
    chance = random.Random(seed)
    ids = write_by_chance(chance, tmp_path)
    first = [0, len(ids) - 8, len(ids)][seed % 3]  # the schema is known at once, late or never
    pieces = [piece for id in ids for piece in pieces_of(id, first)]
    bad = chance.sample(pieces, min(len(pieces), chance.randint(0, 3)))
    options, rejected = exploding(tmp_path, first, bad[::2], bad[1::2]), sorted({piece // 10 for piece in bad})
    expected = [(piece // 10, piece, 2 * piece) for piece in pieces if piece // 10 not in rejected]
    pool = misbehave(chance, fuse.pool, monkeypatch)
    for _ in range(chance.randint(1, 3)):
        pool.workers = chance.randint(1, 3)
        fuse.submit(options, steps=chance.randint(0, 24), overwrite=chance.random() < 0.15)
        written = written_pieces(tmp_path)
        assert written == [row for row in expected if row[0] in {id for id, _, _ in written}]
        assert written == expected or not (tmp_path / "out" / "_SUCCESS").exists()
    result = fuse.submit(options)
    assert (written_pieces(tmp_path), [int(row["id"]) for row in rejected_rows(tmp_path)]) == (expected, rejected)
    assert (result.rows_read, result.rows_written, result.rows_rejected) == (len(ids), len(expected), len(rejected))
    assert result.complete and read_status(result.output).progress.rows_done == len(ids)
    assert_one_schema(tmp_path)


def test_rows_that_give_nothing_are_committed_before_the_schema_is_known(tmp_path, fuse):
    fuse.pool.workers, options = 1, exploding(tmp_path, first=36)
    write_files(tmp_path, [12, 12, 12, 12])
    seen = set()
    for steps in count():
        for name in ("out", "out.job"):
            shutil.rmtree(tmp_path / name, ignore_errors=True)
        survived, committed = fuse.submit(options, steps), len(parts(tmp_path))
        seen.add(committed)
        assert fuse.submit(options).rows_scored == 48 - 12 * committed
        assert len(written_pieces(tmp_path)) == 20
        assert_one_schema(tmp_path)
        if survived:
            break
    assert seen == {0, 1, 2, 3, 4}


def test_a_job_that_has_written_no_row_shows_its_progress_and_takes_new_files(tmp_path, fuse):
    write_files(tmp_path, [12] * 8)
    options, seen = exploding(tmp_path, first=100), []

    async def wait_until_seen(task):
        while task.span.start.file == 7 and not any(progress.rows_done for progress in seen):
            await asyncio.sleep(0.01)

    fuse.pool.before = wait_until_seen
    result = fuse.submit(options, on_progress=seen.append)
    assert (result.rows_read, result.rows_written, result.complete) == (96, 0, True)
    assert "96/96 rows" in Path(write_report(result.output, None).path).read_text()
    write_ids(tmp_path / "in" / "late.parquet", [100, 101])
    assert fuse.submit(options).rows_scored == 2 and len(written_pieces(tmp_path)) == 5
    assert_one_schema(tmp_path)


def first_run(folder, fuse):
    return write_files(folder, [14, 14]), {}


def changed_and_new_files(folder, fuse):
    write_files(folder, [14, 14, 14])
    fuse.submit(job(folder, raises=[3, 20], run={"max_rejected": 2}))
    write_ids(folder / "in" / "01.parquet", range(100, 105))
    write_ids(folder / "in" / "0.parquet", range(200, 205))
    return [*range(14), *range(100, 105), *range(28, 42), *range(200, 205)], {}


def after_too_many_rejections(folder, fuse):
    ids = write_files(folder, [14, 14])
    assert fuse.submit(job(folder, raises=[3, 20])).exit_code == 3
    return ids, {}


def overwriting_another_job(folder, fuse):
    write_files(folder, [40])
    fuse.submit(job(folder, raises=[5], run={"max_rejected": 2}))
    return write_files(folder, [14, 14]), {"overwrite": True}


def overwriting_the_same_job(folder, fuse):
    ids = write_files(folder, [14, 14])
    fuse.submit(job(folder, raises=[3, 20], run={"max_rejected": 2}))
    mark_as_old(folder)
    return ids, {"overwrite": True}


@pytest.mark.parametrize(
    "scenario",
    [first_run, changed_and_new_files, after_too_many_rejections, overwriting_another_job, overwriting_the_same_job],
)
def test_driver_may_die_after_any_step(scenario, tmp_path, fuse):
    fuse.pool.workers = 1
    folder = tmp_path / "job"
    for steps in count():
        shutil.rmtree(folder, ignore_errors=True)
        ids, flags = scenario(folder, fuse)
        options = job(folder, raises=[3, 20], run={"max_rejected": 2})
        earlier = written_ids(folder)
        survived = fuse.submit(options, steps, **flags)
        written = written_ids(folder)
        if written != earlier:
            assert len(set(written)) == len(written)
            assert set(written) <= set(ids) or set(written) <= set(earlier), "old and new rows are mixed"
            if (folder / "out" / "_SUCCESS").exists():
                assert_sound(folder, ids)
        has_old_scores(folder)
        fuse.submit(options, **(flags if steps < 2 else {}))  # the second step puts an overwrite on record
        assert_finished(folder, ids, {3, 20})
        if survived:
            break
    assert steps > 6
