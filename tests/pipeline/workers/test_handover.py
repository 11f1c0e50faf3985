"""Who scores: the driver's threads, Ray's actors, or first the one and then the other."""

import asyncio
import gc
import gzip
import json
import os
import subprocess
import sys
import threading
import time
import weakref
from contextlib import asynccontextmanager

import pytest

from batchinfer.pipeline import run
from batchinfer.pipeline.errors import JobError
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.output.reporter import read_history
from batchinfer.pipeline.schedule import backlog, scheduler
from batchinfer.pipeline.steps.scorer import Scorer
from batchinfer.pipeline.workers import handover, local
from batchinfer.pipeline.workers.handover import open_pool
from batchinfer.runtime import Engine

from ..harness import FakePool, assert_finished, job, parts, submit, write_files, write_model, written_ids


@pytest.fixture(autouse=True)
def no_address(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def actors(monkeypatch):
    """Stands in for Ray."""
    monkeypatch.setattr(handover, "ray_pool", pool := FakePool())
    return pool


def model_job(folder, **run):
    return job(folder, write_model(folder / "model.onnx"), run={"workers": 2, **run})


def scored_by(folder):
    names = {entry.worker.partition(":")[2] for entry in read_history(Output.at(str(folder / "out"))).entries}
    return {"threads" if name.startswith(f"{os.getpid()}/") else "actors" for name in names}


def on_threads(monkeypatch, before):
    """Has the driver's threads, and no others, call `before` with the ids that they are about to score."""
    score = Scorer.score

    def patched(self, rows, briefs):
        if threading.current_thread().name == "batchinfer-worker":
            before([int(each) for each in rows.columns["id"].to_pylist()])
        return score(self, rows, briefs)

    monkeypatch.setattr(Scorer, "score", patched)


def make_long(monkeypatch):
    """Ten thousand rows then take the threads a minute, in short shards."""
    on_threads(monkeypatch, lambda ids: time.sleep(0.012 * len(ids)))
    monkeypatch.setattr(local, "MEASURING_SECONDS", 0.2)
    for module in (backlog, scheduler):
        monkeypatch.setattr(module, "SHARD_SECONDS", 0.3)


def test_a_short_job_starts_no_ray(tmp_path, actors):
    ids = write_files(tmp_path, [5000, 0, 300])
    assert submit(model_job(tmp_path), open_pool).workers == 2
    assert_finished(tmp_path, ids)
    assert (scored_by(tmp_path), actors.starts) == ({"threads"}, 0)


@pytest.mark.parametrize("suffix", [".parquet", ".csv.gz"])
def test_a_long_job_passes_to_actors_with_each_row_once(tmp_path, monkeypatch, suffix):
    ids = write_files(tmp_path, [9000, 1000], suffix.removesuffix(".gz"))
    for file in (tmp_path / "in").glob("*.csv"):  # so that the threads leave chunks that they have read ahead
        file.with_suffix(suffix).write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    make_long(monkeypatch)
    submit(model_job(tmp_path), open_pool)
    assert_finished(tmp_path, ids)
    assert scored_by(tmp_path) == {"threads", "actors"}


def test_the_threads_finish_a_job_for_which_ray_does_not_start(tmp_path, monkeypatch, capsys):
    @asynccontextmanager
    async def no_ray(work):
        raise JobError("no room for its sockets")
        yield

    ids = write_files(tmp_path, [200])
    make_long(monkeypatch)
    monkeypatch.setattr(handover, "LONG_SECONDS", 0)
    monkeypatch.setattr(handover, "ray_pool", no_ray)
    submit(model_job(tmp_path), open_pool)
    assert_finished(tmp_path, ids)
    assert "Ray did not start: no room for its sockets" in capsys.readouterr().err


@pytest.mark.parametrize("why", ["python step", "address", "variable"])
def test_the_driver_scores_nothing(tmp_path, monkeypatch, actors, why):
    ids = write_files(tmp_path, [100])
    if why == "variable":
        monkeypatch.setenv("RAY_ADDRESS", "local")
    options = (
        job(tmp_path) if why == "python step" else model_job(tmp_path, address="local" * (why == "address") or None)
    )
    submit(options, open_pool)
    assert_finished(tmp_path, ids)
    assert scored_by(tmp_path) == {"actors"}


@pytest.mark.parametrize("trouble", ["hang", "memory"])
def test_trouble_on_a_thread_passes_the_job_to_actors_and_rejects_no_row(tmp_path, monkeypatch, actors, trouble):
    def before(ids):
        if 77 in ids:
            raise MemoryError if trouble == "memory" else RuntimeError(released.wait(60))

    ids, released = write_files(tmp_path, [300]), threading.Event()
    on_threads(monkeypatch, before)
    monkeypatch.setattr(local, "STOPPING_SECONDS", 0.1)
    monkeypatch.setattr(local.LocalWorker, "cpu_seconds", lambda self: asyncio.sleep(0, 0.0))  # pytest's count too
    submit(model_job(tmp_path, hang_seconds=0.5, workers=1), open_pool)
    released.set()
    assert "actors" in scored_by(tmp_path)
    assert written_ids(tmp_path) == ids


def test_a_cancelled_job_leaves_no_thread_scoring(tmp_path, monkeypatch, actors):
    async def cancel_while_scoring():
        options = model_job(tmp_path)
        task = asyncio.create_task(run.run_job(options, open_pool, options.output.destination()))
        while not parts(tmp_path):
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    write_files(tmp_path, [1000])
    make_long(monkeypatch)
    asyncio.run(cancel_while_scoring())
    assert "batchinfer-worker" not in {thread.name for thread in threading.enumerate()}
    assert not list((tmp_path / "out.job" / "staging").iterdir())


@pytest.mark.parametrize("given", [None, "true"], ids=["by-default", "as-the-user-says"])
def test_tokenizers_has_no_pool_while_threads_score(tmp_path, monkeypatch, actors, given):
    name, seen = "TOKENIZERS_PARALLELISM", set()
    monkeypatch.setenv(name, given) if given else monkeypatch.delenv(name, raising=False)
    write_files(tmp_path, [100])
    on_threads(monkeypatch, lambda ids: seen.add(os.environ.get(name)))
    submit(model_job(tmp_path), open_pool)
    assert (seen, os.environ.get(name)) == ({given or "false"}, given)


def test_a_job_frees_its_engines_without_a_collection_of_garbage(tmp_path, monkeypatch, actors, request):
    made, init = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda self, *given: made.append(weakref.ref(self)) or init(self, *given))
    write_files(tmp_path, [100])
    gc.disable()
    request.addfinalizer(gc.enable)
    submit(model_job(tmp_path), open_pool)
    assert made and not any(engine() for engine in made)


