"""Shards that wait for the one that proves the engine, while workers fail."""

import asyncio
import copy
import random

import pytest

from batchinfer.pipeline.schedule import SLOTS, Backlog, WorkerDiedError, WorkerLostError, scheduler
from batchinfer.pipeline.shortage import RowTooLargeError
from batchinfer.pipeline.steps.model import proof

from ..harness import FakePool, FakeWorker, assert_finished, job, parts, submit, write_files, write_model

SHARD_ROWS = 20
FAULTS = {
    "dies": WorkerDiedError("died"),
    "is-lost": WorkerLostError("lost"),
    "is-killed-for-memory": MemoryError("killed"),
    "cannot-fit-a-row": RowTooLargeError("one row"),
}


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(Backlog, "_shard_rows", lambda self, workers: SHARD_ROWS)
    monkeypatch.setattr(Backlog, "useful_workers", lambda self: 100)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 0)
    monkeypatch.setattr(scheduler, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(scheduler, "STRAGGLER_SECONDS", 0)
    monkeypatch.setattr(scheduler, "FIRST_SECONDS", 0.02)
    monkeypatch.setattr(proof, "WAIT_SECONDS", 0.05)
    run = FakeWorker.run
    # As with a process: what a failed attempt wrote in its briefs is lost.
    monkeypatch.setattr(FakeWorker, "run", lambda self, task, chunk: run(self, copy.deepcopy(task), chunk))


def brief_of(task):
    return task.briefs[0]["proof"]


def has_proof(task):
    return brief_of(task).most_rows > 0


async def suffer(fault):
    if fault == "hangs":
        await asyncio.Event().wait()
    if fault in FAULTS:
        raise FAULTS[fault]
    await asyncio.sleep(0.1 if fault == "straggles" else 0)


def score(folder, pool, shards, **run):
    ids = write_files(folder, [shards * SHARD_ROWS])
    return ids, submit(job(folder, write_model(folder / "model.onnx"), run={"hang_seconds": 0.2} | run), pool)


@pytest.mark.parametrize("seed", range(12))
def test_the_proof_comes_before_the_first_part_whatever_befalls_the_workers(tmp_path, seed):
    chance, pool, proven = random.Random(seed), FakePool(workers=1 + seed % 3), []
    kinds = ["dies", "is-lost", "is-killed-for-memory", "hangs", "straggles"]
    for_the_proof, for_others = chance.choices(kinds, k=chance.randint(1, 3)), chance.sample(kinds, 2)

    async def after(task):
        assert proven or not parts(tmp_path)
        faults = for_the_proof if has_proof(task) else for_others if chance.random() < 0.3 else []
        await suffer(faults.pop() if faults else None)
        proven.extend([task] * brief_of(task).rows_compared)

    pool.after = after
    ids, result = score(tmp_path, pool, chance.choice([1, 2, 10]))
    assert_finished(tmp_path, ids)
    assert proven and not result.notes


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("fault", ["dies", "hangs", "is-killed-for-memory", "cannot-fit-a-row"])
def test_a_proof_that_no_worker_survives_is_given_up_and_blames_no_row(tmp_path, fault, workers):
    pool = FakePool(workers)
    pool.before = lambda task: suffer(has_proof(task) and fault)
    ids, result = score(tmp_path, pool, 1 if workers == 1 else 8)
    assert_finished(tmp_path, ids)
    assert "not proven" in result.notes[0]
    assert sum(map(has_proof, pool.tasks)) < proof.MAX_DEATHS + SLOTS * workers


def test_deadly_rows_in_every_shard_are_not_held_against_the_proof(tmp_path):
    pool, deadly = FakePool(workers=3), range(0, 6 * SHARD_ROWS, SHARD_ROWS)

    def holds_one(task):
        rows = range(6 * SHARD_ROWS)[task.pieces[0].start : task.pieces[0].stop]
        return not task.verdict and any(row in deadly for row in rows)

    pool.before = lambda task: suffer(holds_one(task) and "dies")
    ids, result = score(tmp_path, pool, 6, max_rejected=6)
    assert_finished(tmp_path, ids, rejected=deadly)
    assert not result.notes


@pytest.mark.parametrize(("fault", "repeats"), [(None, 0), ("dies", 2)])
def test_the_others_score_all_the_rest_meanwhile_and_their_work_is_kept(tmp_path, monkeypatch, fault, repeats):
    monkeypatch.setattr(proof, "WAIT_SECONDS", 600)
    monkeypatch.setattr(scheduler, "STRAGGLER_SECONDS", 600)
    monkeypatch.setattr(scheduler.Scheduler, "_budget", lambda self, shard: 600)
    pool, all_are_out = FakePool(workers=2), asyncio.Event()

    async def before(task):
        if len(pool.tasks) == 30:
            all_are_out.set()
        if task is pool.tasks[0]:
            await asyncio.wait_for(all_are_out.wait(), 60)
            await suffer(fault)

    pool.before = before
    ids, _ = score(tmp_path, pool, 30)
    assert_finished(tmp_path, ids)
    assert len(pool.tasks) == 30 + repeats
