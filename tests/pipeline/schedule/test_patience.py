"""Which overdue workers are waited for."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from batchinfer.pipeline.schedule import Patience, WorkerDiedError, WorkerLostError
from batchinfer.pipeline.schedule.options import RunOptions
from batchinfer.pipeline.workers.loop import ShardScorer

from .. import sample_steps as steps
from ..harness import FakePool, job, submit, write_files


class Overdue:
    def __init__(self, cpu_share, waits=False):
        self._cpu_share, self._waits = cpu_share, waits

    async def cpu_seconds(self):
        return self._cpu_share * time.monotonic()

    async def waits_for_io(self):
        return self._waits


@pytest.mark.parametrize(
    ("worker", "kind", "cause"),
    [
        pytest.param(Overdue(0), WorkerDiedError, "hung", id="stuck"),
        pytest.param(Overdue(1), WorkerDiedError, "computed for over 0.1 s", id="spinning"),
        pytest.param(Overdue(0, waits=True), WorkerLostError, "a disk or a store", id="stalled-store-blames-no-row"),
    ],
)
def test_patience_runs_out(worker, kind, cause):
    patience = Patience(RunOptions(hang_seconds=0.02, compute_seconds=0.1))
    with pytest.raises(WorkerLostError, match=cause) as caught:
        asyncio.run(patience.wait(asyncio.sleep(600), worker, 0))
    assert type(caught.value) is kind and not patience.computing_seconds


def test_a_busy_worker_outlasts_hang_seconds():
    patience = Patience(RunOptions(hang_seconds=0.01))

    async def work():
        while patience.computing_seconds < 0.1:
            await asyncio.sleep(0.01)
        return "scored"

    assert asyncio.run(patience.wait(work(), Overdue(0.5), 0)) == "scored"


def test_an_answer_that_is_slow_to_come_is_not_taken_for_idleness(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("batchinfer.pipeline.schedule.patience.time", SimpleNamespace(monotonic=lambda: clock[0]))

    class FarAway(Overdue):
        async def cpu_seconds(self):
            used, clock[0] = max(0, clock[0] - 1), clock[0] + 1  # it is busy from the second look on
            return used

    async def work():
        while clock[0] < 5:
            await asyncio.sleep(0.01)
        return "scored"

    assert asyncio.run(Patience(RunOptions(hang_seconds=0.02)).wait(work(), FarAway(1), 0)) == "scored"


def test_a_worker_waits_for_io_only_outside_its_steps(tmp_path):
    pool, answers = FakePool(workers=1), set()

    def ask(where):
        answers.add((where, ShardScorer.waits_for_io()))

    async def before(task):
        ask("outside")

    pool.before = before
    write_files(tmp_path, [1])
    submit(job(tmp_path, lambda batch: ask("inside") or steps.double(batch)), pool)
    assert answers == {("outside", True), ("inside", False)}