CRASHES_ON_ROW_77 = """
import os, sys
from batchinfer.pipeline.steps.scorer import Scorer
from batchinfer.pipeline.workers import handover
from tests.pipeline.harness import FakePool, submit
from tests.pipeline.workers.test_handover import model_job
from tests.pipeline.sample_steps import Death
from pathlib import Path
import threading

def score(self, rows, briefs, score=Scorer.score):
    if 77 in rows.columns["id"].to_pylist():
        raise os._exit(9) if threading.current_thread().name == "batchinfer-worker" else Death
    return score(self, rows, briefs)

Scorer.score, handover.ray_pool = score, FakePool()
submit(model_job(Path(sys.argv[1]), max_rejected=1), handover.open_pool, overwrite=len(sys.argv) > 2)
"""


def test_a_row_that_crashes_the_driver_is_isolated_by_the_next_submit_and_by_all_later_ones(tmp_path, pytestconfig):
    def exit_code(*flags):
        command = [sys.executable, "-c", CRASHES_ON_ROW_77, tmp_path, *flags]
        return subprocess.run(command, cwd=pytestconfig.rootpath, timeout=120).returncode

    ids = write_files(tmp_path, [300])
    assert [exit_code(), exit_code(), exit_code(), exit_code("overwrite")] == [9, 0, 0, 0]
    assert_finished(tmp_path, ids, rejected=[77])


def test_the_driver_scores_again_once_a_run_has_scored_every_row(tmp_path, actors):
    write_files(tmp_path, [100])
    submit(model_job(tmp_path), open_pool, limit=10)
    status = tmp_path / "out.job" / "status.json"
    status.write_text(json.dumps(json.loads(status.read_text()) | {"state": "running"}))
    for expected in ("actors", "threads"):
        submit(model_job(tmp_path), open_pool, overwrite=True)
        assert scored_by(tmp_path) == {expected}
